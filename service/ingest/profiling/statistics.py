"""Computes a column's profile, a block at a time, so that the column need not fit in memory."""

import math
import re
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.data.arrays import FloatArray
from models.data.names import names_a_code
from models.data.schema import Column, ColumnProfile, Histogram, ValueCount
from models.errors import GradfitWarning
from service.ingest.profiling.blocks import (
    BLOCK_BYTES,
    float_blocks,
    gathered_chunks,
    sample_and_range,
)
from service.ingest.profiling.checks import (
    MIN_IDENTIFIER_ROWS,
    check_missing_marker,
    check_serial_dates,
    check_similar_levels,
    check_totals,
    is_identifier,
)
from service.ingest.profiling.markers import words_for_no_class
from service.ingest.values.cells import excerpt

ProfileFields = dict[str, Any]

_MAX_DISTINCT_NUMBERS = 1_000
_MAX_DISTINCT_LEVELS = 100_000
_MAX_LEVELS_COMPARED = 1_000
_MIN_DISTINCT_TEXTS = 30
_MIN_DISTINCT_SHARE_OF_TEXT = 0.6
# A column of codes in which hardly any repeats names the rows, and has nothing to learn from.
_MIN_DISTINCT_SHARE_OF_KEYS = 0.95
_ROWS_SEARCHED_FOR_REPEATS = 200_000
_MAX_CODE_LENGTH = 40
_LEVELS_INSPECTED = 50
_BINS = 20
_INNER_EDGES = np.arange(1, _BINS) / _BINS
_TOP_VALUES = 10
_WORD_WITH_DIGIT = re.compile(r"[^\s0-9]*[0-9]\S*")


class _Frequencies(NamedTuple):
    """Distinct values with their counts. They are not `complete` if there were too many."""

    values: pa.Array
    counts: NDArray[np.int64]
    complete: bool


def profile_column(
    column: Column, values: pa.ChunkedArray, *, forced: bool, warnings: list[GradfitWarning]
) -> ColumnProfile:
    """Describe a typed column. Unless its type is `forced`, a category may turn out to be text."""
    fields: ProfileFields = {**dict(column), "missing": values.null_count, "distinct": 0}
    if values.null_count < len(values):
        if column.type == "number":
            fields |= _describe_numbers(column.name, values)
        elif column.type == "datetime":
            fields |= _describe_dates(values)
        else:
            fields |= _describe_levels(column, values, forced)
    check_results = fields.get("warnings", ())
    fields["warnings"] = [*warnings, *filter(None, check_results)]
    as_target = fields.pop("as_target", None)
    profile = ColumnProfile(**fields)
    if as_target is None:
        return profile
    return profile.model_copy(update={"as_target": profile.model_copy(update=as_target)})


def _describe_numbers(name: str, values: pa.ChunkedArray) -> ProfileFields:
    count = len(values) - values.null_count
    sample, low, high = sample_and_range(values)
    is_sampled = len(sample) < count
    is_whole = _is_whole(sample)
    if is_whole and is_sampled:
        is_whole = all(map(_is_whole, float_blocks(values)))

    # Scaling by a power of two is exact, and keeps the squares of 1e300 or 1e-300 in range.
    _, exponent = math.frexp(max(-low, high))
    scale = 2.0 ** min(max(exponent, -1000), 1000)
    if is_whole and high - low < _BINS:
        edges = _usable_edges(np.arange(high - low + 2) + (low - 0.5))  # a bin for each value
    else:
        edges = _even_edges(low, high, scale)

    # Sums are taken around the sample's mean, so that the variance loses no digits.
    scaled_sample = sample / scale
    centre = float(scaled_sample.sum()) / len(sample)
    centred_edges = edges / scale - centre
    total = squares = 0.0
    bin_counts = np.zeros(len(edges) - 1, np.intp)
    blocks = float_blocks(values) if is_sampled else [sample]
    for block in blocks:
        deviations = block * (1 / scale)
        deviations -= centre
        total += float(deviations.sum())
        squares += float(deviations @ deviations)
        bin_counts += _count_in_bins(deviations, centred_edges)
    mean = (centre + total / count) * scale
    variance = max(squares - total**2 / count, 0) / max(count - 1, 1)
    std = 0.0 if low == high else math.sqrt(variance) * scale

    ranks = np.array([0.25, 0.5, 0.75]) * (len(sample) - 1)
    quartiles = np.interp(ranks, np.arange(len(sample)), scaled_sample) * scale
    run_starts = np.flatnonzero(np.concatenate([[True], sample[1:] != sample[:-1]]))
    may_be_key = is_whole and len(run_starts) == len(sample) and not values.null_count
    is_counter = high - low == count - 1
    if is_whole and names_a_code(name):
        names_rows = _hardly_repeats(values, possible_values=high - low + 1)
    else:
        names_rows = may_be_key and is_identifier(name, count, counter=is_counter)
    return {
        **_number_frequencies(values, sample, run_starts),
        "min": low,
        "max": high,
        "mean": min(max(mean, low), high),  # Rounding can put it just outside.
        "std": std if math.isfinite(std) else None,
        "quartiles": quartiles.tolist(),
        "histogram": Histogram(edges=edges.tolist(), counts=bin_counts.tolist()),
        "whole": is_whole,
        "identifier": names_rows,
        "warnings": [
            check_missing_marker(name, sample, sample[run_starts], values),
            check_serial_dates(name, low, high),
        ],
    }


def _hardly_repeats(codes: pa.ChunkedArray, possible_values: float) -> bool:
    """Whether nearly all codes differ. An even sample would miss repeats in neighbouring rows."""
    count = len(codes) - codes.null_count
    if count < MIN_IDENTIFIER_ROWS or possible_values < _MIN_DISTINCT_SHARE_OF_KEYS * count:
        return False
    first = np.sort(codes[:_ROWS_SEARCHED_FOR_REPEATS].drop_null().to_numpy())
    distinct = 1 + np.count_nonzero(np.diff(first))
    return bool(distinct > _MIN_DISTINCT_SHARE_OF_KEYS * len(first))


def _describe_dates(values: pa.ChunkedArray) -> ProfileFields:
    bounds = pc.min_max(values).as_py()
    low, high = bounds["min"], bounds["max"]
    ticks = values.cast(pa.int64())
    _, first_tick, last_tick = sample_and_range(ticks)
    tick_edges = _even_edges(first_tick, last_tick, scale=1)
    counts = np.sum([_count_in_bins(block, tick_edges) for block in float_blocks(ticks)], axis=0)
    bin_width = (high - low) / len(counts)
    edges = [(low + bin_width * step).isoformat() for step in range(len(counts))]
    return {
        **_frequency_fields(_count_values(values, _MAX_DISTINCT_NUMBERS)),
        "min": low.isoformat(),
        "max": high.isoformat(),
        "histogram": Histogram(edges=[*edges, high.isoformat()], counts=counts.tolist()),
    }


def _describe_levels(column: Column, values: pa.ChunkedArray, forced: bool) -> ProfileFields:
    frequencies = _count_values(values, _MAX_DISTINCT_LEVELS)
    fields = _frequency_fields(frequencies)
    if column.type == "boolean":
        return fields

    levels = frequencies.values
    distinct_share = len(levels) / frequencies.counts.sum()
    is_varied = len(levels) >= _MIN_DISTINCT_TEXTS and distinct_share > _MIN_DISTINCT_SHARE_OF_TEXT
    first_levels = levels[:_LEVELS_INSPECTED].to_pylist()
    are_short = all(len(level) <= _MAX_CODE_LENGTH for level in first_levels)
    has_code_name = are_short and names_a_code(column.name)
    are_repeating_codes = has_code_name and distinct_share <= _MIN_DISTINCT_SHARE_OF_KEYS
    is_text = is_varied and not forced and not are_repeating_codes
    fields["type"] = "text" if is_text else column.type
    if distinct_share == 1 and not values.null_count:
        are_codes = has_code_name or all(map(_WORD_WITH_DIGIT.fullmatch, first_levels))
        fields["identifier"] = is_identifier(column.name, len(values), codes=are_codes)
    fields["warnings"] = []
    if frequencies.complete:
        fields["warnings"].append(check_totals(column.name, levels))
    if fields["type"] == "category" and len(levels) <= _MAX_LEVELS_COMPARED:
        fields["warnings"].append(check_similar_levels(column.name, levels.to_pylist()))
        fields["as_target"] = _describe_classes(column, frequencies, len(values))
    return fields


def _describe_classes(column: Column, frequencies: _Frequencies, rows: int) -> ProfileFields | None:
    """What changes in the profile of a target that has a level such as `NA`, if it has one."""
    markers = words_for_no_class(frequencies.values.to_pylist())
    if not markers:
        return None
    is_class = pc.invert(pc.is_in(frequencies.values, pa.array(markers)))
    counts = frequencies.counts[np.asarray(is_class)]
    classes = _Frequencies(frequencies.values.filter(is_class), counts, frequencies.complete)
    missing = (*column.notation.missing, *markers)
    return {
        **_frequency_fields(classes),
        "missing": rows - int(counts.sum()),
        "notation": column.notation.model_copy(update={"missing": missing}),
    }


def _is_whole(values: FloatArray) -> bool:
    return bool((values == np.rint(values)).all())


def _even_edges(low: float, high: float, scale: float) -> FloatArray:
    """The edges of equally wide bins. Dividing by `scale` keeps `high - low` finite."""
    inner = (low / scale + (high / scale - low / scale) * _INNER_EDGES) * scale
    return _usable_edges(np.array([low, *inner.tolist(), high]))


def _usable_edges(edges: FloatArray) -> FloatArray:
    """The edges, or those of a single bin if the values differ too little to tell bins apart."""
    are_increasing = (edges[1:] > edges[:-1]).all()
    return edges if are_increasing else edges[[0, -1]]


def _count_in_bins(values: FloatArray, edges: FloatArray) -> NDArray[np.intp]:
    """`np.histogram`, for values within even edges, at a fraction of its cost."""
    bins = len(edges) - 1
    span = float(edges[-1] - edges[0])
    # The small excess puts a value on an edge into the bin above, however the product is rounded.
    bins_per_unit = bins / span * (1 + 1e-12) if span else 0
    positions = values - edges[0]
    positions *= bins_per_unit
    counts = np.bincount(positions.astype(np.intp), minlength=bins + 1)
    counts[bins - 1] += counts[bins]  # The last edge belongs to the last bin.
    return counts[:bins]


def _number_frequencies(
    values: pa.ChunkedArray, sample: FloatArray, run_starts: NDArray[np.intp]
) -> ProfileFields:
    """`run_starts` are the positions in the sorted sample where a new value starts."""
    if len(run_starts) > _MAX_DISTINCT_NUMBERS:
        return {"distinct": None}
    if len(sample) < len(values) - values.null_count:
        return _frequency_fields(_count_values(values, _MAX_DISTINCT_NUMBERS))
    distinct = sample[run_starts] + 0.0  # Adding zero turns -0.0 into 0.0.
    counts = np.diff(run_starts, append=len(sample))
    return _frequency_fields(_Frequencies(distinct, counts, complete=True))


def _count_values(values: pa.ChunkedArray, max_distinct: int) -> _Frequencies:
    """Count each distinct value, and give up once there are too many."""
    distinct = pa.array([], values.type)
    counts = np.zeros(0, np.int64)
    for block in gathered_chunks(values):
        if len(distinct) > max_distinct or distinct.nbytes > 4 * BLOCK_BYTES:
            return _Frequencies(distinct, counts, complete=False)
        if block.null_count:
            block = block.drop_null()
        if block.type == pa.float64():
            block = pc.add(block, 0.0)  # Adding zero turns -0.0 into 0.0.
        block_values, block_counts = pc.value_counts(block).flatten()
        if len(distinct):
            merged = pa.concat_arrays([distinct, block_values]).dictionary_encode()
            summed = np.bincount(merged.indices, np.concatenate([counts, block_counts]))
            distinct = merged.dictionary
            counts = summed.astype(np.int64)
        else:
            distinct = block_values
            counts = block_counts.to_numpy()
    return _Frequencies(distinct, counts, complete=len(distinct) <= max_distinct)


def _frequency_fields(frequencies: _Frequencies) -> ProfileFields:
    if not frequencies.complete:
        return {"distinct": None}
    top = np.argsort(-frequencies.counts, kind="stable")[:_TOP_VALUES]
    top_values = frequencies.values.take(top).tolist()
    top_counts = frequencies.counts[top].tolist()
    return {
        "distinct": len(frequencies.values),
        "top": [
            ValueCount(value=_for_display(value), count=count)
            for value, count in zip(top_values, top_counts, strict=True)
        ],
    }


def _for_display(value: bool | float | str | datetime) -> bool | float | str:
    if isinstance(value, datetime):
        return value.isoformat()
    return excerpt(value) if isinstance(value, str) else value
