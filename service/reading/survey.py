"""Reads one column by its current guess, while gathering the evidence for a better one."""

import numpy as np
import pyarrow as pa

from models.columns import Column
from models.errors import CellError, Notice
from service.reading.cells import Indices, excerpt, present
from service.reading.conversion import EXPECTED, convert
from service.reading.inference import Guess
from service.reading.numbers import may_be_codes
from service.reading.table import Batch

_SAMPLE_SIZE = 200
_STRAYS_SHOWN = 3
# Steps of the golden ratio spread evenly and never fall in with a period of the data.
_SPREAD = np.arange(_SAMPLE_SIZE) * (5**0.5 - 1) / 2 % 1


class Sample:
    """Cells from all through a column, each with the number of rows that it stands for."""

    def __init__(self) -> None:
        self.cells: dict[str, float] = {}
        self._seen: dict[str, int] = {}

    def draw(self, cells: pa.Array, positions: Indices, stratum: str, weight: float = 1) -> None:
        """Sample these positions. Each stratum has its own quota, so rare cells get in."""
        if not (count := len(positions)):
            return
        seen = self._seen[stratum] = self._seen.get(stratum, 0) + count
        quota = -(-_SAMPLE_SIZE * count // seen)
        if quota < count:
            positions = positions[(_SPREAD[:quota] * count).astype(np.intp)]
        weight *= count / len(positions)
        for cell in cells.take(positions).cast(pa.string()).to_pylist():
            cell = cell if len(cell) <= 100 else excerpt(cell)
            self.cells[cell] = self.cells.get(cell, 0) + weight

    def start_over(self) -> None:
        """Keep the cells as witnesses, and count the rows afresh."""
        self.cells = dict.fromkeys(self.cells, 0)
        self._seen.clear()


class Survey:
    """One pass over one column."""

    def __init__(self, guess: Guess, sample: Sample) -> None:
        self.guess = guess
        self.strays = 0
        self._examples: list[CellError] = []
        self._sample = sample
        sample.start_over()

    def read(self, cells: pa.Array, batch: Batch) -> pa.Array:
        column = self.guess.column
        values, strays = convert(cells, column)
        ordinary = present(values)
        if column.type == "number" and (codes := may_be_codes(cells, values) & ordinary).any():
            self._sample.draw(cells, np.flatnonzero(codes), "codes")
            ordinary = ordinary & ~codes
        self._sample.draw(cells, np.flatnonzero(ordinary), "ordinary")
        self._sample.draw(cells, strays, "strays")
        if self.guess.rival:
            self._sample.draw(cells, convert(cells, self.guess.rival).strays, "rival", weight=0)
        self.strays += len(strays)
        room = _STRAYS_SHOWN - len(self._examples)
        self._examples += batch.faults(cells, strays[:room], column)
        return values

    def stands(self, revised: Guess) -> bool:
        """Whether reading the column again by the revised guess would change nothing."""
        if revised.rival not in (None, self.guess.rival):
            return False
        old, new = self.guess.column, revised.column
        return old == new or (not self.strays and _essence(old) == _essence(new))

    def warning(self) -> Notice | None:
        if not self.strays:
            return None
        column = self.guess.column
        cells = " ".join(example.message for example in self._examples)
        return Notice(
            code="stray_values",
            message=f"Column {column.name!r} has {self.strays:,} "
            f"{'cell that is' if self.strays == 1 else 'cells that are'} not "
            f"{EXPECTED[column.type]}, read as missing. {cells} Pass "
            f"missing={self._examples[0].value} to confirm this, or "
            f"type={column.name}:category to keep every cell as a label.",
        )


def _essence(column: Column) -> tuple[object, ...]:
    """The choices that can give a readable cell another value."""
    return column.type, column.notation.decimal or ".", column.notation.date_order
