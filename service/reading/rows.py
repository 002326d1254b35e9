"""The rows of an upload that are data: not the empty ones, nor a line of totals."""

import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.errors import Notice
from service.reading.cells import Mask, present
from service.reading.options import Limits
from service.reading.table import Batch, RawTable, no_rows

_TOTAL = re.compile(r"(grand |sub)?totals?\b.*|sum(me|a)?:?|gesamt\w*:?|итого:?|合[计計]", re.I)


class DataRows:
    """Iterates over a table's data as often as needed, noting what it leaves out."""

    def __init__(self, table: RawTable, limits: Limits) -> None:
        self._table = table
        self._limits = limits
        self.filled = [False] * len(table.names)
        self.empty = self.short = 0
        self._first_short = ""
        self._totals: tuple[int, str] | None = None
        self._batches = self._read()
        self._head = list(islice(self._batches, 2))
        self._small = len(self._head) < 2
        if not self._head:
            raise no_rows()
        self._last = self._head[0]

    def first(self) -> Batch:
        return self._head[0]

    def __iter__(self) -> Iterator[Batch]:
        head, rest = self._head, self._batches
        if not self._small:
            self._head, self._batches = [], self._read()
        for batch in chain(head, rest if self._small else _read_ahead(rest)):
            self._last = batch
            if self._totals:
                batch = batch.keep(batch.first_row + np.arange(len(batch)) != self._totals[0])
            if len(batch):
                yield batch

    def _read(self) -> Iterator[Batch]:
        self.empty = self.short = rows = 0
        for whole in self._table.tidy_batches(self._limits):
            batch = replace(whole.keep(filled_rows(whole)), first_row=rows)
            self.empty += len(whole) - len(batch)
            rows += len(batch)
            if batch.short is not None and batch.short.any():
                self._first_short = self._first_short or batch.place(int(batch.short.argmax()))
                self.short += int(batch.short.sum())
            for position, cells in enumerate(batch.cells):
                self.filled[position] |= cells.null_count < len(cells)
            if len(batch):
                yield batch

    def leave_out_totals(self, stored: pa.Table) -> bool:
        """From now on skip the last row, if it is labelled as a total and adds up a column."""
        if self._totals or stored.num_rows < 3:
            return False
        labels = (cells[-1].as_py() for cells in self._last.cells[:10])
        if not any(isinstance(label, str) and _TOTAL.fullmatch(label) for label in labels):
            return False
        if any(_ends_in_sum(values) for values in stored.columns if values.type == pa.float64()):
            self._totals = stored.num_rows - 1, self._last.place(len(self._last) - 1)
        return self._totals is not None

    def warnings(self) -> Iterator[Notice]:
        if self.empty:
            message = f"Rows with no value at all were left out: {self.empty:,}."
            yield Notice(code="empty_rows", message=message)
        if self.short:
            message = (
                f"{self._first_short} has fewer cells than the table has columns "
                f"({self.short:,} in all). The cells at the end were read as missing."
            )
            yield Notice(code="short_rows", message=message)
        if self._totals:
            message = f"{self._totals[1]} holds the totals of the others, and was left out."
            yield Notice(code="totals_row", message=message)


def filled_rows(batch: Batch) -> Mask:
    """Mark the rows that hold a value."""
    filled = np.zeros(len(batch), np.bool_)
    for cells in batch.cells:
        filled |= present(cells)
        if not cells.null_count:
            break
    return filled


def _ends_in_sum(values: pa.ChunkedArray) -> bool:
    last, others = values[-1].as_py(), pc.sum(values[:-1]).as_py()
    return bool(last and others and math.isclose(last, others, rel_tol=1e-3))


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse the next batch in a second thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch
