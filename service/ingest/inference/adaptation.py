"""Adapts a model's notations to a new file, which may be written as in training or plainly."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.schema import Column, DateOrder, DecimalMark
from service.ingest.options import Parsing, ReadOptions
from service.ingest.values.ambiguity import (
    Votes,
    ambiguous_dates,
    ambiguous_numbers,
    consensus,
    vote_on_date_order,
    vote_on_decimal_mark,
)
from service.ingest.values.casting import unit_of, with_notation
from service.ingest.values.cells import contains_any, translate_bytes
from service.ingest.values.numbers import OTHER_MARK, numeric_markers, parse_number

_NONZERO_DIGITS_TO_ONES = bytes.maketrans(b"23456789", b"11111111")
_CELLS_SEARCHED_FOR_UNIT = 10


def adapt_columns(
    cells: Mapping[Column, pa.ChunkedArray],
    options: ReadOptions,
    parsing: Parsing,
    trained: Parsing,
) -> list[Column]:
    """The model's columns in the notations of this file. Raises where two readings fit.

    `parsing` describes this file, and `trained` the one that the model was trained on.
    """
    shapes = _number_shapes(cells)
    decimal_votes = {
        column: vote_on_decimal_mark(dict.fromkeys(examples, 1))
        for column, examples in shapes.items()
    }
    order_votes = {
        column: vote_on_date_order(given.unique().drop_null().cast(pa.string()).to_pylist())
        for column, given in cells.items()
        if column.type == "datetime" and _may_differ_in_order(column, given)
    }

    adapted = []
    for column, given in cells.items():
        notation = column.notation
        changes: dict[str, object] = {"missing": (*notation.missing, *options.missing)}
        if column.type == "number":
            markers = numeric_markers(options.missing, _trained_mark(column))
            changes["missing_numbers"] = (*notation.missing_numbers, *markers)
        if _is_number_as_text(column, given):
            first_cells = given[:_CELLS_SEARCHED_FOR_UNIT].drop_null().to_pylist()
            changes["unit"] = unit_of(column, first_cells)
            changes["decimal"] = options.decimal_mark or _trained_mark(column)
        if column in shapes:
            decimal = options.decimal_mark or _decimal_mark(column, decimal_votes, parsing, trained)
            changes["decimal"] = decimal
            changes["thousands"] = _thousands_separator(shapes[column], decimal)
        if column.type == "datetime":
            changes["date_format"] = options.date_format or notation.date_format
            if options.date_order:
                changes["date_order"] = options.date_order
            elif not options.date_format:
                changes["date_order"] = _date_order(column, order_votes)
        adapted.append(with_notation(column, **changes))
    return adapted


def _trained_mark(column: Column) -> DecimalMark:
    return column.notation.decimal or "."


def _is_number_as_text(column: Column, cells: pa.ChunkedArray) -> bool:
    return column.type == "number" and pa.types.is_string(cells.type)


def _number_shapes(cells: Mapping[Column, pa.ChunkedArray]) -> dict[Column, list[str]]:
    """Examples from each number column, or none if both model and file have only plain decimals."""
    numbers = {
        column: given for column, given in cells.items() if _is_number_as_text(column, given)
    }
    may_differ = any(
        _trained_mark(column) == "," or contains_any(given, ", '’")
        for column, given in numbers.items()
    )
    if not may_differ:
        return {}
    return {column: list(_one_of_each_shape(given)) for column, given in numbers.items()}


def _one_of_each_shape(cells: pa.ChunkedArray) -> Iterator[str]:
    """One cell for each pattern of digits, from each batch."""
    for chunk in cells.iterchunks():
        present = chunk.drop_null()
        if len(present):
            patterns = translate_bytes(present, _NONZERO_DIGITS_TO_ONES).dictionary_encode()
            _, first_positions = np.unique(patterns.indices, return_index=True)
            yield from present.take(first_positions).to_pylist()


def _thousands_separator(cells: list[str], decimal: DecimalMark) -> str | None:
    for cell in cells:
        number = parse_number(cell, decimal)
        if number and number.thousands:
            return number.thousands
    return None


def _decimal_mark(
    column: Column,
    file_votes: Mapping[Column, Votes[DecimalMark]],
    parsing: Parsing,
    trained: Parsing,
) -> DecimalMark:
    """Settle the mark by the column's cells, then by the other columns, then by the dialect."""
    mark = _trained_mark(column)
    votes = file_votes[column]
    if mark in votes.counts:
        return mark
    if votes.ambiguous_cell is None:
        return votes.winner or mark

    # Does some column show this mark as it did in training? Has some column left it for the other?
    is_confirmed = is_contradicted = False
    for other, other_votes in file_votes.items():
        if _trained_mark(other) in other_votes.counts:
            is_confirmed |= _trained_mark(other) == mark
        else:
            is_contradicted |= other_votes.winner == OTHER_MARK[mark]
    same_dialect = parsing.format == trained.format and parsing.delimiter == trained.delimiter
    is_csv = parsing.format == "csv"

    if is_contradicted:
        # Turning 1.234 into a thousand takes more than a comma somewhere: it takes a new dialect.
        is_credible = mark == "," or "," in votes.ambiguous_cell or (is_csv and not same_dialect)
        if is_credible and (votes.winner or not is_confirmed):
            return OTHER_MARK[mark]
    elif is_confirmed:
        if is_csv or mark == ".":
            return mark
    elif decimal := _mark_by_dialect(column, votes.ambiguous_cell, parsing, same_dialect):
        return decimal
    raise ambiguous_numbers(column.name, votes.ambiguous_cell)


def _mark_by_dialect(
    column: Column, cell: str, parsing: Parsing, same_dialect: bool
) -> DecimalMark | None:
    """Settle 1.234 or 1,234 where no other cell helps, as in a file of one row."""
    mark = _trained_mark(column)
    thousands = column.notation.thousands
    delimiter = parsing.delimiter
    if "," in cell:
        # Decimal commas go with semicolons, and decimal points with commas.
        foreign_delimiter = "," if mark == "," else ";"
        dialect_fits = same_dialect or delimiter != foreign_delimiter
        trained_with_commas = mark == "," or thousands == ","
        return mark if dialect_fits and trained_with_commas else None

    if mark == "." or (parsing.format != "csv" and not same_dialect):
        return "."
    if delimiter is None or (same_dialect and delimiter == ","):
        # A file of plain decimals would have this dialect too, so the dialect proves nothing.
        return None if thousands == "." else "."
    if same_dialect and thousands == ".":
        return ","
    is_plain = delimiter == "," or (delimiter != ";" and thousands != ".")
    return "." if is_plain else None


def _may_differ_in_order(column: Column, cells: pa.ChunkedArray) -> bool:
    """Whether the cells have to vote, because the trained order is unknown or may not apply."""
    order = column.notation.date_order
    if order is None:
        return True
    # Dates with points have the day first, even for a model that had the month first.
    if order == "mdy" and contains_any(cells, "."):
        return bool(pc.any(pc.match_substring_regex(cells, r"^[0-9]{1,2}\.")).as_py())
    return False


def _date_order(column: Column, file_votes: Mapping[Column, Votes[DateOrder]]) -> DateOrder | None:
    """The trained order if there is one, and otherwise the one that the file shows."""
    votes = file_votes.get(column, Votes({}))
    if trained_order := column.notation.date_order:
        if votes.ambiguous_cell and votes.winner not in (trained_order, None):
            raise ambiguous_dates(column.name, votes.ambiguous_cell)
        return trained_order
    order = votes.winner or consensus(other.winner for other in file_votes.values())
    is_unsettled = not order or len(votes.counts) > 1
    if votes.ambiguous_cell and is_unsettled and not column.notation.date_format:
        raise ambiguous_dates(column.name, votes.ambiguous_cell)
    return order
