"""Number columns: mean imputation, then scaling."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from models.data.arrays import FloatArray, IndexArray, spans
from models.data.batch import InputBatch, Level, as_floats
from models.data.schema import Column
from models.data.tensors import map_in_threads
from models.errors import GradfitWarning, quote_names
from models.features.base import (
    EncodingOptions,
    FeatureEncoder,
    NumericFeature,
    OnnxFeatures,
    OnnxGraph,
)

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


class NumericEncoder(FeatureEncoder, frozen=True):
    """One numeric feature for each column, and missing indicators if the family asks for them."""

    kind: str = "numeric"
    scalers: list[Scaler]
    indicators: list[int]
    """Indexes into `scalers` of the columns that have a missing indicator."""

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type == "number"

    @classmethod
    def fit(
        cls, columns: Sequence[Column], table: pa.Table, rows: IndexArray, options: EncodingOptions
    ) -> Self:
        def summarise_chunk(chunk: IndexArray) -> list[_Moments]:
            window = slice(chunk[0], chunk[-1] + 1)
            offsets = chunk - chunk[0]
            return [_moments(as_floats(table[c.name][window]).take(offsets)) for c in columns]

        # Chunk by chunk rather than column by column, so that a table on disk is read only once.
        chunks = [rows[span] for span in spans(len(rows), CHUNK_ROWS)]
        by_column = zip(*map_in_threads(summarise_chunk, chunks, len(rows)), strict=True)
        scalers = [
            _fit_scaler(column, moments, table, rows, options)
            for column, moments in zip(columns, by_column, strict=True)
        ]
        with_gaps = [index for index, scaler in enumerate(scalers) if scaler.had_gaps]
        return cls(scalers=scalers, indicators=with_gaps if options.missing_indicators else [])

    def example_row(self) -> dict[str, float | Level]:
        return {scaler.column: float(f"{scaler.fill:.4g}") for scaler in self.scalers}

    def numeric_features(self) -> list[NumericFeature]:
        features = [
            NumericFeature(s.column, s.column, s.centre, s.scale, (s.fill - s.centre) / s.scale)
            for s in self.scalers
        ]
        for index in self.indicators:
            column = self.scalers[index].column
            features.append(NumericFeature(f"{column}=(missing)", column, is_indicator=True))
        return features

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

    def encode_numbers(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray:
        values = batch.numbers
        fill, centre, scale = self._parameters
        missing = np.isnan(values)
        for marker in self._markers:
            missing |= values == marker
        if np.count_nonzero(missing):  # quicker than `any` on a few cells
            values = np.where(missing, fill, values)
            self._warn_of_new_gaps(np.flatnonzero(missing.any(axis=0)), warnings)
        numbers = values - centre
        numbers /= scale
        if self.indicators:
            return np.column_stack([numbers, missing[:, self.indicators]])
        return numbers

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
        return OnnxFeatures(self.encode_in_onnx(graph, values))

    def encode_in_onnx(self, graph: OnnxGraph, values: str) -> str:
        """`encode_numbers` as ONNX nodes, for a matrix of raw `values`."""
        fill, centre, scale = map(graph.constant, self._parameters)
        missing = graph.node("IsNaN", values)
        for marker in self._markers:
            is_marker = graph.node("Equal", values, graph.constant(marker))
            missing = graph.node("Or", missing, is_marker)
        filled = graph.node("Where", missing, fill, values)
        numbers = graph.node("Div", graph.node("Sub", filled, centre), scale)
        if not self.indicators:
            return numbers
        flags = graph.node("Gather", missing, graph.constant(np.array(self.indicators)), axis=1)
        return graph.node("Concat", numbers, graph.cast(flags, np.float64), axis=1)


class _Moments(NamedTuple):
    """A summary of the values that are present in one chunk of a column."""

    size: int
    low: float
    high: float
    mean: float
    deviation_norm: float
    """The square root of the summed squares about the mean."""


def _moments(values: FloatArray) -> _Moments:
    """Summarise `values`, which is overwritten."""
    low = values.min()
    if math.isnan(low):
        present = values[~np.isnan(values)]
        return _moments(present) if len(present) else _Moments(0, math.inf, -math.inf, 0, 0)
    high = values.max()
    mean = values.sum() / len(values)
    # Dividing by the range first keeps the squares from overflowing or vanishing.
    value_range = (high - low) or 1.0
    values -= mean
    values /= value_range
    return _Moments(len(values), low, high, mean, value_range * math.sqrt(values @ values))


def _fit_scaler(
    column: Column,
    chunks: Sequence[_Moments],
    table: pa.Table,
    rows: IndexArray,
    options: EncodingOptions,
) -> Scaler:
    present = sum(chunk.size for chunk in chunks)
    low = min(chunk.low for chunk in chunks) if present else 0.0
    high = max(chunk.high for chunk in chunks) if present else 0.0
    varies = low < high
    mean = math.fsum(chunk.size / present * chunk.mean for chunk in chunks) if varies else low

    match options.scaling:
        case "none":
            centre, scale = 0.0, 1.0
        case "minmax":
            centre, scale = low, high - low
        case "robust":
            values = np.nan_to_num(as_floats(table[column.name]).take(rows), copy=False, nan=mean)
            lower_quartile, centre, upper_quartile = np.quantile(values, [0.25, 0.5, 0.75])
            scale = upper_quartile - lower_quartile
        case "standard":
            centre = mean
            scale = _deviation_norm(chunks, mean) / math.sqrt(len(rows)) if varies else 0.0
    return Scaler(
        column=column.name,
        fill=mean,
        centre=centre if options.centre else 0.0,
        scale=scale or 1.0,
        had_gaps=present < len(rows),
        missing_numbers=column.notation.missing_numbers if column.type == "number" else (),
    )


def _deviation_norm(chunks: Sequence[_Moments], mean: float) -> float:
    """Combine the variation within the chunks with that between their means."""
    within = (chunk.deviation_norm for chunk in chunks)
    between = (math.sqrt(chunk.size) * (chunk.mean - mean) for chunk in chunks)
    return math.hypot(*map(math.hypot, within, between))
