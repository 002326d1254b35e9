"""The preprocessor: all of a model's feature encoders, shared by training and serving."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, SerializeAsAny

from models.data.arrays import FloatArray, IndexArray
from models.data.batch import InputBatch, Level
from models.data.schema import Column
from models.errors import MAX_REPORTED, GradfitWarning
from models.features.base import (
    UNSEEN,
    EncodingOptions,
    FeatureEncoder,
    NumericFeature,
    OnnxFeatures,
    OnnxGraph,
    Vocabulary,
)
from models.plugins import FEATURE_ENCODERS

# A job may name a column that no encoder accepts, such as free text. Its values are then levels.
FALLBACK_KIND = "categorical"


class Features(NamedTuple):
    """An encoded batch: what a network takes."""

    numbers: FloatArray
    """(rows, numeric features)"""
    codes: IndexArray
    """(rows, categorical features). The levels of all features are numbered in one sequence."""
    warnings: list[GradfitWarning]
    extrapolation: FloatArray | None = None
    """For each row, how far its farthest out-of-range cell is beyond the training range, in
    widths of that range, or 0 if it has none. None if no row has any."""


def feature_kind(column: Column) -> str | None:
    """The name of the encoder that accepts the column, if any does."""
    for kind in reversed(FEATURE_ENCODERS.names):
        if FEATURE_ENCODERS.load(kind).accepts(column):
            return kind
    return None


class _Step(NamedTuple):
    """An encoder, and where its columns are among a batch's numbers."""

    encoder: FeatureEncoder
    number_indexes: list[int] | None
    """None if it has all of the number columns, or none of them."""

    def select(self, batch: InputBatch) -> InputBatch:
        if self.number_indexes is None:
            return batch
        return InputBatch(batch.numbers[:, self.number_indexes], batch.others)


class Preprocessor(BaseModel, frozen=True):
    """Turns a batch of input columns into numeric features and the codes of levels.

    Numeric features come in the encoders' order, with missing indicators last. Categorical
    features come in the order of their input columns.
    """

    inputs: list[Column]
    encoders: list[Annotated[SerializeAsAny[FeatureEncoder], FEATURE_ENCODERS.state_validator()]]

    @classmethod
    def fit(
        cls, inputs: Sequence[Column], table: pa.Table, rows: IndexArray, options: EncodingOptions
    ) -> Self:
        """Fit an encoder for each kind of column, on the training `rows` alone."""
        by_kind: dict[str, list[Column]] = {kind: [] for kind in FEATURE_ENCODERS.names}
        for column in inputs:
            by_kind[feature_kind(column) or FALLBACK_KIND].append(column)
        encoders = [
            FEATURE_ENCODERS.load(kind).fit(columns, table, rows, options)
            for kind, columns in by_kind.items()
            if columns
        ]
        return cls(inputs=[column.without_profile() for column in inputs], encoders=encoders)

    @cached_property
    def numeric_features(self) -> list[NumericFeature]:
        """A description of each column of `Features.numbers`."""
        features = [feature for e in self.encoders for feature in e.numeric_features()]
        return sorted(features, key=lambda feature: feature.is_indicator)

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        """The levels of each column of `Features.codes`."""
        vocabularies = [vocabulary for e in self.encoders for vocabulary in e.vocabularies()]
        return [vocabularies[index] for index in self._categorical_order]

    @cached_property
    def level_ranges(self) -> list[range]:
        """The codes that belong to each categorical feature."""
        bounds = accumulate((vocabulary.size for vocabulary in self.vocabularies), initial=0)
        return [range(start, stop) for start, stop in pairwise(bounds)]

    @cached_property
    def levels(self) -> int:
        """The number of levels of all features, which is also the code of an unseen level."""
        return sum(vocabulary.size for vocabulary in self.vocabularies)

    @cached_property
    def known_levels(self) -> dict[str, dict[Level, int]]:
        """For each input column whose values are levels, the code of each one seen in training."""
        numbers = {column.name for column in self.inputs if column.type == "number"}
        whole_values = (v for v in self.vocabularies if v.part is None)
        return {v.column: v.code_of for v in whole_values if v.column not in numbers}

    @cached_property
    def feature_inputs(self) -> list[int]:
        """For each numeric and then each categorical feature, the index of its input column."""
        features: list[NumericFeature | Vocabulary] = [*self.numeric_features, *self.vocabularies]
        return [self._input_index[feature.column] for feature in features]

    def feature_names(self) -> list[str]:
        """The names of the numeric features and then of every level, as if one-hot encoded."""
        levels = [name for vocabulary in self.vocabularies for name in vocabulary.names()]
        return [feature.name for feature in self.numeric_features] + levels

    def example_row(self) -> dict[str, float | Level]:
        """A row that the model accepts, made up of typical values."""
        row: dict[str, float | Level] = {}
        for encoder in self.encoders:
            row |= encoder.example_row()
        return {column.name: row[column.name] for column in self.inputs}

    def transform(self, batch: InputBatch) -> Features:
        """Encode a batch of all the input columns."""
        warnings: list[GradfitWarning] = []
        numbers = self.encode_numbers(batch, warnings)
        codes = self.encode_levels(batch, warnings)
        extrapolation = None
        for step in self._numeric_steps:
            found = step.encoder.extrapolation(step.select(batch), warnings)
            if found is not None:
                extrapolation = found if extrapolation is None else np.maximum(extrapolation, found)
        return Features(numbers, codes, warnings[:MAX_REPORTED], extrapolation)

    def encode_numbers(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray:
        """The numeric features alone, for which the batch needs only `numeric_inputs`."""
        parts = [s.encoder.encode_numbers(s.select(batch), warnings) for s in self._numeric_steps]
        if not parts:
            return np.empty((len(batch.numbers), 0))
        numbers = parts[0] if len(parts) == 1 else np.column_stack(parts)
        return numbers if self._numeric_order is None else numbers[:, self._numeric_order]

    def encode_levels(self, batch: InputBatch, warnings: list[GradfitWarning]) -> IndexArray:
        """The categorical features alone, for which the batch needs only `categorical_inputs`."""
        codes = np.empty((len(batch.numbers), len(self.vocabularies)), dtype=np.int64)
        if not self.vocabularies:
            return codes
        features = [
            feature
            for step in self._categorical_steps
            for feature in step.encoder.encode_levels(step.select(batch), warnings)
        ]
        for position, index in enumerate(self._categorical_order):
            codes[:, position] = features[index]
        is_unseen = codes == UNSEEN
        codes += self._first_codes
        codes[is_unseen] = self.levels
        return codes

    @property
    def numeric_inputs(self) -> list[Column]:
        """The input columns that `encode_numbers` reads."""
        return self._inputs_of(self._numeric_steps)

    @property
    def categorical_inputs(self) -> list[Column]:
        """The input columns that `encode_levels` reads."""
        return self._inputs_of(self._categorical_steps)

    def to_onnx(self, graph: OnnxGraph) -> OnnxFeatures:
        """`transform` as ONNX nodes."""
        parts = [encoder.to_onnx(graph) for encoder in self.encoders]
        numbers = None
        if matrices := [part.numbers for part in parts if part.numbers]:
            numbers = graph.node("Concat", *matrices, axis=1)
            if self._numeric_order is not None:
                numbers = graph.node("Gather", numbers, graph.constant(self._numeric_order), axis=1)

        features = [feature for part in parts for feature in part.codes]
        codes = []
        for index, first_code in zip(self._categorical_order, self._first_codes, strict=True):
            is_unseen = graph.node("Equal", features[index], graph.constant(np.array(UNSEEN)))
            code = graph.node("Add", features[index], graph.constant(np.array(first_code)))
            codes.append(
                graph.node("Where", is_unseen, graph.constant(np.array(self.levels)), code)
            )
        return OnnxFeatures(numbers, codes)

    @cached_property
    def _input_index(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.inputs)}

    @cached_property
    def _first_codes(self) -> IndexArray:
        return np.array([codes.start for codes in self.level_ranges], np.int64)

    @cached_property
    def _numeric_order(self) -> IndexArray | None:
        """The permutation that moves the indicators last, or None if they already are."""
        is_indicator = [f.is_indicator for e in self.encoders for f in e.numeric_features()]
        if is_indicator == sorted(is_indicator):
            return None
        return np.argsort(is_indicator, kind="stable")

    @cached_property
    def _categorical_order(self) -> list[int]:
        """The permutation that sorts the encoders' vocabularies by their input columns."""
        positions = [self._input_index[v.column] for e in self.encoders for v in e.vocabularies()]
        return sorted(range(len(positions)), key=positions.__getitem__)

    @cached_property
    def _numeric_steps(self) -> list[_Step]:
        return [self._step(encoder) for encoder in self.encoders if encoder.numeric_features()]

    @cached_property
    def _categorical_steps(self) -> list[_Step]:
        return [self._step(encoder) for encoder in self.encoders if encoder.vocabularies()]

    def _step(self, encoder: FeatureEncoder) -> _Step:
        columns = encoder.column_names()
        numbers = [column.name for column in self.inputs if column.type == "number"]
        indexes = [index for index, name in enumerate(numbers) if name in columns]
        return _Step(encoder, indexes if 0 < len(indexes) < len(numbers) else None)

    def _inputs_of(self, steps: list[_Step]) -> list[Column]:
        names = {name for step in steps for name in step.encoder.column_names()}
        # Number columns are found by their position, so a batch holds all of them or none.
        has_numbers = any(c.type == "number" and c.name in names for c in self.inputs)
        return [c for c in self.inputs if c.name in names or (has_numbers and c.type == "number")]
