"""Fitting the encoder, on training rows only and in bounded memory."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.cells import DATE_PARTS, FloatArray, Level, as_floats, take_rows
from models.columns import Column
from models.encoder import Encoder, LevelFeature, NumberFeature
from models.memory import map_in_threads, spans
from models.spec import JobSpec
from models.splits import IndexArray

MAX_LEVELS = 20_000
# Rarer levels still get a neutral encoding, but are no longer told from unseen ones.
MAX_POOLED = 20_000
# A run of a column this long stays in the processor's cache while it is summarised.
RUN_ROWS = 2**16


def fit_encoder(
    table: pa.Table, rows: IndexArray, inputs: Sequence[Column], spec: JobSpec
) -> Encoder:
    numeric = [c for kind in ("number", "datetime") for c in inputs if c.type == kind]
    # Run by run rather than column by column, so that a table on disk is read once, in order.
    runs = [rows[span] for span in spans(len(rows), RUN_ROWS)]

    def summarise(run: IndexArray) -> list[_Summary]:
        span, own = slice(run[0], run[-1] + 1), run - run[0]
        return [_summarise(as_floats(table[column.name][span]).take(own)) for column in numeric]

    def fit_number(column: Column, *parts: _Summary) -> NumberFeature:
        return _fit_number(
            column.name, parts, len(rows), lambda: as_floats(table[column.name]).take(rows), spec
        )

    def fit_levels(column: Column) -> list[LevelFeature]:
        values = take_rows(table.select([column.name]), rows)[0]
        least = spec.preprocessing.min_level_rows or 1
        if column.type != "datetime":
            return [_fit_levels(column.name, None, values, least)]
        parts = [_fit_levels(column.name, part, of(values), 1) for part, of in DATE_PARTS.items()]
        return [part for part in parts if len(set(part.levels) - {None}) > 1]

    numbers = list(map(fit_number, numeric, *map_in_threads(summarise, runs, len(rows))))
    categories = map_in_threads(fit_levels, [c for c in inputs if c.type != "number"], len(rows))
    return Encoder(
        inputs=[Column(name=c.name, type=c.type, notation=c.notation) for c in inputs],
        numbers=numbers,
        categories=[feature for features in categories for feature in features],
        flagged=[
            i for i, number in enumerate(numbers) if number.had_gaps and spec.model.is_ensemble
        ],
    )


class _Summary(NamedTuple):
    """Of a run's values that are present."""

    size: int
    low: float
    high: float
    mean: float
    spread: float
    """The root of the summed squares about the mean."""


def _summarise(values: FloatArray) -> _Summary:
    """`values` is a copy, and is overwritten."""
    if math.isnan(low := values.min()):
        present = values[~np.isnan(values)]
        return _summarise(present) if len(present) else _Summary(0, math.inf, -math.inf, 0, 0)
    high, mean = values.max(), values.sum() / len(values)
    # Measured in ranges, the squares neither overflow nor vanish.
    span = (high - low) or 1.0
    values -= mean
    values /= span
    return _Summary(len(values), low, high, mean, span * math.sqrt(values @ values))


def _fit_number(
    name: str, parts: Sequence[_Summary], rows: int, whole: Callable[[], FloatArray], spec: JobSpec
) -> NumberFeature:
    present = sum(part.size for part in parts)
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    if low < high:
        fill = math.fsum(part.size / present * part.mean for part in parts)
    else:
        fill = low = high = low if present else 0.0

    match spec.preprocessing.scaling:
        case "none":
            centre, scale = 0.0, 1.0
        case "minmax":
            centre, scale = low, high - low
        case "robust":
            values = np.nan_to_num(whole(), copy=False, nan=fill)
            first, centre, third = np.quantile(values, [0.25, 0.5, 0.75])
            scale = third - first
        case "standard":
            spreads = (math.hypot(p.spread, math.sqrt(p.size) * (p.mean - fill)) for p in parts)
            centre, scale = fill, math.hypot(*spreads) / math.sqrt(rows) if low < high else 0.0
    return NumberFeature(
        column=name,
        fill=fill,
        # Centring would bring an intercept in by the back door.
        centre=centre if spec.model.fit_intercept else 0.0,
        scale=scale or 1.0,
        had_gaps=present < rows,
    )


def _fit_levels(name: str, part: str | None, values: pa.ChunkedArray, least: int) -> LevelFeature:
    counted = pa.Table.from_struct_array(pc.value_counts(values))
    counted = counted.sort_by([("counts", "descending"), ("values", "ascending")])
    common = min(int((counted["counts"].to_numpy() >= least).sum()), MAX_LEVELS)
    levels: list[Level] = counted["values"][: common + MAX_POOLED].to_pylist()
    if len(levels) == common + 1:
        common += 1  # a pool of one is that level
    ordered = sorted(levels[:common], key=lambda level: (level is None, level))
    return LevelFeature(column=name, part=part, levels=ordered, pooled=levels[common:])
