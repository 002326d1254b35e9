"""Dividing rows between training and validation."""

import math

import numpy as np
from numpy.typing import NDArray

Indexes = NDArray[np.int64]


def held_out_count(rows: int, fraction: float) -> int:
    return math.ceil(rows * fraction)


def hold_out(rows: int, fraction: float, seed: int, classes: Indexes | None) -> NDArray[np.bool_]:
    """Mark the validation rows: scikit-learn's `train_test_split`, or a stratified draw."""
    held = np.zeros(rows, dtype=np.bool_)
    count = held_out_count(rows, fraction)
    if count == 0:
        return held
    order = np.random.RandomState(seed).permutation(rows)
    if classes is not None:
        order = _spread_classes(order, classes)
    held[order[:count]] = True
    return held


def _spread_classes(order: Indexes, classes: Indexes) -> Indexes:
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
) -> NDArray[np.int8]:
    """Deal the shuffled rows out to folds, in the target's order if it is given."""
    order = np.random.RandomState(seed).permutation(rows)
    if target is not None:
        order = order[np.argsort(target[order], kind="stable")]
    fold = np.empty(rows, dtype=np.int8)
    fold[order] = np.arange(rows) % folds
    return fold
