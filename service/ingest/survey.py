"""Reads one column by its current guess, while gathering the evidence for a better one."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.columns import Column
from models.errors import CellError, GradfitWarning
from service.ingest.cells import BoolArray, Indices, excerpt, holds, present
from service.ingest.conversion import EXPECTED, convert
from service.ingest.dates import is_date
from service.ingest.inference import Guess, renotate
from service.ingest.numbers import is_number, may_be_codes
from service.ingest.table import Batch

# Cells drawn from the first batch; later batches give fewer. `read` cells only have to show
# their notation, while the others decide by their share.
_QUOTAS = {"read": 24, "marked": 24, "codes": 24, "rival": 8, "strays": 200, "labels": 200}
_STRAYS_SHOWN = 3
_STRAYS_KEPT = 20
# Steps of the golden ratio spread evenly and never fall in with a period of the data.
_SPREAD = np.arange(max(_QUOTAS.values())) * (5**0.5 - 1) / 2 % 1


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
        quota = -(-_QUOTAS[stratum] * count // seen)
        if quota < count:
            positions = positions[(_SPREAD[:quota] * count).astype(np.intp)]
        weight *= count / len(positions)
        for cell in cells.take(positions).cast(pa.string()).to_pylist():
            self.count(excerpt(cell, 400), weight)

    def count(self, cell: str, rows: float) -> None:
        self.cells[cell] = self.cells.get(cell, 0) + rows

    def start_over(self) -> None:
        """Keep the cells as witnesses, and count the rows afresh."""
        self.cells = dict.fromkeys(self.cells, 0)
        self._seen.clear()


class Survey:
    """One pass over one column."""

    def __init__(self, guess: Guess, sample: Sample) -> None:
        self.guess = guess
        self.strays = 0
        # Plain numbers that read as expected need no second look.
        self.has_news = guess.column.type != "number" or guess.rival is not None
        self._stray_cells: set[str] = set()
        self._examples: list[CellError] = []
        self._sample = sample
        sample.start_over()

    @property
    def needs_no_text(self) -> bool:
        """Whether a cell that is a bare decimal has nothing to tell but its value."""
        return self.guess.witness is not None and not self.guess.column.notation.missing

    def read(self, cells: pa.Array, batch: Batch) -> pa.Array:
        column = self.guess.column
        values, strays = convert(cells, column)
        if self.guess.witness and not len(strays):
            self._sample.count(self.guess.witness, len(values) - values.null_count)
            return values
        read = present(values)
        if column.type == "number":
            for stratum, telling in _telling_numbers(cells, values, column):
                if (found := telling & read).any():
                    self._sample.draw(cells, np.flatnonzero(found), stratum)
                    self.has_news = True
                    read = read & ~found
        labels = column.type in ("category", "text")
        self._sample.draw(cells, np.flatnonzero(read), "labels" if labels else "read")
        self._sample.draw(cells, strays, "strays")
        if self.guess.rival:
            self._sample.draw(cells, convert(cells, self.guess.rival).strays, "rival", weight=0)
        if len(strays):
            self.strays += len(strays)
            self.has_news = True
            room = _STRAYS_SHOWN - len(self._examples)
            self._examples += batch.faults(cells, strays[:room], column)
            distinct = cells.take(strays).unique()[: _STRAYS_KEPT - len(self._stray_cells)]
            self._stray_cells.update(distinct.cast(pa.string()).to_pylist())
        return values

    def stands(self, revised: Guess) -> bool:
        """Whether reading the column again by the revised guess would change nothing."""
        if revised.rival not in (None, self.guess.rival):
            return False
        old, new = self.guess.column, revised.column
        return old == new or (not self.strays and _essence(old) == _essence(new))

    def remember_strays(self, column: Column) -> Column:
        """Add the stray words to the column's markers, so that its own rows can be predicted."""
        words = [
            cell
            for cell in sorted(self._stray_cells)
            # What is a value in another notation must never come to mean missing.
            if cell == excerpt(cell)
            and not is_date(cell)
            and not (is_number(cell) and any(map(str.isdigit, cell)))
        ]
        return renotate(column, missing=(*column.notation.missing, *words)) if words else column

    def warning(self) -> GradfitWarning | None:
        if not self.strays:
            return None
        column = self.guess.column
        cells = " ".join(example.message for example in self._examples)
        return GradfitWarning(
            code="stray_values",
            message=f"Column {column.name!r} has {self.strays:,} "
            f"{'cell that is' if self.strays == 1 else 'cells that are'} not "
            f"{EXPECTED[column.type]}, read as missing. {cells} Pass "
            f"missing={self._examples[0].value} to confirm this, or "
            f"type={column.name}:category to keep every cell as a label.",
        )


def _telling_numbers(
    cells: pa.Array, values: pa.Array, column: Column
) -> Iterator[tuple[str, BoolArray]]:
    """Cells that read as numbers and yet may overturn the guess, however rare they are."""
    numbers = values.to_numpy(zero_copy_only=False)
    if not (numbers[:32] % 1 > 0).any():
        yield "codes", may_be_codes(cells, numbers)
    decimal, thousands = column.notation.decimal, column.notation.thousands
    if decimal != "," and not thousands and holds(cells, b"."):
        pointed = np.asarray(pc.match_substring(cells, ".").fill_null(False))
        # A first point says something, and so does a 950 among numbers that all look like 1.200.
        yield "marked", ~pointed & (numbers >= 100) if decimal else pointed


def _essence(column: Column) -> tuple[object, ...]:
    """The choices that can give a readable cell another value."""
    return column.type, column.notation.decimal or ".", column.notation.date_order
