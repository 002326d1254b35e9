"""Dividing rows between training and validation."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.errors import InvalidInputError

IndexArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
FoldNumbers = NDArray[np.int8]

NO_FOLD = -1


class Divider(Protocol):
    def hold_out(self, fraction: float) -> BoolArray: ...

    def folds(self, count: int) -> FoldNumbers:
        """The fold that holds each row out, or `NO_FOLD`."""


def held_out_count(rows: int, fraction: float) -> int:
    return math.ceil(rows * fraction)


@dataclass(frozen=True)
class AtRandom:
    """The rows of scikit-learn's `train_test_split` and shuffled `KFold`."""

    rows: int
    seed: int

    def hold_out(self, fraction: float) -> BoolArray:
        return _first_of(shuffled(self.rows, self.seed), self.rows, fraction)

    def folds(self, count: int) -> FoldNumbers:
        fold = np.empty(self.rows, dtype=np.int8)
        for number, rows in enumerate(np.array_split(shuffled(self.rows, self.seed), count)):
            fold[rows] = number
        return fold


@dataclass(frozen=True)
class ByClass:
    """Each class in proportion. The folds are those of a shuffled `StratifiedKFold`."""

    classes: IndexArray
    seed: int

    def hold_out(self, fraction: float) -> BoolArray:
        rows = len(self.classes)
        return _first_of(_spread_classes(shuffled(rows, self.seed), self.classes), rows, fraction)

    def folds(self, count: int) -> FoldNumbers:
        random, dealt = np.random.RandomState(self.seed), 0
        fold = np.empty(len(self.classes), dtype=np.int8)
        for first in np.sort(np.unique(self.classes, return_index=True)[1]):
            rows = np.flatnonzero(self.classes == self.classes[first])
            fold[rows] = random.permutation(np.sort((dealt + np.arange(len(rows))) % count))
            dealt += len(rows)
        return fold


@dataclass(frozen=True)
class ByGroup:
    groups: IndexArray
    seed: int

    def hold_out(self, fraction: float) -> BoolArray:
        order, sizes = self._shuffled_groups(at_least=2)
        wanted = held_out_count(len(self.groups), fraction)
        nearest = np.abs(sizes.cumsum()[:-1] - wanted).argmin()
        return np.isin(self.groups, order[: nearest + 1])

    def folds(self, count: int) -> FoldNumbers:
        """Groups are dealt out by size, to and fro, which keeps the folds about even."""
        order, sizes = self._shuffled_groups(at_least=count)
        turn = np.arange(len(order)) % (2 * count)
        fold = np.empty(order.max() + 1, dtype=np.int8)
        fold[order[np.argsort(-sizes, kind="stable")]] = np.minimum(turn, 2 * count - 1 - turn)
        return fold[self.groups]

    def _shuffled_groups(self, at_least: int) -> tuple[IndexArray, IndexArray]:
        sizes = np.bincount(self.groups)
        order = np.random.RandomState(self.seed).permutation(np.flatnonzero(sizes))
        if len(order) < at_least:
            raise too_few("groups", len(order), at_least)
        return order, sizes[order]


@dataclass(frozen=True)
class ByTime:
    """The latest rows; as folds, those of `TimeSeriesSplit`. Equal times stay together."""

    times: NDArray[np.float64]

    def hold_out(self, fraction: float) -> BoolArray:
        return self._periods(1, held_out_count(len(self.times), fraction)) > NO_FOLD

    def folds(self, count: int) -> FoldNumbers:
        return self._periods(count, len(self.times) // (count + 1))

    def _periods(self, count: int, size: int) -> FoldNumbers:
        """`count` periods of about `size` rows at the end, and at least one time before them."""
        distinct, sizes = np.unique(self.times, return_counts=True)
        if len(distinct) <= count:
            raise too_few("different times", len(distinct), count + 1)
        steps = np.arange(count)
        starts = sizes.cumsum().searchsorted(len(self.times) - (count - steps) * size, "right")
        # Many equal times must not leave a period empty.
        starts = np.maximum.accumulate((starts - steps).clip(1, len(distinct) - count)) + steps
        return (distinct[starts].searchsorted(self.times, "right") - 1).astype(np.int8)


def too_few(things: str, found: int, needed: int) -> InvalidInputError:
    return InvalidInputError(
        "too_few_to_split",
        f"This validation needs at least {needed:,} {things}, and the table has {found:,}.",
    )


def shuffled(rows: int, seed: int) -> IndexArray:
    return np.random.RandomState(seed).permutation(rows)


def _first_of(order: IndexArray, rows: int, fraction: float) -> BoolArray:
    held = np.zeros(rows, dtype=np.bool_)
    held[order[: held_out_count(rows, fraction)]] = True
    return held


def _spread_classes(order: IndexArray, classes: IndexArray) -> IndexArray:
    """Reorder so that every prefix has the classes in proportion, less one row of each."""
    grouped = order[np.argsort(classes[order], kind="stable")]
    sizes = np.bincount(classes)
    size = sizes[classes[grouped]]
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[classes[grouped]]
    # A class's last row is never on offer, so every class is seen in training.
    spare = rank < size - 1
    return grouped[spare][np.argsort(((rank + 0.5) / size)[spare], kind="stable")]


def assign_folds(
    rows: int, folds: int, seed: int, target: NDArray[np.floating] | None
) -> FoldNumbers:
    """Deal the shuffled rows out to folds, in the target's order if it is given."""
    order = shuffled(rows, seed)
    if target is not None:
        order = order[np.argsort(target[order], kind="stable")]
    fold = np.empty(rows, dtype=np.int8)
    fold[order] = np.arange(rows) % folds
    return fold
