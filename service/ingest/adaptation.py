"""Fits a model's notations to new input, which may be written as in training or plainly."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.columns import Column, DateOrder, DecimalMark
from service.ingest.cells import holds_any, translated
from service.ingest.conventions import (
    Clues,
    admits_unit,
    agreed,
    ambiguous_dates,
    ambiguous_numbers,
    decimal_clues,
    order_clues,
)
from service.ingest.inference import marker_values, renotate
from service.ingest.numbers import OTHER_MARK, parse_number
from service.ingest.options import Parsing, ReadOptions

_NONZERO = bytes.maketrans(b"23456789", b"11111111")
_CELLS_FOR_UNIT = 10


def adapt_to_value(column: Column, value: object, text: str) -> Column:
    """The column that reads one JSON value, which is spelt `text`."""
    notation = column.notation
    if column.type == "number" and isinstance(value, str):
        column = renotate(column, unit=_unit(column, [text]))
    if notation.decimal != "," or "." not in text or "," in text or not parse_number(text, "."):
        return column
    if isinstance(value, str) and notation.thousands == "." and parse_number(text, ","):
        raise ambiguous_numbers(column.name, text, "Send it as a JSON number")
    return renotate(column, decimal=".", thousands=None)


def adapt_columns(
    cells: Mapping[Column, pa.ChunkedArray],
    options: ReadOptions,
    parsing: Parsing,
    trained: Parsing,
) -> list[Column]:
    """The columns that read this file, or an error where two readings fit."""
    numbers = {
        column: each
        for column, each in cells.items()
        if column.type == "number" and pa.types.is_string(each.type)
    }
    marked = any(
        _mark(column) == "," or holds_any(each, ", '’") for column, each in numbers.items()
    )
    shapes = {column: list(_shapes(each)) if marked else [] for column, each in numbers.items()}
    decimals = {column: decimal_clues(dict.fromkeys(each, 1)) for column, each in shapes.items()}
    orders = {
        column: order_clues(each.unique().drop_null().cast(pa.string()).to_pylist())
        for column, each in cells.items()
        if column.type == "datetime" and _may_differ_in_order(column, each)
    }
    adapted = []
    for column in cells:
        missing = (*column.notation.missing, *options.missing)
        changes: dict[str, object] = {"missing": missing}
        if column.type == "number":
            extra = marker_values(options.missing, _mark(column))
            changes["missing_numbers"] = (*column.notation.missing_numbers, *extra)
        if column in numbers:
            decimal = options.decimal_mark or _decimal(column, decimals, parsing, trained)
            changes["decimal"] = decimal
            first = numbers[column][:_CELLS_FOR_UNIT].drop_null().to_pylist()
            changes["unit"] = _unit(column, first)
            if marked:
                found = filter(None, (parse_number(cell, decimal) for cell in shapes[column]))
                changes["thousands"] = next(filter(None, (each.thousands for each in found)), None)
        if column.type == "datetime":
            changes["date_format"] = options.date_format or column.notation.date_format
            if not options.date_format or options.date_order:
                changes["date_order"] = options.date_order or _order(column, orders)
        adapted.append(renotate(column, **changes))
    return adapted


def _mark(column: Column) -> DecimalMark:
    return column.notation.decimal or "."


def _unit(column: Column, cells: list[str]) -> str | None:
    numbers = (parse_number(cell, ".") or parse_number(cell, ",") for cell in cells)
    units = (number.unit for number in numbers if number and number.unit)
    return next((unit for unit in units if admits_unit(column, unit)), column.notation.unit)


def _may_differ_in_order(column: Column, cells: pa.ChunkedArray) -> bool:
    """Dates with points have the day first, whatever the order of the model's was."""
    if (order := column.notation.date_order) != "mdy" or not holds_any(cells, "."):
        return not order
    return bool(pc.any(pc.match_substring_regex(cells, r"^[0-9]{1,2}\.")).as_py())


def _shapes(cells: pa.ChunkedArray) -> Iterator[str]:
    """One cell for each pattern of digits, in each batch."""
    for chunk in (chunk.drop_null() for chunk in cells.iterchunks()):
        if len(chunk):
            patterns = translated(chunk, _NONZERO).dictionary_encode()
            _, firsts = np.unique(patterns.indices, return_index=True)
            yield from chunk.take(firsts).to_pylist()


def _decimal(
    column: Column, file: Mapping[Column, Clues[DecimalMark]], parsing: Parsing, trained: Parsing
) -> DecimalMark:
    own, clues = _mark(column), file[column]
    if own in clues.votes:
        return own
    if clues.doubtful is None:
        return clues.shown or own
    # Marks shown by columns that are written as in training, and by columns that are not.
    kept = {_mark(other) for other, each in file.items() if _mark(other) in each.votes}
    changed = {each.shown for other, each in file.items() if _mark(other) not in each.votes}
    same_dialect = (parsing.format, parsing.delimiter) == (trained.format, trained.delimiter)
    is_text = parsing.format == "csv"
    if changed - {own, None}:
        # Turning 1.234 into a thousand takes more than a comma somewhere: it takes a new dialect.
        credible = own == "," or "," in clues.doubtful or (is_text and not same_dialect)
        if credible and (clues.shown or own not in kept):
            return OTHER_MARK[own]
    elif own in kept and (is_text or own == "."):
        return own
    elif own not in kept and (
        decimal := _by_dialect(column, clues.doubtful, parsing, same_dialect)
    ):
        return decimal
    raise ambiguous_numbers(column.name, clues.doubtful)


def _by_dialect(column: Column, cell: str, parsing: Parsing, same: bool) -> DecimalMark | None:
    """Read 1.234 or 1,234 where no other cell helps, as in a file of one row."""
    own, thousands = _mark(column), column.notation.thousands
    if "," in cell:
        usual = parsing.delimiter != ("," if own == "," else ";")
        return own if (same or usual) and (own == "," or thousands == ",") else None
    if own == "." or (parsing.format != "csv" and not same):
        return "."
    if parsing.delimiter is None or (same and parsing.delimiter == ","):
        return None if thousands == "." else "."  # A plain twin would look just the same.
    if same and thousands == ".":
        return ","
    is_plain = parsing.delimiter == "," or (parsing.delimiter != ";" and thousands != ".")
    return "." if is_plain else None


def _order(column: Column, file: Mapping[Column, Clues[DateOrder]]) -> DateOrder | None:
    clues = file.get(column, Clues({}))
    if own := column.notation.date_order:
        if clues.doubtful and clues.shown not in (own, None):
            raise ambiguous_dates(column.name, clues.doubtful)
        return own
    order = clues.shown or agreed(each.shown for each in file.values())
    if clues.doubtful and not column.notation.date_format and (not order or len(clues.votes) > 1):
        raise ambiguous_dates(column.name, clues.doubtful)
    return order
