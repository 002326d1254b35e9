"""The rows of an upload that are data: not the empty ones, nor totals or notes at the foot."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from models.errors import Notice
from service.reading.cells import FENCE, filled_rows
from service.reading.options import Limits
from service.reading.table import Batch, RawTable, no_rows

_MOST_NOTES = 10
_REMARK = re.compile(r"^[`#*(©]|: |\S+ \S+ \S+ \S")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum(me|a)?|gesamt(summe)?|итого|合[计計]):?", re.I)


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
        stop = rows_above_foot(
            last, lambda rows: ends_in_sum(stored[: last.first_row + rows].columns)
        )
        if stop < len(last):
            self._foot = last.first_row + stop, last.place(stop)
            self.footer = len(last) - stop
            if last.short is not None:
                self._short_notes = int(last.short[stop:].sum())
        return self._foot is not None

    def warnings(self) -> Iterator[Notice]:
        if self.empty:
            message = f"Rows with no value at all were left out: {self.empty:,}."
            yield Notice(code="empty_rows", message=message)
        if short := self.short - self._short_notes:
            message = (
                f"{self._first_short} has fewer cells than the table has columns "
                f"({short:,} in all). The cells at the end were read as missing."
            )
            yield Notice(code="short_rows", message=message)
        if self._foot:
            message = (
                f"{self._foot[1]} and any rows below it hold totals or notes, and were left out."
            )
            yield Notice(code="footer_rows", message=message)


def rows_above_foot(last: Batch, adds_up: Callable[[int], bool]) -> int:
    """Count the last batch's rows without notes, nor a total that `adds_up` the rows so far."""
    rows = len(last)
    while rows > max(1, len(last) - _MOST_NOTES) and _is_note(last, rows - 1):
        rows -= 1
    return rows - (rows > 2 and _is_total(last, rows - 1) and adds_up(rows))


def _is_note(batch: Batch, position: int) -> bool:
    """Whether a row is a lone remark, such as a source, below a wider table."""
    remark = batch.cells[0][position].as_py()
    if not isinstance(remark, str):
        return False
    is_short = batch.short is not None and batch.short[position] and len(batch.cells) >= 3
    looks_so = FENCE.fullmatch(remark) or (is_short and _REMARK.search(remark))
    return bool(looks_so) and not any(cells[position].is_valid for cells in batch.cells[1:])


def _is_total(batch: Batch, position: int) -> bool:
    labels = (cells[position].as_py() for cells in batch.cells[:10])
    return any(isinstance(label, str) and _TOTAL.fullmatch(label) for label in labels)


def ends_in_sum(columns: Iterable[pa.ChunkedArray]) -> bool:
    """Whether some column ends in the sum of its other values."""
    numbers = (values for values in columns if values.type == pa.float64())
    ends = ((values[-1].as_py(), pc.sum(values[:-1]).as_py()) for values in numbers)
    return any(last and rest and math.isclose(last, rest, rel_tol=1e-3) for last, rest in ends)
