"""Finding features that give the target away, on a sample of the training rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.cells import FloatArray, cells_of_rows
from models.encoder import Encoder
from models.errors import GradfitWarning, quote_names
from models.splits import BoolArray, IndexArray
from models.target import Labelled

SAMPLE_ROWS = 2000
FEWEST_ROWS = 30
MOST_TERMS = 4
UNEXPLAINED = 1e-5


def find_leakage(
    table: pa.Table, labelled: Labelled, encoder: Encoder, classify: bool
) -> list[GradfitWarning]:
    every = max(1, len(labelled.rows) // SAMPLE_ROWS)
    order = labelled.rows[::every].argsort()
    rows, target = labelled.rows[::every][order], labelled.values[::every][order]
    if len(rows) < FEWEST_ROWS or target.min() == target.max():
        return []
    cells = cells_of_rows(table, encoder.inputs, rows)
    numbers, codes, _ = encoder.encode(cells)
    names = [feature.column for feature in encoder.numbers]
    by_number = [
        (n, _sorted_by(own, target)) for n, own in zip(names, cells.numbers.T, strict=False)
    ]
    by_level = [
        (f.column, _sorted_by(own, target))
        for f, own in zip(encoder.categories, codes.T, strict=True)
    ]
    suspects = [name for name, steps in by_number if _orders(steps, classify)]
    suspects += [name for name, steps in by_number + by_level if _determines(steps)]
    if not suspects and not classify:
        suspects = [names[index] for index in _terms(numbers[:, : len(names)], target)]
    suspects = list(dict.fromkeys(suspects))
    # A table that is nothing but a formula is an exercise, unless the formula is a plain copy.
    if len(suspects) == len(encoder.inputs) and not np.allclose(cells.numbers.sum(axis=1), target):
        return []
    message = (
        f"The target follows exactly from {quote_names(suspects)}. If that is not known at "
        'prediction time, the metrics flatter the model: list it in "exclude".'
    )
    return [GradfitWarning(code="leakage", message=message)] if suspects else []


class _Steps(NamedTuple):
    """From each row to the next, once they are sorted by a feature."""

    target: FloatArray
    tied: BoolArray
    changes: FloatArray


def _sorted_by(values: FloatArray | IndexArray, target: FloatArray) -> _Steps:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, target = values[order], target[order]
    return _Steps(target, values[1:] == values[:-1], target[1:] - target[:-1])


def _determines(steps: _Steps) -> bool:
    """Whether equal values, which are common, always have the same target."""
    target, tied, changes = steps
    if np.count_nonzero(tied) < max(FEWEST_ROWS / 2, 0.9 * len(target)):
        return False
    return bool(changes.any() and not changes[tied].any())


def _orders(steps: _Steps, classify: bool) -> bool:
    """Whether sorting by the values also sorts the target, or lines its classes up."""
    target, tied, changes = steps
    moves = np.count_nonzero(changes)
    if classify:
        in_order = moves < len(target) / 10 and moves == len(np.unique(target)) - 1
    else:
        in_order = np.count_nonzero(changes > 0) in (0, moves)
    return bool(in_order and moves and len(target) >= FEWEST_ROWS and not changes[tied].any())


def _terms(numbers: FloatArray, target: FloatArray) -> list[int]:
    """A few columns that add up to the target, by greedy least squares, or none."""
    columns, residual = _unit_columns(numbers), _unit_columns(target[:, None])[:, 0]
    chosen: list[int] = []
    remaining = columns.copy()
    for _ in range(min(2 * MOST_TERMS, columns.shape[1])):
        sizes = np.einsum("ij,ij->j", remaining, remaining)
        gains = (residual @ remaining) ** 2 / np.maximum(sizes, 1e-12)
        chosen.append(int(gains.argmax()))
        direction = remaining[:, chosen[-1]] / np.sqrt(max(sizes[chosen[-1]], 1e-12))
        residual = residual - direction * (direction @ residual)
        remaining -= np.outer(direction, direction @ remaining)
        if residual @ residual < UNEXPLAINED:
            unit_target = _unit_columns(target[:, None])[:, 0]
            weights = np.linalg.lstsq(columns[:, chosen], unit_target)[0]
            needed = [index for index, w in zip(chosen, weights, strict=True) if abs(w) > 1e-3]
            return sorted(needed) if len(needed) <= MOST_TERMS else []
    return []


def _unit_columns(values: FloatArray) -> FloatArray:
    centred: FloatArray = values - values.mean(axis=0)
    centred /= np.maximum(np.abs(centred).max(axis=0), np.finfo(np.float64).tiny)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1)
    return centred
