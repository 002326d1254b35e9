"""The values of number columns as levels, for `preprocessing.also_as_levels`."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from models.data.arrays import FloatArray, IndexArray
from models.data.batch import Level
from models.features.base import UNSEEN, OnnxGraph, Vocabulary

# Stands for a missing value in look-ups, since NaN equals nothing. No input is infinite.
MISSING_KEY = np.inf


class NumberLevels(BaseModel, frozen=True):
    """The vocabulary of one number column. Its levels are the numbers as text."""

    index: int
    """The column's place among its encoder's columns."""
    vocabulary: Vocabulary

    @classmethod
    def fit(cls, index: int, column: str, values: FloatArray, min_rows: int) -> Self:
        # Adding 0 makes -0 the same level as 0.
        cells = pa.chunked_array([pa.array(values + 0.0, from_pandas=True)])
        levels, pooled = Vocabulary.count_levels(cells, min_rows)
        vocabulary = Vocabulary(
            column=column, levels=list(map(_as_level, levels)), pooled=list(map(_as_level, pooled))
        )
        return cls(index=index, vocabulary=vocabulary)

    def keys(self) -> FloatArray:
        """The known values, in the order of `codes`."""
        levels = self.vocabulary.code_of
        return np.array([MISSING_KEY if level is None else float(level) for level in levels])

    def codes(self) -> IndexArray:
        return np.array(list(self.vocabulary.code_of.values()), np.int64)

    def encode_in_onnx(self, graph: OnnxGraph, values: str) -> str:
        """The codes for a matrix of all the encoder's values, with `MISSING_KEY` in its gaps."""
        # ONNX's own look-up has single-precision keys, so each value is compared with every key.
        column = graph.node("Gather", values, graph.constant(np.array([self.index])), axis=1)
        matches = graph.cast(graph.node("Equal", column, graph.constant(self.keys())), np.int64)
        offset = graph.node("MatMul", matches, graph.constant(self.codes() - UNSEEN))
        return graph.node("Add", offset, graph.constant(np.array(UNSEEN)))


def _as_level(value: float | None) -> Level:
    return None if value is None else repr(value).removesuffix(".0")


class LevelLookup:
    """Finds the codes of several number columns in one binary search.

    A key is a complex number, whose real part is the column's index and whose imaginary part is
    the value. NumPy sorts such keys by column, and then by value.
    """

    def __init__(self, columns: Sequence[NumberLevels]) -> None:
        self._indexes = np.array([column.index for column in columns])
        keys = np.concatenate([_complex(column.index, column.keys()) for column in columns])
        order = keys.argsort()
        self._keys = keys[order]
        self._codes = np.concatenate([column.codes() for column in columns])[order]

    def encode(self, values: FloatArray) -> IndexArray:
        """(rows, columns) codes, from all the encoder's values with `MISSING_KEY` in the gaps."""
        wanted = _complex(self._indexes, values.take(self._indexes, axis=1))
        found = self._keys[:-1].searchsorted(wanted)  # never past the last key
        return np.where(self._keys[found] == wanted, self._codes[found], UNSEEN)


def _complex(real: int | IndexArray, imaginary: FloatArray) -> NDArray[np.complex128]:
    """`real + 1j * imaginary`, in which an infinite imaginary part would spoil the real one."""
    keys = np.empty(imaginary.shape, np.complex128)
    keys.real = real
    keys.imag = imaginary
    return keys
