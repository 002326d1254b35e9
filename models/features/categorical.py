"""Category and boolean columns: a code for each level."""

from collections.abc import Sequence
from typing import Self

import pyarrow as pa

from models.data.arrays import IndexArray
from models.data.batch import InputBatch, Level, take_rows
from models.data.schema import Column
from models.data.tensors import map_in_threads
from models.errors import GradfitWarning, quote_names
from models.features.base import (
    UNSEEN,
    Codes,
    EncodingOptions,
    FeatureEncoder,
    OnnxFeatures,
    OnnxGraph,
    Vocabulary,
    level_text,
)


class CategoricalEncoder(FeatureEncoder, frozen=True):
    """One categorical feature for each column."""

    kind: str = "categorical"
    columns: list[Vocabulary]

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type in ("category", "boolean")

    @classmethod
    def fit(
        cls, columns: Sequence[Column], table: pa.Table, rows: IndexArray, options: EncodingOptions
    ) -> Self:
        def fit_column(column: Column) -> Vocabulary:
            values = take_rows(table.select([column.name]), rows)[0]
            return Vocabulary.fit(column.name, values, options.min_level_rows)

        return cls(columns=map_in_threads(fit_column, columns, len(rows)))

    def example_row(self) -> dict[str, float | Level]:
        return {vocabulary.column: next(iter(vocabulary.code_of)) for vocabulary in self.columns}

    def vocabularies(self) -> list[Vocabulary]:
        return self.columns

    def encode_levels(self, batch: InputBatch, warnings: list[GradfitWarning]) -> list[Codes]:
        features = []
        for vocabulary in self.columns:
            codes, unseen = vocabulary.encode(batch.others[vocabulary.column])
            features.append(codes)
            if unseen:
                warnings.append(_unseen_warning(vocabulary.column, unseen))
        return features

    def to_onnx(self, graph: OnnxGraph) -> OnnxFeatures:
        return OnnxFeatures(codes=[_look_up_in_onnx(graph, column) for column in self.columns])


def _unseen_warning(column: str, unseen: list[Level]) -> GradfitWarning:
    return GradfitWarning(
        code="unseen_level",
        message=f"Column {column!r} has values that training never saw, which count as an "
        f"average level: {quote_names([level_text(level) for level in unseen])}.",
    )


def _look_up_in_onnx(graph: OnnxGraph, vocabulary: Vocabulary) -> str:
    column = graph.column(vocabulary.column)
    code_of = {
        spelling: code
        for level, code in vocabulary.code_of.items()
        for spelling in _spellings(level, column)
    }
    return graph.node(
        "LabelEncoder",
        column.name,
        domain="ai.onnx.ml",
        keys_strings=list(code_of),
        values_int64s=list(code_of.values()),
        default_int64=UNSEEN,
    )


def _spellings(level: Level, column: Column) -> list[str]:
    """The strings that stand for a level in an ONNX input, which can hold nothing but strings."""
    if column.notation.codes:  # pandas writes whole numbers that have gaps as floats.
        return (
            ["", "nan", *column.notation.missing] if level is None else [f"{level}", f"{level}.0"]
        )
    if level is None:
        return ["", *column.notation.missing]
    if not isinstance(level, bool):
        return [str(level)]
    words = {str(level), str(int(level))}
    if column.notation.booleans:
        words.add(column.notation.booleans[level])
    return sorted({form for w in words for form in (w, w.lower(), w.upper(), w.title())})
