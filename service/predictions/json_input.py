"""JSON rows or columns as a model's cells.

Real numbers and known levels are taken as they are; anything else goes to the table reader.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import starmap
from math import nan
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from models.cells import FloatArray, InputBatch, Values
from models.columns import Column
from models.encoder import Encoder
from models.errors import GradfitWarning, InvalidInputError, quote_names
from service.ingest import cast_json, missing_features


class Input(NamedTuple):
    cells: InputBatch
    ids: Any = None
    """The values of `id_column`: a list, or an Arrow array."""
    warnings: Sequence[GradfitWarning] = ()


class SlowInputError(Exception):
    """The reader has given up, since converting so many cells would take too long."""


class JsonReader:
    def __init__(self, encoder: Encoder, most_cells: float) -> None:
        self._most_converted_rows = max(1, most_cells / len(encoder.inputs))
        self._numbers = [column for column in encoder.inputs if column.type == "number"]
        self._others = [column for column in encoder.inputs if column.type != "number"]
        self._names = [column.name for column in self._numbers + self._others]
        self._pick_numbers = _picker(self._names[: len(self._numbers)])
        self._known = {f.column: set(f.code_of) for f in encoder.categories if f.part is None}

    def read(self, rows: Any, columns: Any, id_column: str | None) -> Input:
        """One of `rows` and `columns` is None."""
        cells = self._from_columns(columns) if rows is None else self._from_rows(rows)
        return Input(cells, None if id_column is None else _ids(rows, columns, id_column, cells))

    def _from_rows(self, rows: Any) -> InputBatch:
        if not isinstance(rows, list):
            raise _misshapen("rows must be a list of objects.")
        try:
            return self._cells_of_rows(rows)
        except (KeyError, TypeError):
            return self._cells_of_rows([self._checked(row, at) for at, row in enumerate(rows)])

    def _cells_of_rows(self, rows: list[dict[str, Any]]) -> InputBatch:
        others = [[row[column.name] for row in rows] for column in self._others]
        by_row = list(map(self._pick_numbers, rows))
        try:
            numbers = _as_floats(by_row, len(self._numbers))
        except struct.error:
            numbers = self._read_numbers(list(zip(*by_row, strict=True)), len(rows))
        return self._cells(numbers, others)

    def _from_columns(self, columns: Any) -> InputBatch:
        picked = list(map(self._checked(columns, None).get, self._names))
        if not all(isinstance(values, list) for values in picked):
            raise _misshapen("Each of columns must be a list of values.")
        for name, values in zip(self._names, picked, strict=True):
            if len(values) != len(picked[0]):
                raise _misshapen(
                    f"Columns must be equally long, but {self._names[0]!r} has {len(picked[0])} "
                    f"values and {name!r} has {len(values)}."
                )
        count = len(self._numbers)
        return self._cells(self._read_numbers(picked[:count], len(picked[0])), picked[count:])

    def _checked(self, record: Any, row: int | None) -> Any:
        """The record with its names trimmed, if it has every column."""
        place = "columns" if row is None else f"Row {row}"
        if not isinstance(record, dict):
            raise _misshapen(f"{place} must be an object, with the columns' names as keys.")
        record = {name.strip(): value for name, value in record.items()} | record
        if absent := [name for name in self._names if name not in record]:
            raise missing_features(place, absent, row)
        return record

    def _cells(self, numbers: FloatArray, others: Sequence[Sequence[Any]]) -> InputBatch:
        named = zip(self._others, others, strict=True)
        return InputBatch(numbers, {c.name: self._read_other(values, c) for c, values in named})

    def _read_numbers(self, columns: Sequence[Sequence[Any]], rows: int) -> FloatArray:
        try:
            return _as_floats(columns, rows).T
        except struct.error:
            return np.array(list(map(self._read_number_column, columns, self._numbers))).T

    def _read_number_column(self, values: Sequence[Any], column: Column) -> FloatArray:
        try:
            return np.frombuffer(_packer(len(values))(*[nan if v is None else v for v in values]))
        except struct.error:
            return np.asarray(self._convert(values, column).to_numpy(zero_copy_only=False))

    def _read_other(self, values: Sequence[Any], column: Column) -> Values:
        try:
            if column.name in self._known and self._known[column.name].issuperset(values):
                return values
        except TypeError:  # a list or an object for a value
            pass
        return self._convert(values, column)

    def _convert(self, values: Sequence[Any], column: Column) -> pa.Array:
        if len(values) > self._most_converted_rows:
            raise SlowInputError
        return cast_json(list(values), column)


def _picker(names: list[str]) -> Callable[[Any], Sequence[Any]]:
    """`itemgetter`, which would give no tuple for fewer than two names."""
    return itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names]


def _as_floats(lines: Sequence[Sequence[Any]], length: int) -> FloatArray:
    """`struct` is four times as fast as NumPy here, and does not take text for a number."""
    packed = b"".join(starmap(_packer(length), lines))
    return np.ndarray((len(lines), length), np.float64, packed)


@lru_cache(maxsize=64)
def _packer(length: int) -> Callable[..., bytes]:
    return struct.Struct(f"{length}d").pack


def _ids(rows: Any, columns: Any, name: str, cells: InputBatch) -> list[Any]:
    ids = columns.get(name) if rows is None else [row[name] for row in rows if name in row]
    if not isinstance(ids, list) or len(ids) != len(cells.numbers):
        raise _misshapen(f"Every row needs a value in the id_column {quote_names([name])}.")
    if {list, dict} & set(map(type, ids)):
        raise _misshapen(f"The id_column {quote_names([name])} cannot hold lists or objects.")
    return ids


def _misshapen(detail: str) -> InvalidInputError:
    return InvalidInputError("invalid_request", detail)
