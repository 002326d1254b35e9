"""Reads the input of a prediction with the model's own types."""

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import pyarrow as pa

from models.columns import Column, Notation
from models.errors import MAX_REPORTED, CellError, GradfitWarning, InvalidInputError, quote_names
from service.ingest.adaptation import adapt_columns, adapt_to_value
from service.ingest.cells import filled_rows, holds_any, spell, tidy, tidy_all
from service.ingest.conventions import refuse_fractions
from service.ingest.conversion import ARROW_TYPES, Value, convert, convert_cell
from service.ingest.foot import foot_notice, rows_above_foot
from service.ingest.formats import open_table
from service.ingest.inference import renotate
from service.ingest.options import Limits, Parsing, ReadOptions
from service.ingest.table import (
    Batch,
    RawTable,
    Request,
    fault,
    generated_name,
    no_rows,
    scratch_folder,
)

_FEWEST_IN_BULK = 32
_COLUMNS_ADDED_UP = 100
_WORTH_TELLING = ("guessed_encoding", "several_sheets", "units_row", "footer_rows")


def read_columns(
    source: Path, columns: Sequence[Column], options: ReadOptions, limits: Limits, trained: Parsing
) -> tuple[pa.Table, list[GradfitWarning]]:
    """Read these columns from a file: one row for each of its rows, in their order."""
    names = [column.name for column in columns]
    with scratch_folder(Path(gettempdir())) as scratch:
        table = open_table(source, Request(options, limits, scratch, names, trained))
        positions = _locate(names, table, trained)
        batches = [
            replace(whole, cells=[whole.cells[at] for at in positions])
            for whole in _data_rows(table, limits, trained, options.footer)
        ]
    cells = {
        renotate(column): pa.chunked_array([batch.cells[position] for batch in batches])
        for position, column in enumerate(columns)
    }
    adapted = adapt_columns(cells, options, table.parsing, trained)
    errors: list[CellError] = []
    typed = []
    for batch in batches:
        values = []
        for column, column_cells in zip(adapted, batch.cells, strict=True):
            converted, strays = convert(column_cells, column)
            errors += batch.faults(column_cells, strays[: MAX_REPORTED - len(errors)], column)
            values.append(converted)
        typed.append(pa.record_batch(values, names=names))
    if errors:
        raise _invalid(errors)
    read = pa.Table.from_batches(typed)
    for column, given in cells.items():
        if column.notation.unit == "%" and not holds_any(given, "%"):
            refuse_fractions(column, table.parsing.format, read[column.name])
    return read, [w for w in table.warnings if w.code in _WORTH_TELLING]


def read_values(values: list[object], column: Column) -> pa.Array:
    """Read one column's JSON values."""
    if len(values) >= _FEWEST_IN_BULK and column.notation.decimal != ",":
        with suppress(pa.ArrowException, UnicodeEncodeError):  # Not all are text.
            converted, strays = convert(tidy_all(pa.array(values, pa.string())), column)
            if not len(strays):
                return converted
    typed: list[Value] = []
    errors = []
    for row, value in enumerate(values):
        is_nested = isinstance(value, list | dict)
        text = reprlib.repr(value) if is_nested else tidy(spell(value))
        try:
            if is_nested:
                raise ValueError(text)
            typed.append(convert_cell(text, adapt_to_value(column, value, text)))
        except ValueError:
            errors.append(fault(column, row, f"Row {row}", text))
        except InvalidInputError as doubt:
            errors.append(CellError(row=row, column=column.name, value=text, message=doubt.detail))
        if len(errors) == MAX_REPORTED:
            break
    if errors:
        raise _invalid(errors)
    return pa.array(typed, ARROW_TYPES[column.type])


def missing_features(place: str, absent: list[str], row: int | None) -> InvalidInputError:
    return InvalidInputError(
        "missing_features",
        f"{place} lacks the columns {quote_names(absent)}. An unknown value may be null or blank.",
        [CellError(row=row, column=name, message="The column is needed.") for name in absent],
    )


def _invalid(errors: list[CellError]) -> InvalidInputError:
    detail = f"Column {errors[0].column!r} cannot be read as in training. {errors[0].message}"
    return InvalidInputError("invalid_values", detail, errors)


def _locate(wanted: list[str], table: RawTable, trained: Parsing) -> list[int]:
    """Find each wanted column's position in the file."""
    names, width = table.names, table.parsing.width
    if width and trained.width and width != trained.width:
        # Without names, only two layouts are safe: the training file's, or its features alone.
        features = [name for name in map(generated_name, range(trained.width)) if name in wanted]
        if width != len(features):
            raise InvalidInputError(
                "missing_features",
                f"Rows with no header need the {trained.width} cells of the training file, or the "
                f"{len(features)} features {quote_names(features)}, but these have {width}.",
            )
        names = features
    exact = {name: position for position, name in enumerate(names)}
    spare = exact.keys() - set(wanted)
    any_case = {name.casefold(): exact[name] for name in reversed(names) if name in spare}
    found = {name: exact.get(name, any_case.get(name.casefold())) for name in wanted}
    if absent := [name for name, position in found.items() if position is None]:
        raise InvalidInputError(
            "missing_features",
            f"The file lacks the features {quote_names(absent)}. It has {quote_names(names)}.",
            [CellError(column=name, message="The model needs this column.") for name in absent],
        )
    return [position for position in found.values() if position is not None]


def _data_rows(table: RawTable, limits: Limits, trained: Parsing, footer: bool) -> list[Batch]:
    batches, rows = [], 0
    for batch in table.batches_within(limits):
        batches.append(replace(batch, first_row=rows))
        rows += len(batch)
    if not batches:
        raise no_rows()
    if footer and (foot := _find_foot(batches, trained, table.warnings)):
        batches = [batch.above(foot) for batch in batches if batch.first_row < foot]
    for batch in [] if trained.short_rows else batches:
        if batch.short is not None and (short := batch.short & filled_rows(batch.cells)).any():
            raise InvalidInputError(
                "ragged_rows",
                f"{batch.place(int(short.argmax()))} has fewer cells than the header, so its "
                "values may be in the wrong columns. Leave a missing value empty.",
            )
    return batches


def _find_foot(
    batches: list[Batch], trained: Parsing, warnings: list[GradfitWarning]
) -> int | None:
    """The row at which totals, notes or litter start. Dropping those shifts nothing."""
    filled = ((batch, filled_rows(batch.cells)) for batch in reversed(batches))
    if not (found := next((pair for pair in filled if pair[1].any()), None)):
        return None
    last, places = found[0].keep(found[1]), found[0].first_row + np.flatnonzero(found[1])
    notation = Notation(decimal=trained.decimal, thousands=trained.thousands)
    number = Column(name="", type="number", notation=notation)

    def numbers(span: slice) -> Iterator[pa.ChunkedArray]:
        rows = slice(0 if span.start is None else places[span.start], places[span.stop - 1] + 1)
        for parts in islice(zip(*(each.cells for each in batches), strict=True), _COLUMNS_ADDED_UP):
            chunks = pa.chunked_array(parts)[rows].chunks
            yield pa.chunked_array([convert(cells, number).values for cells in chunks])

    count = rows_above_foot(last, numbers, trained)
    if count < len(last):
        warnings.append(foot_notice(f"Row {places[count]}"))
    # A row of bare separators is a row of missing values, unless the training file had such litter.
    is_littered = count < len(last) or trained.empty_rows or trained.footer_rows
    return int(places[count - 1]) + 1 if is_littered else None
