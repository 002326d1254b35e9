"""Summarises a stored column, a slab at a time, so that it need not fit in memory."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.columns import Column, ColumnProfile, Histogram, ValueCount
from models.errors import GradfitWarning
from service.ingest.cells import excerpt
from service.ingest.suspicions import (
    far_marker,
    is_identifier,
    serial_dates,
    similar_levels,
    total_level,
)

FloatArray = NDArray[np.float64]
Facts = dict[str, Any]

_MOST_NUMBERS = 1_000
_MOST_LEVELS = 100_000
_SLAB_BYTES = 16 * 1024**2
_SAMPLE_SIZE = 20_000
_BINS = 20
_STEPS = np.arange(1, _BINS) / _BINS
_TOP = 10
_KEY = re.compile(r"[^\s0-9]*[0-9]\S*")


def profile_column(
    column: Column, values: pa.ChunkedArray, *, forced: bool, warnings: list[GradfitWarning]
) -> ColumnProfile:
    facts: Facts = {**dict(column), "missing": values.null_count, "distinct": 0}
    if values.null_count < len(values):
        if column.type == "number":
            facts |= _describe_numbers(column.name, values)
        elif column.type == "datetime":
            facts |= _describe_dates(values)
        else:
            facts |= _describe_levels(column, values, forced)
    facts["warnings"] = [*warnings, *filter(None, facts.get("warnings", ()))]
    return ColumnProfile(**facts)


def _describe_numbers(name: str, values: pa.ChunkedArray) -> Facts:
    count = len(values) - values.null_count
    sample, low, high = _sample_and_range(values)
    whole = bool((sample == np.rint(sample)).all()) and (
        len(sample) == count or all((slab == np.rint(slab)).all() for slab in _floats(values))
    )
    # Scaling by a power of two is exact, and keeps the squares of 1e300 or 1e-300 in range.
    scale = 2.0 ** min(max(math.frexp(max(-low, high))[1], -1000), 1000)
    edges = _edges(low, high, scale)
    if whole and high - low < _BINS:
        edges = _distinct_edges(np.arange(high - low + 2) + (low - 0.5))
    scaled = sample / scale
    centre = float(scaled.sum()) / len(scaled)
    total = squares = 0.0
    counts, shifted_edges = np.zeros(len(edges) - 1, np.intp), edges / scale - centre
    for slab in [sample] if len(sample) == count else _floats(values):
        deviations = slab * (1 / scale)
        deviations -= centre
        total += float(deviations.sum())
        squares += float(deviations @ deviations)
        counts += _count_between(deviations, shifted_edges)
    std = math.sqrt(max(squares - total**2 / count, 0) / max(count - 1, 1)) * scale
    ranks = np.array([0.25, 0.5, 0.75]) * (len(sample) - 1)
    quartiles = np.interp(ranks, np.arange(len(sample)), scaled) * scale
    firsts = np.flatnonzero(np.concatenate([[True], sample[1:] != sample[:-1]]))
    key = whole and len(firsts) == len(sample) and not values.null_count
    return {
        **_count_numbers(values, sample, firsts),
        "min": low,
        "max": high,
        "mean": min(max((centre + total / count) * scale, low), high),
        "std": 0.0 if low == high else std if math.isfinite(std) else None,
        "quartiles": quartiles.tolist(),
        "histogram": Histogram(edges=edges.tolist(), counts=counts.tolist()),
        "whole": whole,
        "identifier": key and is_identifier(name, count, counter=high - low == count - 1),
        "warnings": [
            far_marker(name, sample, sample[firsts], values),
            serial_dates(name, low, high),
        ],
    }


def _describe_dates(values: pa.ChunkedArray) -> Facts:
    low, high = (bound.as_py() for bound in pc.min_max(values).values())
    ticks = values.cast(pa.int64())
    _, first, last = _sample_and_range(ticks)
    tick_edges = _edges(first, last, 1)
    counts = np.sum([_count_between(slab, tick_edges) for slab in _floats(ticks)], axis=0)
    bins = len(counts)
    edges = [(low + (high - low) / bins * step).isoformat() for step in range(bins)]
    return {
        **_frequencies(*_count(values, _MOST_NUMBERS)),
        "min": low.isoformat(),
        "max": high.isoformat(),
        "histogram": Histogram(edges=[*edges, high.isoformat()], counts=counts.tolist()),
    }


def _describe_levels(column: Column, values: pa.ChunkedArray, forced: bool) -> Facts:
    levels, counts, complete = _count(values, _MOST_LEVELS)
    facts = _frequencies(levels, counts, complete)
    if column.type == "boolean":
        return facts
    unique_share = len(levels) / counts.sum()
    if not forced and len(levels) >= 30 and unique_share > 0.6:
        facts["type"] = "text"
    if unique_share == 1 and not values.null_count:
        codes = all(_KEY.fullmatch(level) for level in levels[:50].to_pylist())
        facts["identifier"] = is_identifier(column.name, len(values), codes=codes)
    facts["warnings"] = [total_level(column.name, levels)] if complete else []
    if facts.get("type", column.type) == "category" and len(levels) <= _MOST_NUMBERS:
        facts["warnings"].append(similar_levels(column.name, levels.to_pylist()))
    return facts


def _slabs(values: pa.ChunkedArray) -> Iterator[pa.ChunkedArray]:
    chunks, size = [], 0
    for chunk in values.iterchunks():
        chunks.append(chunk)
        size += chunk.get_total_buffer_size()
        if size >= _SLAB_BYTES:
            yield pa.chunked_array(chunks)
            chunks, size = [], 0
    if chunks:
        yield pa.chunked_array(chunks)


def _floats(values: pa.ChunkedArray) -> Iterator[FloatArray]:
    """The values that are present, in pieces that stay in the processor's cache."""
    wide = values.num_chunks > 1 and len(values) < 4096 * values.num_chunks
    for piece in _slabs(values) if wide else values.iterchunks():
        if piece.null_count < len(piece):
            yield np.asarray(piece.drop_null() if piece.null_count else piece, np.float64)


def _sample_and_range(values: pa.ChunkedArray) -> tuple[FloatArray, float, float]:
    """The sorted sample has every value of a small column, and an even share of a large one."""
    step = ((len(values) - values.null_count) // _SAMPLE_SIZE) | 1
    parts = [(slab.min(), slab.max(), slab[::step].copy()) for slab in _floats(values)]
    lows, highs, samples = zip(*parts, strict=True)
    return np.sort(np.concatenate(samples)), float(min(lows)), float(max(highs))


def _edges(low: float, high: float, scale: float) -> FloatArray:
    inner = (low / scale + (high / scale - low / scale) * _STEPS) * scale
    return _distinct_edges(np.array([low, *inner.tolist(), high]))


def _distinct_edges(edges: FloatArray) -> FloatArray:
    """Values that differ only in their last digits leave no room for bins."""
    return edges if (edges[1:] > edges[:-1]).all() else edges[[0, -1]]


def _count_between(values: FloatArray, edges: FloatArray) -> NDArray[np.intp]:
    """`np.histogram`, for values within even edges, at a fraction of its cost."""
    bins, span = len(edges) - 1, float(edges[-1] - edges[0])
    places = values - edges[0]
    # The nudge puts a value on an edge into the bin above, however the product is rounded.
    places *= bins / span * (1 + 1e-12) if span else 0
    counts = np.bincount(places.astype(np.intp), minlength=bins + 1)
    counts[bins - 1] += counts[bins]
    return counts[:bins]


def _count_numbers(values: pa.ChunkedArray, sample: FloatArray, firsts: NDArray[np.intp]) -> Facts:
    """`firsts` are the places in the sorted sample where a new value starts."""
    if len(firsts) > _MOST_NUMBERS:
        return {"distinct": None}
    if len(sample) < len(values) - values.null_count:
        return _frequencies(*_count(values, _MOST_NUMBERS))
    return _frequencies(sample[firsts] + 0.0, np.diff(firsts, append=len(sample)), True)


def _count(values: pa.ChunkedArray, most: int) -> tuple[pa.Array, NDArray[np.int64], bool]:
    """The distinct values, their counts, and whether that is all before there were too many."""
    levels, counts = pa.array([], values.type), np.zeros(0, np.int64)
    for slab in _slabs(values):
        if len(levels) > most or levels.nbytes > 4 * _SLAB_BYTES:
            return levels, counts, False
        slab = slab.drop_null() if slab.null_count else slab
        # Adding zero makes -0.0 the same value as 0.0.
        found = pc.value_counts(pc.add(slab, 0.0) if slab.type == pa.float64() else slab)
        if len(levels):
            merged = pa.concat_arrays([levels, found.field(0)]).dictionary_encode()
            summed = np.bincount(merged.indices, np.concatenate([counts, found.field(1)]))
            levels, counts = merged.dictionary, summed.astype(np.int64)
        else:
            levels, counts = found.field(0), found.field(1).to_numpy()
    return levels, counts, len(levels) <= most


def _frequencies(levels: pa.Array | FloatArray, counts: NDArray[np.int64], complete: bool) -> Facts:
    if not complete:
        return {"distinct": None}
    top = np.argsort(-counts, kind="stable")[:_TOP]
    return {
        "distinct": len(levels),
        "top": [
            ValueCount(value=_shown(value), count=count)
            for value, count in zip(levels.take(top).tolist(), counts[top].tolist(), strict=True)
        ],
    }


def _shown(value: bool | float | str | datetime) -> bool | float | str:
    if isinstance(value, datetime):
        return value.isoformat()
    return excerpt(value) if isinstance(value, str) else value
