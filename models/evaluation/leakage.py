"""Target leakage: finding features that give the target away, on a sample of the training rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.data.batch import batch_from_rows
from models.data.target import LabelledRows
from models.errors import GradfitWarning, quote_names
from models.features.preprocessor import Preprocessor

SAMPLE_ROWS = 2000
MIN_ROWS = 30
# A sum of up to this many columns is a leak if it leaves less than this share of the variance.
MAX_TERMS = 4
MAX_UNEXPLAINED = 1e-5
# A copy of the target may be wrong in this share of the rows. It must also get right most of those
# that the commonest value gets wrong, of which there must be enough to tell.
MAX_MISMATCH_SHARE = 0.01
MAX_SHARE_OF_GUESSING_ERRORS = 0.25
MIN_GUESSING_ERRORS = 10


def find_leakage(
    table: pa.Table, labelled: LabelledRows, preprocessor: Preprocessor, is_classification: bool
) -> list[GradfitWarning]:
    """A warning if the target follows from one column or the sum of a few, in nearly every row."""
    stride = max(1, len(labelled.rows) // SAMPLE_ROWS)
    order = labelled.rows[::stride].argsort()
    rows = labelled.rows[::stride][order]
    y = labelled.y[::stride][order]
    if len(rows) < MIN_ROWS or y.min() == y.max():
        return []
    batch = batch_from_rows(table, preprocessor.inputs, rows)
    numbers, codes, *_ = preprocessor.transform(batch)

    number_columns = [column.name for column in preprocessor.inputs if column.type == "number"]
    by_number = [
        (name, _sort_by(values, y))
        for name, values in zip(number_columns, batch.numbers.T, strict=True)
    ]
    by_level = [
        (vocabulary.column, _sort_by(values, y))
        for vocabulary, values in zip(preprocessor.vocabularies, codes.T, strict=True)
    ]
    leaks = [name for name, target in by_number if _is_monotonic(target, is_classification)]
    leaks += [name for name, target in by_number + by_level if _is_a_lookup(target)]
    if not leaks and not is_classification:
        features = [f.column for f in preprocessor.numeric_features if not f.is_indicator]
        leaks = [features[index] for index in _summands(numbers[:, : len(features)], y)]
    manner = "exactly" if leaks else "in nearly every row"
    if not leaks:
        leaks = [name for name, target in by_number + by_level if _is_nearly_a_lookup(target)]
    if not leaks and not is_classification:
        leaks = [number_columns[index] for index in _near_copies(batch.numbers, y)]
    leaks = list(dict.fromkeys(leaks))

    # A table that is nothing but a formula is an exercise, unless the formula is a plain copy.
    uses_every_column = len(leaks) == len(preprocessor.inputs)
    is_plain_copy = np.isclose(batch.numbers.sum(axis=1), y).mean() >= 1 - MAX_MISMATCH_SHARE
    if not leaks or (uses_every_column and not is_plain_copy):
        return []
    message = (
        f"The target follows {manner} from {quote_names(leaks)}. If that is not known at "
        'prediction time, the metrics flatter the model: list it in "exclude".'
    )
    return [GradfitWarning(code="leakage", message=message)]


class _SortedTarget(NamedTuple):
    """The target of the rows, once they are sorted by a feature."""

    y: FloatArray
    is_tied: BoolArray
    """Whether the feature is the same in a row and the next."""
    changes: FloatArray
    """How the target changes from a row to the next."""


def _sort_by(feature: FloatArray | IndexArray, y: FloatArray) -> _SortedTarget:
    present = np.count_nonzero(~np.isnan(feature))
    order = np.argsort(feature)[:present]  # NaN sorts last
    return _SortedTarget(y[order], np.diff(feature[order]) == 0, np.diff(y[order]))


def _is_a_lookup(target: _SortedTarget) -> bool:
    """Whether the feature's values mostly repeat, and each always has the same target."""
    y, is_tied, changes = target
    if np.count_nonzero(is_tied) < max(MIN_ROWS / 2, 0.9 * len(y)):
        return False
    return bool(changes.any() and not changes[is_tied].any())


def _is_nearly_a_lookup(target: _SortedTarget) -> bool:
    """Whether the feature's values mostly repeat, and each nearly always has the same target."""
    y, is_tied, changes = target
    if np.count_nonzero(is_tied) < max(MIN_ROWS / 2, 0.9 * len(y)):
        return False
    # A row that disagrees with its value's other rows causes two changes at most.
    if np.count_nonzero(changes[is_tied]) > 2 * MAX_MISMATCH_SHARE * len(y):
        return False
    value = np.concatenate([[0], np.cumsum(~is_tied)])
    _, label = np.unique(y, return_inverse=True)
    counts = np.zeros((value[-1] + 1, label.max() + 1), np.int64)
    np.add.at(counts, (value, label), 1)
    counts = counts[counts.sum(axis=1) > 1]  # a value with one row cannot disagree with itself
    rows = counts.sum()
    mismatches = rows - counts.max(axis=1).sum()
    return bool(_are_few(mismatches, rows, guessing_errors=rows - counts.sum(axis=0).max()))


@np.errstate(all="ignore")
def _near_copies(numbers: FloatArray, y: FloatArray) -> list[int]:
    """The columns that equal the target in nearly every row, in its own units or in others."""
    values, first_rows, counts = np.unique(y, return_index=True, return_counts=True)
    # Two rows fix a line. Either may be a mismatch, so a few pairs are tried.
    anchors = first_rows[np.linspace(0, len(values) - 1, 8)[1:-1].astype(np.int64)]
    tolerance = 1e-6 * (y[anchors[-1]] - y[anchors[0]])
    is_unusual = y != values[counts.argmax()]
    is_copy = np.zeros(numbers.shape[1], np.bool_)
    for first, second in zip(anchors[:3], anchors[3:], strict=True):
        slope = (y[second] - y[first]) / (numbers[second] - numbers[first])
        on_line = y[first] + slope * (numbers - numbers[first])
        is_present = ~np.isnan(on_line)
        is_mismatch = np.abs(on_line - y[:, None]) > tolerance
        guessing_errors = is_present[is_unusual].sum(axis=0)
        is_copy |= _are_few(is_mismatch.sum(axis=0), is_present.sum(axis=0), guessing_errors)
    copies: list[int] = np.flatnonzero(is_copy).tolist()
    return copies


def _are_few(mismatches: IndexArray, rows: IndexArray, guessing_errors: IndexArray) -> BoolArray:
    """Whether so few rows disagree that a feature is a copy, however seldom the target varies."""
    limit = np.minimum(MAX_MISMATCH_SHARE * rows, MAX_SHARE_OF_GUESSING_ERRORS * guessing_errors)
    are_few: BoolArray = (mismatches <= limit) & (guessing_errors >= MIN_GUESSING_ERRORS)
    return are_few


def _is_monotonic(target: _SortedTarget, is_classification: bool) -> bool:
    """Whether sorting by the feature also sorts the target, or lines its classes up."""
    y, is_tied, changes = target
    change_count = np.count_nonzero(changes)
    if len(y) < MIN_ROWS or not change_count or changes[is_tied].any():
        return False
    if is_classification:
        return bool(change_count < len(y) / 10 and change_count == len(np.unique(y)) - 1)
    return np.count_nonzero(changes > 0) in (0, change_count)


def _summands(numbers: FloatArray, y: FloatArray) -> list[int]:
    """The few columns whose weighted sum is the target, if any, by forward selection."""
    columns = _unit_columns(numbers)
    target = _unit_columns(y[:, None])[:, 0]
    residual, remaining = target, columns.copy()
    chosen: list[int] = []
    for _ in range(min(2 * MAX_TERMS, columns.shape[1])):
        squared_norms = np.maximum(np.einsum("ij,ij->j", remaining, remaining), 1e-12)
        best = int(((residual @ remaining) ** 2 / squared_norms).argmax())
        chosen.append(best)
        # Gram-Schmidt: take the chosen direction out of the target and the other columns.
        direction = remaining[:, best] / np.sqrt(squared_norms[best])
        residual = residual - direction * (direction @ residual)
        remaining -= np.outer(direction, direction @ remaining)
        if residual @ residual < MAX_UNEXPLAINED:
            weights = np.linalg.lstsq(columns[:, chosen], target)[0]
            needed = [index for index, w in zip(chosen, weights, strict=True) if abs(w) > 1e-3]
            return sorted(needed) if len(needed) <= MAX_TERMS else []
    return []


def _unit_columns(values: FloatArray) -> FloatArray:
    """Centre each column and give it a norm of 1, in two steps so that no square overflows."""
    centred: FloatArray = values - values.mean(axis=0)
    centred /= np.maximum(np.abs(centred).max(axis=0), np.finfo(np.float64).tiny)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1)
    return centred
