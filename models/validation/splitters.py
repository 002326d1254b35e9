"""Splitters: the ways to divide rows between training and validation.

Where scikit-learn has the same splitter, these choose the very rows that it does. They are written
out because importing it would add a second to every start, for a few lines each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.errors import InvalidInputError

FoldArray = NDArray[np.int8]

# The fold of a row that is never held out.
NO_FOLD = -1


class Splitter(Protocol):
    """A way to divide one set of rows."""

    def hold_out(self, fraction: float) -> BoolArray:
        """Whether each row is among the `fraction` that is held out."""

    def folds(self, count: int) -> FoldArray:
        """The fold that holds each row out, or `NO_FOLD`."""


@dataclass(frozen=True)
class RandomSplitter:
    """Rows at random, as in scikit-learn's `train_test_split` and shuffled `KFold`."""

    rows: int
    seed: int

    def hold_out(self, fraction: float) -> BoolArray:
        return _hold_out_first(_permutation(self.rows, self.seed), self.rows, fraction)

    def folds(self, count: int) -> FoldArray:
        fold = np.empty(self.rows, dtype=np.int8)
        for number, rows in enumerate(np.array_split(_permutation(self.rows, self.seed), count)):
            fold[rows] = number
        return fold


@dataclass(frozen=True)
class StratifiedSplitter:
    """Each class in proportion. The folds are those of a shuffled `StratifiedKFold`."""

    classes: IndexArray
    seed: int

    def hold_out(self, fraction: float) -> BoolArray:
        rows = len(self.classes)
        order = _interleave_classes(_permutation(rows, self.seed), self.classes)
        return _hold_out_first(order, rows, fraction)

    def folds(self, count: int) -> FoldArray:
        random = np.random.RandomState(self.seed)
        fold = np.empty(len(self.classes), dtype=np.int8)
        _, first_rows = np.unique(self.classes, return_index=True)
        assigned = 0
        for first_row in np.sort(first_rows):
            rows = np.flatnonzero(self.classes == self.classes[first_row])
            round_robin = (assigned + np.arange(len(rows))) % count
            fold[rows] = random.permutation(np.sort(round_robin))
            assigned += len(rows)
        return fold


@dataclass(frozen=True)
class GroupSplitter:
    """Whole groups at random, so that no group is on both sides."""

    groups: IndexArray
    seed: int

    def hold_out(self, fraction: float) -> BoolArray:
        groups, sizes = self._shuffled_groups(at_least=2)
        wanted = held_out_count(len(self.groups), fraction)
        last = np.abs(sizes.cumsum()[:-1] - wanted).argmin()
        return np.isin(self.groups, groups[: last + 1])

    def folds(self, count: int) -> FoldArray:
        groups, sizes = self._shuffled_groups(at_least=count)
        largest_first = groups[np.argsort(-sizes, kind="stable")]
        # Folds take turns in the order 0, 1, 2, 2, 1, 0, which keeps their sizes about even.
        position = np.arange(len(groups)) % (2 * count)
        fold_of_group = np.empty(groups.max() + 1, dtype=np.int8)
        fold_of_group[largest_first] = np.minimum(position, 2 * count - 1 - position)
        return fold_of_group[self.groups]

    def _shuffled_groups(self, at_least: int) -> tuple[IndexArray, IndexArray]:
        """The groups in a random order, and their sizes."""
        sizes = np.bincount(self.groups)
        groups = np.random.RandomState(self.seed).permutation(np.flatnonzero(sizes))
        if len(groups) < at_least:
            raise too_few("groups", len(groups), at_least)
        return groups, sizes[groups]


@dataclass(frozen=True)
class RepeatSplitter:
    """Another splitter, applied to one row of each set of copies. The others go where that goes."""

    groups: IndexArray
    splitter_of: Callable[[IndexArray], Splitter]
    """Makes the splitter of the rows at these positions."""

    def hold_out(self, fraction: float) -> BoolArray:
        _, firsts, group_of_row = np.unique(self.groups, return_index=True, return_inverse=True)
        return self.splitter_of(firsts).hold_out(fraction)[group_of_row]

    def folds(self, count: int) -> FoldArray:
        _, firsts, group_of_row = np.unique(self.groups, return_index=True, return_inverse=True)
        return self.splitter_of(firsts).folds(count)[group_of_row]


@dataclass(frozen=True)
class TimeSplitter:
    """The latest rows; as folds, those of `TimeSeriesSplit`. Equal times stay together."""

    times: FloatArray

    def hold_out(self, fraction: float) -> BoolArray:
        return self._periods(1, held_out_count(len(self.times), fraction)) > NO_FOLD

    def folds(self, count: int) -> FoldArray:
        return self._periods(count, len(self.times) // (count + 1))

    def _periods(self, count: int, size: int) -> FoldArray:
        """Number the last `count` periods of about `size` rows, leaving a time before them."""
        distinct, sizes = np.unique(self.times, return_counts=True)
        if len(distinct) <= count:
            raise too_few("different times", len(distinct), count + 1)
        period = np.arange(count)
        rows_before = len(self.times) - (count - period) * size
        starts = sizes.cumsum().searchsorted(rows_before, "right")
        # Many equal times must not leave a period empty, so each starts after the one before it.
        slack = (starts - period).clip(1, len(distinct) - count)
        starts = np.maximum.accumulate(slack) + period
        return (distinct[starts].searchsorted(self.times, "right") - 1).astype(np.int8)


def round_robin_folds(
    rows: int, count: int, seed: int, target: NDArray[np.floating] | None = None
) -> FoldArray:
    """Assign shuffled rows to the folds in turn, stratified by `target` if it is given."""
    order = _permutation(rows, seed)
    if target is not None:
        order = order[np.argsort(target[order], kind="stable")]
    fold = np.empty(rows, dtype=np.int8)
    fold[order] = np.arange(rows) % count
    return fold


def held_out_count(rows: int, fraction: float) -> int:
    """How many of `rows` rows a `fraction` holds out."""
    return math.ceil(rows * fraction)


def too_few(things: str, found: int, needed: int) -> InvalidInputError:
    """The error for a table that cannot be divided as asked."""
    return InvalidInputError(
        "too_few_to_split",
        f"This validation needs at least {needed:,} {things}, and the table has {found:,}.",
    )


def _permutation(rows: int, seed: int) -> IndexArray:
    return np.random.RandomState(seed).permutation(rows)


def _hold_out_first(order: IndexArray, rows: int, fraction: float) -> BoolArray:
    held_out = np.zeros(rows, dtype=np.bool_)
    held_out[order[: held_out_count(rows, fraction)]] = True
    return held_out


def _interleave_classes(order: IndexArray, classes: IndexArray) -> IndexArray:
    """Reorder the rows so that every prefix has the classes in proportion.

    The last row of each class is left out, so that training sees every class.
    """
    by_class = order[np.argsort(classes[order], kind="stable")]
    class_sizes = np.bincount(classes)
    class_starts = np.cumsum(class_sizes) - class_sizes
    size = class_sizes[classes[by_class]]
    rank = np.arange(len(order)) - class_starts[classes[by_class]]
    available = rank < size - 1
    quantile = (rank + 0.5) / size
    return by_class[available][np.argsort(quantile[available], kind="stable")]
