"""Number columns: mean imputation with missing indicators, then scaling."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from models.data.arrays import BoolArray, FloatArray, IndexArray, spans
from models.data.batch import InputBatch, Level, as_floats
from models.data.schema import Column
from models.data.tensors import map_in_threads
from models.errors import GradfitWarning, quote_names
from models.features.base import (
    Codes,
    EncodingOptions,
    FeatureEncoder,
    NumericFeature,
    OnnxFeatures,
    OnnxGraph,
    Vocabulary,
)
from models.features.number_levels import MISSING_KEY, LevelLookup, NumberLevels
from models.features.outliers import find_outliers, has_far_values, sample_stride, with_medians
from models.features.ranges import RangeCheck, TrainingRange
from models.features.rounding import is_constant

# A chunk of a column this long stays in the processor's cache while it is summarised.
CHUNK_ROWS = 2**16


class Scaler(BaseModel, frozen=True, allow_inf_nan=False):
    """The encoding of one column: `fill` for a missing value, then (value - centre) / scale."""

    column: str
    fill: float
    centre: float
    scale: float
    had_gaps: bool
    """Whether any training value was missing."""
    missing_numbers: tuple[float, ...] = ()
    """Numbers that stand for a missing value, such as -999."""
    range: TrainingRange | None = None
    """None if training saw no value, or if the model's format did not store it."""
    is_constant: bool = False
    """Whether training saw one value, give or take rounding. Every value then becomes `fill`."""
    had_outliers: bool = False

    def feature(self) -> NumericFeature:
        """The description of the scaled number."""
        reference = (self.fill - self.centre) / self.scale
        return NumericFeature(
            self.column,
            self.column,
            self.centre,
            self.scale,
            reference,
            is_blank=self.is_constant and self.had_gaps and reference == 0,
            had_outliers=self.had_outliers,
        )


class NumericEncoder(FeatureEncoder, frozen=True):
    """One numeric feature for each column, and a missing indicator for each that has gaps."""

    kind: str = "numeric"
    scalers: list[Scaler]
    indicators: list[int]
    """Indexes into `scalers` of the columns that have a missing indicator."""
    levels: tuple[NumberLevels, ...] = ()
    """The columns that are also categorical features."""

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type == "number"

    @classmethod
    def fit(
        cls, columns: Sequence[Column], table: pa.Table, rows: IndexArray, options: EncodingOptions
    ) -> Self:
        summaries = _summarise(columns, table, rows)
        scalers = [
            _fit_scaler(column, summary, table, rows, options)
            for column, summary in zip(columns, summaries, strict=True)
        ]
        # Like a level, a gap needs enough rows for a weight of its own.
        indicators = [
            index
            for index, summary in enumerate(summaries)
            if summary.size and len(rows) - summary.size >= options.min_level_rows
        ]
        levels = []
        for index, column in enumerate(columns):
            if column.name in (options.spec.preprocessing.also_as_levels or ()):
                values = as_floats(table[column.name]).take(rows)
                levels.append(NumberLevels.fit(index, column.name, values, options.min_level_rows))
        return cls(scalers=scalers, indicators=indicators, levels=tuple(levels))

    def example_row(self) -> dict[str, float | Level]:
        return {scaler.column: float(f"{scaler.fill:.4g}") for scaler in self.scalers}

    def numeric_features(self) -> list[NumericFeature]:
        features = [scaler.feature() for scaler in self.scalers]
        for index in self.indicators:
            column = self.scalers[index].column
            features.append(NumericFeature(f"{column}=(missing)", column, is_indicator=True))
        return features

    def vocabularies(self) -> list[Vocabulary]:
        return [column.vocabulary for column in self.levels]

    @cached_property
    def _parameters(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Every column's fill, centre and scale, as three vectors."""
        fill, centre, scale = np.array([(s.fill, s.centre, s.scale) for s in self.scalers]).T.copy()
        return fill, centre, scale

    @cached_property
    def _markers(self) -> FloatArray:
        """(markers, columns): each column's `missing_numbers`, padded with NaN."""
        count = max(len(scaler.missing_numbers) for scaler in self.scalers)
        markers = np.full((count, len(self.scalers)), np.nan)
        for index, scaler in enumerate(self.scalers):
            markers[: len(scaler.missing_numbers), index] = scaler.missing_numbers
        return markers

    @cached_property
    def _constants(self) -> BoolArray | None:
        """A mask of the constant columns, or None if there are none."""
        mask = np.array([scaler.is_constant for scaler in self.scalers])
        return mask if mask.any() else None

    @cached_property
    def _range_check(self) -> RangeCheck:
        return RangeCheck.of({scaler.column: scaler.range for scaler in self.scalers})

    @cached_property
    def _level_lookup(self) -> LevelLookup:
        return LevelLookup(self.levels)

    def encode_numbers(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray:
        values = batch.numbers
        fill, centre, scale = self._parameters
        missing = self._find_missing(values)
        if np.count_nonzero(missing):  # quicker than `any` on a few cells
            values = np.where(missing, fill, values)
            self._warn_of_new_gaps(np.flatnonzero(missing.any(axis=0)), warnings)
        if self._constants is not None:
            values = np.where(self._constants, fill, values)
        numbers = values - centre
        numbers /= scale
        if self.indicators:
            return np.concatenate([numbers, missing.take(self.indicators, axis=1)], axis=1)
        return numbers

    def encode_levels(self, batch: InputBatch, warnings: list[GradfitWarning]) -> list[Codes]:
        values = np.where(self._find_missing(batch.numbers), MISSING_KEY, batch.numbers)
        return list(self._level_lookup.encode(values).T)

    def extrapolation(
        self, batch: InputBatch, warnings: list[GradfitWarning], *, are_dates: bool = False
    ) -> FloatArray | None:
        check = self._range_check
        return check.extrapolation(batch.numbers, self._markers, warnings, are_dates=are_dates)

    def _find_missing(self, values: FloatArray) -> BoolArray:
        missing: BoolArray = np.isnan(values)
        for marker in self._markers:
            missing |= values == marker
        return missing

    def _warn_of_new_gaps(self, indexes: IndexArray, warnings: list[GradfitWarning]) -> None:
        scalers = [self.scalers[index] for index in indexes]
        if columns := [scaler.column for scaler in scalers if not scaler.had_gaps]:
            message = (
                "Missing values were replaced by the training mean in columns that had no gaps "
                f"in training: {quote_names(columns)}."
            )
            warnings.append(GradfitWarning(code="imputed", message=message))

    def to_onnx(self, graph: OnnxGraph) -> OnnxFeatures:
        values = graph.stack([scaler.column for scaler in self.scalers])
        codes = []
        if self.levels:
            missing = self._find_missing_in_onnx(graph, values)
            keys = graph.node("Where", missing, graph.constant(np.array(MISSING_KEY)), values)
            codes = [column.encode_in_onnx(graph, keys) for column in self.levels]
        return OnnxFeatures(self.encode_in_onnx(graph, values), codes)

    def encode_in_onnx(self, graph: OnnxGraph, values: str) -> str:
        """`encode_numbers` as ONNX nodes, for a matrix of raw `values`."""
        fill, centre, scale = map(graph.constant, self._parameters)
        missing = self._find_missing_in_onnx(graph, values)
        filled = graph.node("Where", missing, fill, values)
        if self._constants is not None:
            filled = graph.node("Where", graph.constant(self._constants), fill, filled)
        numbers = graph.node("Div", graph.node("Sub", filled, centre), scale)
        if not self.indicators:
            return numbers
        flags = graph.node("Gather", missing, graph.constant(np.array(self.indicators)), axis=1)
        return graph.node("Concat", numbers, graph.cast(flags, np.float64), axis=1)

    def _find_missing_in_onnx(self, graph: OnnxGraph, values: str) -> str:
        missing = graph.node("IsNaN", values)
        for marker in self._markers:
            is_marker = graph.node("Equal", values, graph.constant(marker))
            missing = graph.node("Or", missing, is_marker)
        return missing


class _Summary(NamedTuple):
    """A summary of the values that are present in a column, or in one chunk of it."""

    size: int
    mean: float
    deviation_norm: float
    """The square root of the summed squares about the mean."""
    sample: FloatArray
    """Sorted, from the least of all the values to the greatest."""


_EMPTY = _Summary(0, 0.0, 0.0, np.zeros(1))


def _summarise(columns: Sequence[Column], table: pa.Table, rows: IndexArray) -> list[_Summary]:
    stride = sample_stride(len(rows))

    def summarise_chunk(chunk: IndexArray) -> list[_Summary]:
        window = slice(chunk[0], chunk[-1] + 1)
        offsets = chunk - chunk[0]
        cells = (as_floats(table[column.name][window]).take(offsets) for column in columns)
        return [_summarise_values(values, stride) for values in cells]

    # Chunk by chunk rather than column by column, so that a table on disk is read only once.
    chunks = [rows[span] for span in spans(len(rows), CHUNK_ROWS)]
    by_chunk = map_in_threads(summarise_chunk, chunks, len(rows))
    return [_combine(parts) for parts in zip(*by_chunk, strict=True)]


def _summarise_values(values: FloatArray, stride: int) -> _Summary:
    """Summarise `values`, which is overwritten."""
    low = values.min()
    if math.isnan(low):
        present = values[~np.isnan(values)]
        return _summarise_values(present, stride) if len(present) else _EMPTY
    high = values.max()
    if stride == 1:
        sample = np.sort(values)
    else:
        sample = np.concatenate([[low], np.sort(values[::stride]), [high]])
    mean = values.sum() / len(values)
    # Dividing by the range first keeps the squares from overflowing or vanishing.
    value_range = (high - low) or 1.0
    values -= mean
    values /= value_range
    return _Summary(len(values), mean, value_range * math.sqrt(values @ values), sample)


def _combine(chunks: Sequence[_Summary]) -> _Summary:
    chunks = [chunk for chunk in chunks if chunk.size]
    if len(chunks) <= 1:
        return chunks[0] if chunks else _EMPTY
    size = sum(chunk.size for chunk in chunks)
    mean = math.fsum(chunk.size / size * chunk.mean for chunk in chunks)
    # The variation is that within the chunks, and that between their means.
    within = (chunk.deviation_norm for chunk in chunks)
    between = (math.sqrt(chunk.size) * (chunk.mean - mean) for chunk in chunks)
    sample = np.sort(np.concatenate([chunk.sample for chunk in chunks]))
    return _Summary(size, mean, math.hypot(*within, *between), sample)


def _fit_scaler(
    column: Column, summary: _Summary, table: pa.Table, rows: IndexArray, options: EncodingOptions
) -> Scaler:
    ordinary = summary.sample
    outliers = find_outliers(table, [column], options.spec) if has_far_values(ordinary) else []
    if outliers:
        cleaned = with_medians(table, outliers)
        (cleaned_summary,) = _summarise([column], cleaned, rows)
        ordinary = cleaned_summary.sample
        if options.spec.preprocessing.outliers == "ignore":
            table, summary = cleaned, cleaned_summary

    is_flat = is_constant(summary.sample)
    if is_flat:
        fill = centre = float(summary.sample[len(summary.sample) // 2])
        scale = 1.0
        training_range = TrainingRange.of_constant(fill)
    else:
        fill = summary.mean
        centre, scale = _centre_and_scale(summary, table[column.name], rows, options)
        training_range = TrainingRange.fit(column, ordinary)
    return Scaler(
        column=column.name,
        fill=fill,
        centre=centre if options.centre else 0.0,
        scale=scale or 1.0,
        had_gaps=summary.size < len(rows),
        missing_numbers=column.notation.missing_numbers if column.type == "number" else (),
        range=training_range if summary.size else None,
        is_constant=is_flat,
        had_outliers=bool(outliers),
    )


def _centre_and_scale(
    summary: _Summary, cells: pa.ChunkedArray, rows: IndexArray, options: EncodingOptions
) -> tuple[float, float]:
    match options.scaling:
        case "none":
            return 0.0, 1.0
        case "minmax":
            return summary.sample[0], summary.sample[-1] - summary.sample[0]
        case "standard":
            return summary.mean, summary.deviation_norm / math.sqrt(len(rows))
        case "robust":
            values = np.nan_to_num(as_floats(cells).take(rows), copy=False, nan=summary.mean)
            lower_quartile, median, upper_quartile = np.quantile(values, [0.25, 0.5, 0.75])
            middle = np.sort(values[(values >= lower_quartile) & (values <= upper_quartile)])
            is_flat = len(middle) > 1 and is_constant(middle)
            return median, 0.0 if is_flat else upper_quartile - lower_quartile
