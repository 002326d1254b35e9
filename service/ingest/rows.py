"""The rows of an upload that are data: not the empty ones, nor totals or notes at the foot."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from models.errors import GradfitWarning
from service.ingest.cells import filled_rows
from service.ingest.foot import foot_notice, rows_above_foot
from service.ingest.options import Limits
from service.ingest.table import Batch, RawTable, no_rows


class DataRows:
    """Iterates over a table's data as often as needed, noting what it leaves out."""

    def __init__(self, table: RawTable, limits: Limits) -> None:
        self._table = table
        self._limits = limits
        self.filled = [False] * len(table.names)
        self.empty = self.short = self.footer = self._short_notes = 0
        self._first_short = ""
        self._foot: tuple[int, str] | None = None
        batches = self._read()
        if not (head := list(islice(batches, 1))):
            raise no_rows()
        self.first = self._last = head[0]
        self._begun: Iterator[Batch] | None = chain(head, batches)

    def batches(self) -> Iterator[Batch]:
        batches, self._begun = self._begun or self._read(), None
        for batch in batches:
            self._last = batch
            if self._foot:
                batch = batch.above(self._foot[0])
            if len(batch):
                yield batch

    def _read(self) -> Iterator[Batch]:
        self.empty = self.short = rows = 0
        for whole in self._table.batches_within(self._limits):
            batch = replace(whole.keep(filled_rows(whole.cells)), first_row=rows)
            self.empty += len(whole) - len(batch)
            rows += len(batch)
            if batch.short is not None and batch.short.any():
                self._first_short = self._first_short or batch.place(int(batch.short.argmax()))
                self.short += int(batch.short.sum())
            for position, cells in enumerate(batch.cells):
                self.filled[position] |= cells.null_count < len(cells)
            if len(batch):
                yield batch

    def leave_out_foot(self, stored: pa.Table) -> bool:
        """Look for notes or totals at the end, and skip them from now on. True if there are any."""
        if self._foot:
            return False
        last = self._last

        def numbers(span: slice) -> list[pa.ChunkedArray]:
            start = 0 if span.start is None else last.first_row + span.start
            columns = stored[start : last.first_row + span.stop].columns
            return [values for values in columns if values.type == pa.float64()]

        if (stop := rows_above_foot(last, numbers)) < len(last):
            self._foot = last.first_row + stop, last.place(stop)
            self.footer = len(last) - stop
            if last.short is not None:
                self._short_notes = int(last.short[stop:].sum())
        return self._foot is not None

    def warnings(self) -> Iterator[GradfitWarning]:
        if self.empty:
            message = f"Rows with no value at all were left out: {self.empty:,}."
            yield GradfitWarning(code="empty_rows", message=message)
        if short := self.short - self._short_notes:
            message = (
                f"{self._first_short} has fewer cells than the table has columns "
                f"({short:,} in all). The cells at the end were read as missing."
            )
            yield GradfitWarning(code="short_rows", message=message)
        if self._foot:
            yield foot_notice(self._foot[1])
