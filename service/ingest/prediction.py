"""Reads a file as the input of a prediction: with the model's columns, types and notations."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile, gettempdir

import pyarrow as pa

from models.data.schema import Column
from models.errors import MAX_REPORTED, CellError, GradfitWarning, InvalidInputError, quote_names
from service.ingest.formats import open_table
from service.ingest.formats.base import Batch, RawTable, ReadRequest, generated_name, scratch_folder
from service.ingest.inference.adaptation import adapt_columns
from service.ingest.inference.data_rows import prediction_rows
from service.ingest.options import Limits, Parsing, ReadOptions
from service.ingest.values.ambiguity import refuse_fractions
from service.ingest.values.casting import cast, invalid_values, with_notation
from service.ingest.values.cells import contains_any
from service.ingest.values.numbers import numeric_markers

# The format's other warnings are about names and titles, which the model's columns have settled.
_REPORTED_WARNINGS = ("guessed_encoding", "several_sheets", "units_row")


def read_columns(
    source: Path,
    columns: Sequence[Column],
    options: ReadOptions,
    limits: Limits,
    trained: Parsing,
    *,
    lenient: Collection[str] = (),
    on_disk: bool = False,
) -> tuple[pa.Table, list[GradfitWarning]]:
    """Read a model's columns from a file: one row for each of its rows, in their order.

    `trained` describes the training file. A cell that does not fit is an error, except in the
    columns named by `lenient`, where it is missing. With `on_disk`, the rows are held in mapped
    temporary files, so that they need not fit in memory.
    """
    names = [column.name for column in columns]
    with scratch_folder(Path(gettempdir())) as scratch:
        table = open_table(source, ReadRequest(options, limits, scratch, names, trained))
        positions = _locate_columns(names, table, trained)
        raw = table.batches_within(limits)
        if on_disk:
            raw = (replace(batch, cells=_move_to_disk(batch.cells)) for batch in raw)
        batches, footer_warnings = prediction_rows(raw, trained, drop_footer=options.footer)
    batches = [batch.select(positions) for batch in batches]

    cells = {
        with_notation(column): pa.chunked_array([batch.cells[position] for batch in batches])
        for position, column in enumerate(columns)
    }
    adapted = adapt_columns(cells, options, table.parsing, trained)
    typed = _cast_batches(batches, adapted, lenient, on_disk)
    for column, given in cells.items():
        if column.notation.unit == "%" and not contains_any(given, "%"):
            refuse_fractions(column, table.parsing.format, typed[column.name])
    warnings = [warning for warning in table.warnings if warning.code in _REPORTED_WARNINGS]
    return typed, warnings + footer_warnings


def has_same_rows(upload: Parsing, trained: Parsing) -> bool:
    """Whether `read_columns` would find the rows that an upload of the same file did.

    False means that it may not: it keeps empty rows, and lets the training file guide its choices.
    """
    left_out_rows = upload.empty_rows or upload.footer_rows or upload.units_row
    expects_extra_rows = trained.footer_rows or trained.units_row
    is_other_sheet = trained.sheet in (upload.sheets or ()) and trained.sheet != upload.sheet
    is_legacy_encoding = upload.encoding is not None and not upload.encoding.startswith("utf")
    is_other_encoding = is_legacy_encoding and upload.encoding != trained.encoding
    if left_out_rows or expects_extra_rows or is_other_sheet or is_other_encoding:
        return False
    return upload.width == trained.width  # Both are None if both files have a header.


def has_same_values(uploaded: Column, wanted: Column, options: ReadOptions) -> bool:
    """Whether a column that was uploaded with these options holds what `read_columns` would read.

    False means that it may not. Differences that `recast` can make up for do not count.
    """
    if uploaded.type == "text" and wanted.type == "category":
        return True
    if uploaded.type != wanted.type:
        return False
    found = uploaded.notation
    trained = wanted.notation
    if wanted.type == "category" and found.codes != trained.codes:
        return False
    if wanted.type == "number" or trained.codes:
        # The upload may have found a marker, such as -999, which to this model is a value.
        declared = numeric_markers(options.missing, found.decimal or ".")
        if not set(found.missing_numbers) <= {*trained.missing_numbers, *declared}:
            return False
        same_decimal = found.decimal in (None, trained.decimal or ".")
        same_thousands = found.thousands in (None, trained.thousands)
        return bool(options.decimal_mark) or (same_decimal and same_thousands)
    if wanted.type in ("category", "text"):
        return True
    # A date or a boolean has lost its spelling, so only the file shows which cells were markers.
    same_markers = set(trained.missing) <= set(found.missing)
    same_order = bool(options.date_order) or found.date_order in (None, trained.date_order)
    same_format = bool(options.date_format) or not trained.date_format
    return same_markers and same_order and same_format


def missing_features(place: str, absent: list[str], row: int | None) -> InvalidInputError:
    """The error for JSON or a dataset that lacks some of a model's columns."""
    return InvalidInputError(
        "missing_features",
        f"{place} lacks the columns {quote_names(absent)}. An unknown value may be null or blank.",
        [CellError(row=row, column=name, message="The column is needed.") for name in absent],
    )


def _cast_batches(
    batches: list[Batch], columns: list[Column], lenient: Collection[str], on_disk: bool
) -> pa.Table:
    names = [column.name for column in columns]
    errors: list[CellError] = []
    typed = []
    for batch in batches:
        arrays = []
        for column, cells in zip(columns, batch.cells, strict=True):
            values, failures = cast(cells, column)
            arrays.append(values)
            if column.name not in lenient:
                errors += batch.cell_errors(cells, failures[: MAX_REPORTED - len(errors)], column)
        if on_disk:
            arrays = _move_to_disk(arrays)
        typed.append(pa.record_batch(arrays, names=names))
    if errors:
        raise invalid_values(errors)
    return pa.Table.from_batches(typed)


def _move_to_disk(arrays: list[pa.Array]) -> list[pa.Array]:
    """The same arrays, mapped from a deleted file whose space is freed when they are dropped."""
    batch = pa.record_batch(arrays, names=[""] * len(arrays))
    with NamedTemporaryFile() as file:
        with pa.ipc.new_file(file.name, batch.schema) as writer:
            writer.write_batch(batch)
        with pa.memory_map(file.name) as mapped:
            return list(pa.ipc.open_file(mapped).get_batch(0).columns)


def _locate_columns(wanted: list[str], table: RawTable, trained: Parsing) -> list[int]:
    """Each wanted column's position in the file, by its exact name or else by a plain form."""
    names = _column_names(wanted, table, trained)
    exact = {name: position for position, name in enumerate(names)}
    unclaimed = exact.keys() - set(wanted)
    # In reverse, so that the first of two names with the same plain form wins.
    plain = {_plain_name(name): exact[name] for name in reversed(names) if name in unclaimed}
    positions = []
    absent = []
    for name in wanted:
        position = exact.get(name, plain.get(_plain_name(name)))
        if position is None:
            absent.append(name)
        else:
            positions.append(position)
    if absent:
        raise InvalidInputError(
            "missing_features",
            f"The file lacks the features {quote_names(absent)}. It has {quote_names(names)}.",
            [CellError(column=name, message="The model needs this column.") for name in absent],
        )
    return positions


def _plain_name(name: str) -> str:
    """The form that `Store Id` and `store_id` share."""
    return name.casefold().replace("_", " ")


def _column_names(wanted: list[str], table: RawTable, trained: Parsing) -> list[str]:
    """The file's names. With no header, it has the training file's columns or just its features."""
    width = table.parsing.width
    if not width or not trained.width or width == trained.width:
        return table.names
    features = [name for name in map(generated_name, range(trained.width)) if name in wanted]
    if width != len(features):
        raise InvalidInputError(
            "missing_features",
            f"Rows with no header need the {trained.width} cells of the training file, or the "
            f"{len(features)} features {quote_names(features)}, but these have {width}.",
        )
    return features
