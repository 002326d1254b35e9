"""Outliers: a few cells so far from the rest of their column that they must be mistakes.

A heavy tail holds none, since it thins out gradually. Nor is a far value a mistake if the target
stands out in its row too.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.data.batch import as_floats
from models.data.schema import Column
from models.errors import GradfitWarning
from models.features.ranges import tail_weight, value_text
from models.features.rounding import is_constant
from models.spec.job import JobSpec

SAMPLE_SIZE = 4096
# Outliers lie beyond a gap of this many widths of the other values' range, or more in a heavy tail.
MIN_GAP = 3
# Each end of a column has at most this share of outliers, or in a short column this many.
MAX_SHARE = 0.02
MAX_COUNT_IN_SHORT_COLUMN = 3
# Values that differ from the median must outnumber outliers, or the column is merely sparse.
MIN_VALUES_PER_OUTLIER = 8
# The target stands out if its mean is this many standard errors away, or its class this unlikely.
MIN_STANDARD_ERRORS = 4
MAX_CLASS_CHANCE = 1e-3
MAX_NAMED_CELLS = 3


class Outliers(NamedTuple):
    """The outliers of one column of a table."""

    column: Column
    rows: IndexArray
    values: FloatArray
    low: float
    """The least of the column's other values."""
    high: float
    """The greatest of them."""
    median_row: int
    """A row that holds their median."""


def sample_stride(rows: int) -> int:
    """The step between sampled rows. An even one would see half of a column that alternates."""
    return (rows // SAMPLE_SIZE) | 1


def has_far_values(ordered: FloatArray) -> bool:
    """Whether a sorted sample, which includes its column's extremes, may hold outliers."""
    return _ordinary_range(ordered) != (ordered[0], ordered[-1])


def find_outliers(table: pa.Table, columns: Iterable[Column], spec: JobSpec) -> list[Outliers]:
    """The outliers of those of a job's feature `columns` that have any.

    All of the table's rows are searched, so that every fold of a job agrees on them.
    """
    found = []
    for column in columns:
        if column.type in ("number", "datetime") and (far := _far_values(table, column)):
            is_outlier = np.zeros(len(far.rows), np.bool_)
            for side in (far.values < far.low, far.values > far.high):
                if side.any() and not _target_stands_out(table, far.rows[side], spec):
                    is_outlier |= side
            if is_outlier.any():
                found.append(_only(far, is_outlier))
    return found


def find_target_outliers(table: pa.Table, target: Column, spec: JobSpec) -> Outliers | None:
    """The far values of a regression's target, in rows where no feature is far out as well."""
    far = _far_values(table, target) if spec.task == "regression" else None
    if far is None:
        return None
    is_outlier = np.ones(len(far.rows), np.bool_)
    numbers = [name for name in spec.features or () if pa.types.is_floating(table[name].type)]
    for name in numbers:
        if far_feature := _far_values(table, Column(name=name, type="number"), min_gap=1):
            is_outlier &= ~np.isin(far.rows, far_feature.rows)
    return _only(far, is_outlier) if is_outlier.any() else None


def with_medians(table: pa.Table, found: Iterable[Outliers]) -> pa.Table:
    """The table with each outlier replaced by the median of its column."""
    for outliers in found:
        name = outliers.column.name
        is_outlier = np.zeros(table.num_rows, np.bool_)
        is_outlier[outliers.rows] = True
        cells = pc.if_else(is_outlier, table[name][outliers.median_row], table[name])
        table = table.set_column(table.column_names.index(name), name, cells)
    return table


def outlier_warnings(found: Sequence[Outliers], spec: JobSpec) -> list[GradfitWarning]:
    """A warning for each column, which names the rows and says what the fit made of them."""
    return [
        GradfitWarning(code="outliers", message=f"{_describe(each)} {_consequence(each, spec)}")
        for each in found
    ]


def _describe(outliers: Outliers) -> str:
    is_date = outliers.column.type == "datetime"
    named = zip(outliers.values[:MAX_NAMED_CELLS], outliers.rows, strict=False)
    cells = ", ".join(f"{value_text(value, is_date)} in row {row}" for value, row in named)
    if len(outliers.rows) > MAX_NAMED_CELLS:
        cells += f" and {len(outliers.rows) - MAX_NAMED_CELLS:,} more such values"
    return (
        f"Column {outliers.column.name!r} holds {cells} (counting from 0), far from its other "
        f"values, {value_text(outliers.low, is_date)} to {value_text(outliers.high, is_date)}."
    )


def _consequence(outliers: Outliers, spec: JobSpec) -> str:
    if spec.preprocessing.outliers != "ignore":
        return (
            "One such value can bend the whole fit. Correct it, or set preprocessing.outliers to "
            '"ignore".'
        )
    if outliers.column.name == spec.target:
        treatment = "Such rows were left out of the fit and the metrics."
    else:
        treatment = "Training and validation used the column's median instead."
    return f'{treatment} If the values are real, set preprocessing.outliers to "keep".'


def _only(far: Outliers, wanted: BoolArray) -> Outliers:
    return far._replace(rows=far.rows[wanted], values=far.values[wanted])


def _far_values(table: pa.Table, column: Column, min_gap: float = MIN_GAP) -> Outliers | None:
    """The cells of a column that lie beyond a wide gap, whatever the target does there."""
    values = as_floats(table[column.name])
    present = values[~np.isnan(values)] if table[column.name].null_count else values
    if len(present) <= MIN_VALUES_PER_OUTLIER:
        return None
    # A gap in the column is a gap in any sample, so few long columns need sorting.
    if len(present) > SAMPLE_SIZE:
        sample = np.sort(present[:: sample_stride(len(present))])
        sample[[0, -1]] = present.min(), present.max()
        if _ordinary_range(sample, min_gap) == (sample[0], sample[-1]):
            return None
    ordered = np.sort(present)
    low, high = _ordinary_range(ordered, min_gap)
    rows = np.flatnonzero((values < low) | (values > high))
    if not len(rows):
        return None
    median_row = int((values == ordered[len(ordered) // 2]).argmax())
    return Outliers(column, rows, values[rows], low, high, median_row)


def _ordinary_range(ordered: FloatArray, min_gap: float = MIN_GAP) -> tuple[float, float]:
    """The extremes of sorted values, without those beyond a wide gap at either end."""
    max_count = max(int(MAX_SHARE * len(ordered)), MAX_COUNT_IN_SHORT_COLUMN)
    max_count = min(max_count, len(ordered) // (MIN_VALUES_PER_OUTLIER + 1))
    if not max_count:
        return ordered[0], ordered[-1]
    # The first estimate starts from safely inside the lower end, whose outliers are not known yet.
    rough_high = _upper_end(ordered, ordered[max_count], max_count, min_gap)
    low = -_upper_end(-ordered[::-1], -rough_high, max_count, min_gap)
    high = (
        ordered[-1] if rough_high == ordered[-1] else _upper_end(ordered, low, max_count, min_gap)
    )
    return low, high


def _upper_end(ordered: FloatArray, low: float, max_count: int, min_gap: float) -> float:
    """The last value before a wide gap among the largest `max_count`, or else the largest."""
    top = ordered[-max_count - 1 :]
    ends, gaps = top[:-1], np.diff(top)
    is_wide = gaps > min_gap * (ends - low)
    if not is_wide.any():
        return float(ordered[-1])
    is_wide &= gaps > min_gap * (ends - low) * tail_weight(ordered, ends)
    for index in np.flatnonzero(is_wide).tolist():
        count = max_count - index
        others = ordered[:-count]
        varied = np.count_nonzero(others != others[len(others) // 2])
        is_sparse = varied < min(MIN_VALUES_PER_OUTLIER * count, len(others) / 3)
        if not is_sparse and not is_constant(others):
            return float(others[-1])
    return float(ordered[-1])


def _target_stands_out(table: pa.Table, rows: IndexArray, spec: JobSpec) -> bool:
    """Whether the target in these rows differs from that in the others by more than chance."""
    target = table[spec.target]
    is_labelled = target.is_valid().to_numpy()
    rows = rows[is_labelled[rows]]
    is_other = is_labelled.copy()
    is_other[rows] = False
    if not len(rows) or not is_other.any():
        return False
    if spec.task == "regression":
        y = as_floats(target)
        standard_error = y[is_other].std() / np.sqrt(len(rows))
        return bool(abs(y[rows].mean() - y[is_other].mean()) > MIN_STANDARD_ERRORS * standard_error)
    classes = pc.index_in(target, pc.unique(target)).to_numpy()
    counts = np.bincount(classes[rows])
    commonest = counts.argmax()
    share = np.mean(classes[is_labelled] == commonest)
    return bool(bdtrc(counts[commonest] - 1, len(rows), share) < MAX_CLASS_CHANCE)
