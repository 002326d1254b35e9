"""Fitting the encoder, on training rows only and one column at a time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.cells import DATE_PARTS, Floats, Level, days_since_1970, take_rows
from models.columns import Column
from models.encoder import Encoder, LevelFeature, NumberFeature
from models.memory import map_in_threads
from models.spec import JobSpec, Scaling
from models.splits import Indexes

MAX_LEVELS = 20_000
# Rarer levels still get a neutral encoding, but are no longer told from unseen ones.
MAX_POOLED = 20_000


def fit_encoder(table: pa.Table, rows: Indexes, inputs: Sequence[Column], spec: JobSpec) -> Encoder:
    def fit_number(column: Column) -> NumberFeature:
        cells = table[column.name]
        values = days_since_1970(cells) if column.type == "datetime" else cells.to_numpy()
        is_own_copy = len(rows) == len(values) and values.flags.writeable
        return _fit_number(column.name, values if is_own_copy else values[rows], spec)

    def fit_levels(column: Column) -> list[LevelFeature]:
        values = take_rows(table.select([column.name]), rows)[0]
        least = spec.preprocessing.min_level_rows or 1
        if column.type != "datetime":
            return [_fit_levels(column.name, None, values, least)]
        parts = [_fit_levels(column.name, part, of(values), 1) for part, of in DATE_PARTS.items()]
        return [part for part in parts if len(set(part.levels) - {None}) > 1]

    numeric = [c for kind in ("number", "datetime") for c in inputs if c.type == kind]
    numbers = map_in_threads(fit_number, numeric, len(rows))
    categories = map_in_threads(fit_levels, [c for c in inputs if c.type != "number"], len(rows))
    return Encoder(
        inputs=[Column(name=c.name, type=c.type, notation=c.notation) for c in inputs],
        numbers=numbers,
        categories=[feature for features in categories for feature in features],
        flagged=[
            i for i, number in enumerate(numbers) if number.had_gaps and spec.model.is_ensemble
        ],
    )


def _fit_number(name: str, values: Floats, spec: JobSpec) -> NumberFeature:
    """`values` is a copy, and is overwritten."""
    missing = np.isnan(values)
    had_gaps = bool(missing.any())
    present = values[~missing] if had_gaps else values
    low, high = (present.min(), present.max()) if len(present) else (0.0, 0.0)
    fill = low if low == high else present.mean()
    if had_gaps:
        values[missing] = fill
    centre, scale = _centre_and_scale(spec.preprocessing.scaling, values, fill, low, high)
    return NumberFeature(
        column=name,
        fill=fill,
        # Centring would bring an intercept in by the back door.
        centre=centre if spec.model.fit_intercept else 0.0,
        scale=scale or 1.0,
        had_gaps=had_gaps,
    )


def _centre_and_scale(
    scaling: Scaling, values: Floats, mean: float, low: float, high: float
) -> tuple[float, float]:
    match scaling:
        case "none":
            return 0.0, 1.0
        case "minmax":
            return low, high - low
        case "robust":
            first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
            return median, third - first
        case "standard":
            # Measured in ranges, the squares neither overflow nor vanish.
            span = (high - low) or 1.0
            values -= mean
            values /= span
            return mean, span * np.sqrt(np.square(values, out=values).mean())


def _fit_levels(name: str, part: str | None, values: pa.ChunkedArray, least: int) -> LevelFeature:
    counted = pa.Table.from_struct_array(pc.value_counts(values))
    counted = counted.sort_by([("counts", "descending"), ("values", "ascending")])
    common = min(int((counted["counts"].to_numpy() >= least).sum()), MAX_LEVELS)
    levels: list[Level] = counted["values"][: common + MAX_POOLED].to_pylist()
    if len(levels) == common + 1:
        common += 1  # a pool of one is that level
    ordered = sorted(levels[:common], key=lambda level: (level is None, level))
    return LevelFeature(column=name, part=part, levels=ordered, pooled=levels[common:])
