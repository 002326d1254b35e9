"""Chooses the rows of a file that are data.

An upload loses its footer and its empty rows. A prediction's input keeps the empty rows, because
its answers have to line up with the rows that were sent.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from models.data.schema import Column, Notation
from models.errors import GradfitWarning, InvalidInputError
from service.ingest.formats.base import Batch, RawTable, no_rows
from service.ingest.inference.footer import find_footer, footer_warning
from service.ingest.options import Limits, Parsing
from service.ingest.values.casting import cast
from service.ingest.values.cells import filled_rows

_MAX_COLUMNS_SUMMED = 100


class UploadRows:
    """The data rows of an upload, which can be read many times, and counts of the other rows."""

    def __init__(self, table: RawTable, limits: Limits) -> None:
        self._table = table
        self._limits = limits
        self.column_has_values = [False] * len(table.names)
        self.empty_rows = 0
        self.short_rows = 0
        self.footer_rows = 0
        self._short_footer_rows = 0
        self._first_short_place = ""
        self._footer_start: int | None = None
        self._footer_place = ""

        batches = self._read()
        first = next(batches, None)
        if first is None:
            raise no_rows()
        self.first_batch = first
        self._last_batch = first
        # The first pass carries on from here, so that the first batch is parsed only once.
        self._first_pass: Iterator[Batch] | None = chain([first], batches)

    def batches(self) -> Iterator[Batch]:
        """One pass over the rows, without any footer that `exclude_footer` has found."""
        batches = self._first_pass or self._read()
        self._first_pass = None
        for batch in batches:
            self._last_batch = batch
            if self._footer_start is not None:
                batch = batch.above(self._footer_start)
            if len(batch):
                yield batch

    def _read(self) -> Iterator[Batch]:
        self.empty_rows = 0
        self.short_rows = 0
        rows = 0
        for raw in self._table.batches_within(self._limits):
            batch = replace(raw.filter(filled_rows(raw.cells)), first_row=rows)
            rows += len(batch)
            self.empty_rows += len(raw) - len(batch)
            if batch.is_short is not None and batch.is_short.any():
                self.short_rows += int(batch.is_short.sum())
                if not self._first_short_place:
                    self._first_short_place = batch.place(int(batch.is_short.argmax()))
            for position, cells in enumerate(batch.cells):
                self.column_has_values[position] |= cells.null_count < len(cells)
            if len(batch):
                yield batch

    def exclude_footer(self, typed: pa.Table) -> bool:
        """Look for a footer in the result of a pass. True if later passes will now be shorter."""
        if self._footer_start is not None:
            return False
        last = self._last_batch

        def numbers(span: slice) -> list[pa.ChunkedArray]:
            start = 0 if span.start is None else last.first_row + span.start
            columns = typed[start : last.first_row + span.stop].columns
            return [values for values in columns if values.type == pa.float64()]

        position = find_footer(last, numbers)
        if position == len(last):
            return False
        self._footer_start = last.first_row + position
        self._footer_place = last.place(position)
        self.footer_rows = len(last) - position
        if last.is_short is not None:
            self._short_footer_rows = int(last.is_short[position:].sum())
        return True

    def warnings(self) -> Iterator[GradfitWarning]:
        if self.empty_rows:
            message = f"Rows with no value at all were left out: {self.empty_rows:,}."
            yield GradfitWarning(code="empty_rows", message=message)
        if short_data_rows := self.short_rows - self._short_footer_rows:
            message = (
                f"{self._first_short_place} has fewer cells than the table has columns "
                f"({short_data_rows:,} in all). The cells at the end were read as missing."
            )
            yield GradfitWarning(code="short_rows", message=message)
        if self._footer_start is not None:
            yield footer_warning(self._footer_place)


def prediction_rows(
    raw: Iterable[Batch], trained: Parsing, *, drop_footer: bool
) -> tuple[list[Batch], list[GradfitWarning]]:
    """The data rows of a prediction's input, and a warning if a footer was left out."""
    batches = []
    rows = 0
    for batch in raw:
        batches.append(replace(batch, first_row=rows))
        rows += len(batch)
    if not batches:
        raise no_rows()
    warnings: list[GradfitWarning] = []
    if drop_footer:
        batches, warnings = _without_footer(batches, trained)
    if not trained.short_rows:
        for batch in batches:
            _refuse_short_rows(batch)
    return batches, warnings


def _without_footer(
    batches: list[Batch], trained: Parsing
) -> tuple[list[Batch], list[GradfitWarning]]:
    """Drop the footer. It is at the end, so no other row's answer moves."""
    for batch in reversed(batches):
        is_filled = filled_rows(batch.cells)
        if is_filled.any():
            break
    else:
        return batches, []
    last = batch.filter(is_filled)
    row_numbers = batch.first_row + np.flatnonzero(is_filled)
    notation = Notation(decimal=trained.decimal, thousands=trained.thousands)
    as_number = Column(name="", type="number", notation=notation)

    def numbers(span: slice) -> Iterator[pa.ChunkedArray]:
        start = 0 if span.start is None else row_numbers[span.start]
        stop = row_numbers[span.stop - 1] + 1
        columns = zip(*(each.cells for each in batches), strict=True)
        for chunks in islice(columns, _MAX_COLUMNS_SUMMED):
            cells = pa.chunked_array(chunks)[start:stop]
            yield pa.chunked_array([cast(chunk, as_number).values for chunk in cells.chunks])

    position = find_footer(last, numbers, trained)
    if position < len(last):
        warnings = [footer_warning(f"Row {row_numbers[position]}")]
    elif trained.empty_rows or trained.footer_rows:
        # The training file had rows that were no data, so empty rows at the end are none either.
        warnings = []
    else:
        return batches, []
    end = int(row_numbers[position - 1]) + 1
    return [batch.above(end) for batch in batches if batch.first_row < end], warnings


def _refuse_short_rows(batch: Batch) -> None:
    if batch.is_short is None:
        return
    is_short = batch.is_short & filled_rows(batch.cells)
    if is_short.any():
        raise InvalidInputError(
            "ragged_rows",
            f"{batch.place(int(is_short.argmax()))} has fewer cells than the header, so its "
            "values may be in the wrong columns. Leave a missing value empty.",
        )
