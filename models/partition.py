"""Which of a table's rows a job trains on, and which it holds out."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.cells import as_floats
from models.columns import Column
from models.errors import InvalidInputError
from models.spec import JobSpec
from models.splits import (
    NO_FOLD,
    AtRandom,
    ByClass,
    ByGroup,
    ByTime,
    Divider,
    FoldNumbers,
    IndexArray,
)
from models.target import Labelled, Target, read_target, relabel


@dataclass(frozen=True)
class Partition:
    target: Target
    everything: Labelled
    fold: FoldNumbers
    """For each row. Holding rows out once is a single fold."""
    folds: int
    """0 if no row is held out."""
    in_order: bool
    """A fold trains only on the rows before it."""

    def training(self, number: int = 0) -> Labelled:
        return self.everything.where(self.fold < number if self.in_order else self.fold != number)

    def held_out(self, number: int = 0) -> Labelled:
        return self.everything.where(self.fold == number)

    def served(self, spec: JobSpec) -> Labelled:
        """The rows that the served weights learn from."""
        return self.everything if spec.refits else self.training()


def partition_table(
    table: pa.Table,
    column: Column,
    spec: JobSpec,
    *,
    own_rows: int | None = None,
    known: Target | None = None,
) -> Partition:
    """Rows past `own_rows` are a validation dataset's. A `known` target keeps its classes."""
    target, labelled = read_target(table, column, spec)
    if known:
        target, labelled = known, relabel(labelled, target, known)
    validation = spec.validation
    if validation.group is not None:
        labelled = labelled._replace(groups=_groups(table[validation.group])[labelled.rows])
    end = table.num_rows if own_rows is None else own_rows

    def divider(part: Labelled) -> Divider:
        if part.groups is not None:
            return ByGroup(part.groups, spec.seed)
        if validation.time is not None:
            return ByTime(_times(table[validation.time])[part.rows])
        if target.classes:
            return ByClass(part.values.astype(np.int64), spec.seed)
        return AtRandom(len(part.rows), spec.seed)

    if validation.reserve:
        # The very rows that a `fraction` would hold out, on which a search relies.
        own = labelled.rows < end
        kept = ~own
        kept[own] = ~divider(labelled.where(own)).hold_out(validation.reserve)
        labelled = labelled.where(kept)
    if validation.folds:
        fold = divider(labelled).folds(validation.folds)
    else:
        held = divider(labelled).hold_out(f) if (f := validation.fraction) else labelled.rows >= end
        fold = held.astype(np.int8) + NO_FOLD
    # Rows of no weight leave after the draw, so that they do not change which others are held.
    if labelled.weights is not None:
        labelled, fold = labelled.where(counted := labelled.weights > 0), fold[counted]
    return _checked(target, labelled, fold, spec)


def _checked(target: Target, labelled: Labelled, fold: FoldNumbers, spec: JobSpec) -> Partition:
    count, in_order = spec.validation.folds or 1, spec.validation.time is not None
    never_held, *sizes = np.bincount(fold - NO_FOLD, minlength=count + 1).tolist()
    if not (never_held if in_order else len(fold) - max(sizes)):
        raise _too_few(spec, "Every training row has", "hold fewer out")
    if spec.validation.holds_out and not all(sizes):
        raise _too_few(spec, "All the held-out rows, or those of a fold, have", "hold others out")
    return Partition(target, labelled, fold, count if all(sizes) else 0, in_order)


def _too_few(spec: JobSpec, subject: str, remedy: str) -> InvalidInputError:
    if spec.sample_weight is None:
        return InvalidInputError(
            "invalid_target",
            f"The rows cannot be divided for validation: too few have a value of {spec.target!r}, "
            "or each value is a class of its own. If it holds amounts, upload it as a number.",
        )
    detail = f"{subject} a weight of 0. Give more rows a weight, or {remedy}."
    return InvalidInputError("invalid_weights", detail)


def _groups(cells: pa.ChunkedArray) -> IndexArray:
    """A row with no value is a group of its own."""
    distinct = pc.unique(cells).drop_null()
    groups: IndexArray = pc.index_in(cells, distinct).fill_null(-1).to_numpy().astype(np.int64)
    groups[groups < 0] = len(distinct) + np.arange(cells.null_count)
    return groups


def _times(cells: pa.ChunkedArray) -> np.typing.NDArray[np.float64]:
    """A row with no time counts as the earliest, and so is never held out."""
    times = as_floats(cells)
    return np.where(np.isnan(times), -np.inf, times)
