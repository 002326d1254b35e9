"""The `FeatureEncoder` interface, and the two forms of feature that an encoder can produce."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel

from models.data.arrays import FloatArray, IndexArray
from models.data.batch import InputBatch, Level, Values
from models.data.schema import Column, label_text
from models.errors import GradfitWarning, InvalidInputError
from models.spec.job import JobSpec
from models.spec.sections import Scaling

# The code of a level that training never saw.
UNSEEN = -1
MAX_LEVELS = 20_000
# Rarer levels than these are not stored, and so count as unseen.
MAX_POOLED_LEVELS = 20_000
# Up to this many values are quicker to look up one by one than to reduce to their distinct ones.
MAX_DIRECT_LOOKUPS = 32

Codes: TypeAlias = list[int] | IndexArray


class EncodingOptions(NamedTuple):
    """What a job and its model family ask of the encoders."""

    spec: JobSpec
    """The planned job."""
    centre: bool = True
    """Whether numbers may be shifted as well as scaled."""

    @property
    def scaling(self) -> Scaling:
        return self.spec.preprocessing.scaling

    @property
    def min_level_rows(self) -> int:
        return self.spec.preprocessing.min_level_rows or 1


class NumericFeature(NamedTuple):
    """The description of one numeric feature, whose value is (raw value - centre) / scale."""

    name: str
    column: str
    """The input column that it comes from."""
    centre: float = 0.0
    scale: float = 1.0
    reference: float = 0.0
    """Its encoded value in the row that explanations compare with."""
    is_indicator: bool = False
    """It marks missing values. Such features come after all the others."""
    is_blank: bool = False
    """It is always 0, since its column tells rows apart only by its gaps."""
    had_outliers: bool = False
    """Its column had outliers among the training rows."""
    is_date: bool = False
    """It counts the days to a date, so new rows will often lie beyond the training ones."""


class Vocabulary(BaseModel, frozen=True):
    """The levels of one categorical feature. A missing value is a level like any other."""

    column: str
    """The input column that it comes from."""
    part: str | None = None
    """The part of the column's value that is encoded, such as `month`; None for the whole."""
    levels: list[Level]
    pooled: list[Level] = []
    """Rare levels, which share the code after the last of `levels`."""

    @classmethod
    def fit(
        cls, column: str, values: pa.ChunkedArray, min_rows: int, part: str | None = None
    ) -> Self:
        """Collect the levels of `values`, and pool those with fewer than `min_rows` rows."""
        levels, pooled = cls.count_levels(values, min_rows)
        return cls(column=column, part=part, levels=levels, pooled=pooled)

    @staticmethod
    def count_levels(values: pa.ChunkedArray, min_rows: int) -> tuple[list[Any], list[Any]]:
        """The values that get a code of their own, in order, and those that are pooled."""
        counted = pa.Table.from_struct_array(pc.value_counts(values))
        counted = counted.sort_by([("counts", "descending"), ("values", "ascending")])
        common = min(int((counted["counts"].to_numpy() >= min_rows).sum()), MAX_LEVELS)
        levels = counted["values"][: common + MAX_POOLED_LEVELS].to_pylist()
        if len(levels) == common + 1:
            common += 1  # a pool of one level is that level
        ordered = sorted(levels[:common], key=lambda level: (level is None, level))
        return ordered, levels[common:]

    @property
    def size(self) -> int:
        """The number of different codes."""
        return len(self.levels) + (1 if self.pooled else 0)

    @cached_property
    def code_of(self) -> dict[Level, int]:
        """The code of each known level."""
        codes = {level: code for code, level in enumerate(self.levels)}
        return codes | dict.fromkeys(self.pooled, len(self.levels))

    def names(self) -> list[str]:
        """A name for each code, such as `district=north`."""
        prefix = f"{self.column}.{self.part}" if self.part else self.column
        labels = [level_text(level) for level in self.levels]
        if self.pooled:
            labels.append("(rare)")
        return [f"{prefix}={label}" for label in labels]

    def encode(self, values: Values) -> tuple[Codes, list[Level]]:
        """Each value's code or `UNSEEN`, and the distinct values that were unseen."""
        if isinstance(values, Sequence):
            return self._look_up(values)
        if len(values) <= MAX_DIRECT_LOOKUPS:
            return self._look_up(values.to_pylist())
        encoded = pc.dictionary_encode(values, "encode")
        chunks = getattr(encoded, "chunks", [encoded])  # they all share one dictionary
        codes, unseen = self._look_up(chunks[0].dictionary.to_pylist())
        indexes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
        return np.array(codes, np.int64)[indexes], unseen

    def _look_up(self, values: Sequence[Level]) -> tuple[list[int], list[Level]]:
        code_of = self.code_of
        try:
            return list(map(code_of.__getitem__, values)), []
        except KeyError:
            unseen = [value for value in dict.fromkeys(values) if value not in code_of]
            return [code_of.get(value, UNSEEN) for value in values], unseen


def level_text(level: Level) -> str:
    """A level as it is shown in names and messages."""
    return "(missing)" if level is None else label_text(level)


class OnnxGraph(Protocol):
    """An ONNX graph under construction. Values are named by strings, and inputs by their column."""

    def column(self, name: str) -> Column:
        """The input column of that name."""

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""

    def constant(self, values: NDArray[Any]) -> str:
        """Add a constant."""

    def cast(self, value: str, dtype: DTypeLike) -> str:
        """Convert a value to another type."""

    def stack(self, vectors: Sequence[str]) -> str:
        """Make vectors the columns of a matrix."""


class OnnxFeatures(NamedTuple):
    """The values of an ONNX graph that hold an encoder's features."""

    numbers: str | None = None
    """A matrix of doubles, as `encode_numbers` gives."""
    codes: Sequence[str] = ()
    """Vectors of int64, as `encode_levels` gives."""


class FeatureEncoder(BaseModel, ABC, frozen=True, allow_inf_nan=False):
    """The encoding of all of a model's columns of one kind. Its fields are stored with the model.

    An encoder produces numeric features, categorical features or both. For numeric ones it defines
    `numeric_features` and `encode_numbers`, and for categorical ones `vocabularies` and
    `encode_levels`. In the batches that it is given, `numbers` holds its own number columns.
    """

    kind: str
    """The name under which the class is registered in `models.plugins`."""

    @classmethod
    @abstractmethod
    def accepts(cls, column: Column) -> bool:
        """Whether the column is of this kind."""

    @classmethod
    @abstractmethod
    def fit(
        cls, columns: Sequence[Column], table: pa.Table, rows: IndexArray, options: EncodingOptions
    ) -> Self:
        """Learn the encoding from the training `rows`, whose indexes are in ascending order."""

    @abstractmethod
    def example_row(self) -> dict[str, float | Level]:
        """A typical value for each column, as JSON would give it."""

    def numeric_features(self) -> list[NumericFeature]:
        """A description of each column that `encode_numbers` gives."""
        return []

    def vocabularies(self) -> list[Vocabulary]:
        """The levels of each feature that `encode_levels` gives."""
        return []

    def column_names(self) -> set[str]:
        """The input columns that the encoder reads."""
        numeric = {feature.column for feature in self.numeric_features()}
        return numeric | {vocabulary.column for vocabulary in self.vocabularies()}

    def encode_numbers(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray:
        """(rows, numeric features). What the user should know is appended to `warnings`."""
        return np.empty((len(batch.numbers), 0))

    def encode_levels(self, batch: InputBatch, warnings: list[GradfitWarning]) -> list[Codes]:
        """The codes of each categorical feature, from its vocabulary's `encode`."""
        return []

    def extrapolation(self, batch: InputBatch, warnings: list[GradfitWarning]) -> FloatArray | None:
        """`Features.extrapolation` for its own columns, with a warning for each that is beyond."""
        return None

    def to_onnx(self, graph: OnnxGraph) -> OnnxFeatures:
        """Add the same encoding to an ONNX graph."""
        raise InvalidInputError(
            "onnx_unavailable", f"ONNX cannot hold this model's {self.kind} features."
        )
