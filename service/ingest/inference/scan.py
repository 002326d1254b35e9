"""The column scan: casts a column by its current guess, while sampling cells for a better one."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.schema import Column
from models.errors import CellError, GradfitWarning
from service.ingest.formats.base import Batch
from service.ingest.inference.notations import Guess
from service.ingest.values.casting import RULES, cast, with_notation
from service.ingest.values.cells import BoolArray, Indices, excerpt, is_present, may_contain
from service.ingest.values.dates import is_date
from service.ingest.values.numbers import is_number, may_be_codes

Stratum = Literal["parsed", "decimal_mark", "codes", "alternative", "failures", "labels"]

PARSE_FAILURES = "stray_values"
"""The code of the warning about cells that did not parse, and were read as missing."""

# How many cells the first batch gives to each stratum; later batches give fewer. A few are enough
# to show a notation. Failures and labels need more, because their shares decide the type.
_QUOTAS: dict[Stratum, int] = {
    "parsed": 24,
    "decimal_mark": 24,
    "codes": 24,
    "alternative": 8,
    "failures": 200,
    "labels": 200,
}
_MAX_SAMPLED_LENGTH = 400
_MAX_FAILURES_SHOWN = 3
_MAX_FAILURES_REMEMBERED = 20
# Multiples of the golden ratio spread evenly over [0, 1), and follow no period that data may have.
_SAMPLING_POINTS = np.arange(max(_QUOTAS.values())) * (5**0.5 - 1) / 2 % 1


class CellSample:
    """A stratified sample of a column's cells, each with the number of rows that it stands for."""

    def __init__(self) -> None:
        self.rows_by_cell: dict[str, float] = {}
        self._seen: dict[Stratum, int] = {}

    def draw(
        self, cells: pa.Array, positions: Indices, stratum: Stratum, weight: float = 1
    ) -> None:
        """Sample from these positions. Each stratum has a quota, so that rare cells get in."""
        count = len(positions)
        if not count:
            return
        self._seen[stratum] = self._seen.get(stratum, 0) + count
        quota = math.ceil(_QUOTAS[stratum] * count / self._seen[stratum])
        if quota < count:
            chosen = (_SAMPLING_POINTS[:quota] * count).astype(np.intp)
            positions = positions[chosen]
        weight *= count / len(positions)
        for cell in cells.take(positions).cast(pa.string()).to_pylist():
            self.add(excerpt(cell, _MAX_SAMPLED_LENGTH), weight)

    def add(self, cell: str, rows: float) -> None:
        self.rows_by_cell[cell] = self.rows_by_cell.get(cell, 0) + rows

    def reset_counts(self) -> None:
        """Count the rows afresh for another pass. The cells stay, since they are still examples."""
        self.rows_by_cell = dict.fromkeys(self.rows_by_cell, 0)
        self._seen.clear()


class ColumnScan:
    """One pass over one column: it casts each batch, counts parse failures and fills the sample."""

    def __init__(self, guess: Guess, sample: CellSample) -> None:
        self.guess = guess
        # Numbers that all parse as expected cannot change the guess, so they are analysed once.
        self.needs_analysis = guess.column.type != "number" or guess.alternative is not None
        self._failure_count = 0
        self._failed_cells: set[str] = set()
        self._examples: list[CellError] = []
        self._sample = sample
        sample.reset_counts()

    @property
    def accepts_floats(self) -> bool:
        """Whether the format may parse plain decimals itself, since their text is not needed."""
        return self.guess.plain_example is not None and not self.guess.column.notation.missing

    def read(self, cells: pa.Array, batch: Batch) -> pa.Array:
        """Cast this column's cells of a batch. Those that do not parse become null."""
        values, failures = cast(cells, self.guess.column)
        if self.guess.plain_example and not len(failures):
            self._sample.add(self.guess.plain_example, len(values) - values.null_count)
            return values
        self._sample_parsed(cells, values)
        self._sample.draw(cells, failures, "failures")
        if self.guess.alternative:
            # A cell that the alternative cannot read rules it out. Its row is counted already.
            ruling_out = cast(cells, self.guess.alternative).failures
            self._sample.draw(cells, ruling_out, "alternative", weight=0)
        if len(failures):
            self._record_failures(cells, failures, batch)
        return values

    def _sample_parsed(self, cells: pa.Array, values: pa.Array) -> None:
        column = self.guess.column
        parsed = is_present(values)
        if column.type == "number":
            for stratum, is_notable in _notable_numbers(cells, values, column):
                found = is_notable & parsed
                if found.any():
                    self._sample.draw(cells, np.flatnonzero(found), stratum)
                    self.needs_analysis = True
                    parsed = parsed & ~found
        are_labels = column.type in ("category", "text")
        self._sample.draw(cells, np.flatnonzero(parsed), "labels" if are_labels else "parsed")

    def _record_failures(self, cells: pa.Array, failures: Indices, batch: Batch) -> None:
        self._failure_count += len(failures)
        self.needs_analysis = True
        shown = failures[: _MAX_FAILURES_SHOWN - len(self._examples)]
        self._examples += batch.cell_errors(cells, shown, self.guess.column)
        room = _MAX_FAILURES_REMEMBERED - len(self._failed_cells)
        distinct = cells.take(failures).unique()[:room]
        self._failed_cells.update(distinct.cast(pa.string()).to_pylist())

    def is_valid_for(self, revised: Guess) -> bool:
        """Whether scanning the column again by the revised guess would change nothing."""
        if revised.alternative not in (None, self.guess.alternative):
            return False
        if revised.column == self.guess.column:
            return True
        return not self._failure_count and _gives_same_values(revised.column, self.guess.column)

    def with_failures_as_missing(self, column: Column) -> Column:
        """Add the words that failed to the missing markers, so that these rows can be predicted."""
        words = [cell for cell in sorted(self._failed_cells) if _can_be_marker(cell)]
        if not words:
            return column
        return with_notation(column, missing=(*column.notation.missing, *words))

    def warning(self) -> GradfitWarning | None:
        """The warning about this pass's parse failures, if it had any."""
        if not self._failure_count:
            return None
        column = self.guess.column
        cells_are = "cell that is" if self._failure_count == 1 else "cells that are"
        examples = " ".join(example.message for example in self._examples)
        return GradfitWarning(
            code=PARSE_FAILURES,
            message=f"Column {column.name!r} has {self._failure_count:,} {cells_are} not "
            f"{RULES[column.type].expected}, read as missing. {examples} Pass "
            f"missing={self._examples[0].value} to confirm this, or "
            f"type={column.name}:category to keep every cell as a label.",
        )


def _notable_numbers(
    cells: pa.Array, values: pa.Array, column: Column
) -> Iterator[tuple[Stratum, BoolArray]]:
    """Masks of the cells that parse as numbers and yet may overturn the guess, however rare."""
    numbers = values.to_numpy(zero_copy_only=False)
    has_fractions = (numbers[:32] % 1 > 0).any()
    if not has_fractions:
        yield "codes", may_be_codes(cells, numbers)

    notation = column.notation
    if notation.decimal == "," or notation.thousands or not may_contain(cells, b"."):
        return
    has_point = np.asarray(pc.match_substring(cells, ".").fill_null(False))
    if notation.decimal is None:
        yield "decimal_mark", has_point
    else:
        # A 950 among numbers that all look like 1.200 suggests that the points group thousands.
        yield "decimal_mark", ~has_point & (numbers >= 100)


def _gives_same_values(first: Column, second: Column) -> bool:
    """Whether a cell that both columns can read has the same value in each."""
    return (
        first.type == second.type
        and (first.notation.decimal or ".") == (second.notation.decimal or ".")
        and first.notation.date_order == second.notation.date_order
    )


def _can_be_marker(cell: str) -> bool:
    """A cell that is a value in another notation must never come to mean missing."""
    if cell != excerpt(cell) or is_date(cell):
        return False
    has_digits = any(map(str.isdigit, cell))  # `inf` is a number too, but has none.
    return not (has_digits and is_number(cell))
