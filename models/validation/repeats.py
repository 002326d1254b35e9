"""Repeated rows: finding the copies that chance does not explain.

A model recalls a training row's copy rather than predicting it, so a copy among the held-out rows
flatters every metric. But a table of a few categories repeats its rows by nature, and there the
repeats are just what the model will meet.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.data.arrays import BoolArray, FloatArray, IndexArray
from models.data.batch import as_floats, take_rows
from models.data.target import LabelledRows

# Fewer copies than this share of the rows cannot move a metric by much.
MIN_SHARE = 0.01
# A row is rare if a table like this one would hold fewer than this many others like it by chance.
MAX_EXPECTED_TWINS = 0.1
MIN_EXCESS_OVER_CHANCE = 3
# Cohen's kappa of the target among rows with the same features. Copies always agree.
MIN_AGREEMENT = 0.5
# Every member of an ensemble needs several different rows to hold out.
MIN_DISTINCT_ROWS = 32
SCREENING_ROWS = 20_000
SCREENING_COLUMNS = 2

Hashes = NDArray[np.uint64]


def find_repeats(
    table: pa.Table, labelled: LabelledRows, features: Sequence[str]
) -> IndexArray | None:
    """A group number for each labelled row, shared by copies, or None if there are hardly any."""
    table = table.select(features)
    rows = len(labelled.rows)
    if rows < MIN_DISTINCT_ROWS or not _has_equal_rows(_screening_sample(table, labelled.rows)):
        return None

    row_hashes = np.zeros(rows, np.uint64)
    log_probability = np.zeros(rows)
    for values in take_rows(table, labelled.rows).columns:
        hashes = _hash_values(values)
        row_hashes = _combine(row_hashes, hashes)
        log_probability += np.log(_count_equal(hashes) / rows)
    labelled_hashes = _combine(row_hashes, _hash_numbers(labelled.y))
    target_counts = _count_equal(_hash_numbers(labelled.y))

    # How many twins a row would have if the columns were independent.
    expected_twins = (rows - 1) * np.exp(log_probability) * target_counts / rows
    is_rare = expected_twins < MAX_EXPECTED_TWINS
    twins = _count_equal(labelled_hashes) - 1
    is_copy = is_rare & (twins > 0)
    by_chance = expected_twins[is_rare].sum()
    if is_copy.sum() < max(MIN_SHARE * rows, MIN_EXCESS_OVER_CHANCE * by_chance):
        return None
    # Columns that depend on each other make rows look rarer than they are. But then rows with the
    # same features still differ in their targets, as copies never do.
    lookalikes = _count_equal(row_hashes) - 1
    if _agreement(twins, lookalikes, (target_counts - 1) / (rows - 1), is_rare) < MIN_AGREEMENT:
        return None

    keys = np.where(is_copy, labelled_hashes, np.arange(rows, dtype=np.uint64))
    groups = _factorize(keys)
    return groups if groups.max() + 1 >= MIN_DISTINCT_ROWS else None


def _agreement(
    twins: IndexArray, lookalikes: IndexArray, by_chance: FloatArray, is_rare: BoolArray
) -> float:
    """Cohen's kappa: how much more often than chance a rare row's lookalikes share its target."""
    compared = is_rare & (lookalikes > 0)
    observed = (twins[compared] / lookalikes[compared]).mean()
    expected = by_chance[compared].mean()
    return float((observed - expected) / max(1 - expected, 1e-9))


def _screening_sample(table: pa.Table, rows: IndexArray) -> pa.Table:
    """A sample drawn by the rows' values, so that copies are in it or out of it together."""
    one_in = len(rows) // SCREENING_ROWS
    if one_in > 1:
        hashes = np.zeros(table.num_rows, np.uint64)
        numbers_first = sorted(table.columns, key=lambda values: values.type != pa.float64())
        for values in numbers_first[:SCREENING_COLUMNS]:
            hashes = _combine(hashes, _hash_values(values))
        sampled = rows[(hashes <= np.iinfo(np.uint64).max // one_in)[rows]]
        # Columns with few values may give a sample of no rows at all.
        if len(sampled) >= SCREENING_ROWS // 10:
            rows = sampled
    return take_rows(table, rows)


def _has_equal_rows(table: pa.Table) -> bool:
    """Whether enough rows equal another. Most tables are cleared by their first few columns."""
    hashes = np.zeros(table.num_rows, np.uint64)
    for values in table.columns:
        hashes = _combine(hashes, _hash_values(values))
        if np.mean(_count_equal(hashes) > 1) < MIN_SHARE:
            return False
    return True


def _hash_values(values: pa.ChunkedArray) -> Hashes:
    if pa.types.is_floating(values.type) or pa.types.is_timestamp(values.type):
        return _hash_numbers(as_floats(values))
    codes = pc.index_in(values, pc.unique(values)).to_numpy()
    return _hash_numbers(codes.astype(np.float64))


def _hash_numbers(values: FloatArray) -> Hashes:
    return np.ascontiguousarray(values, np.float64).view(np.uint64)


def _combine(first: Hashes, second: Hashes) -> Hashes:
    """A well-mixed hash of both, by a round of SplitMix64."""
    mixed = first + second
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    return mixed


def _factorize(keys: Hashes) -> IndexArray:
    """Number the distinct keys from 0, in the order in which they first appear."""
    codes: IndexArray = pc.dictionary_encode(keys).indices.to_numpy().astype(np.int64)
    return codes


def _count_equal(keys: Hashes) -> IndexArray:
    """For each key, how many keys equal it, itself included."""
    codes = _factorize(keys)
    return np.bincount(codes)[codes]
