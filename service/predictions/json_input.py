"""Reads JSON rows or columns as a model's inputs.

Values that casting would not alter take a fast path: finite numbers in a number column, and trained
levels. A column that holds anything else goes through the casting rules, as a file's cells do.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import starmap
from math import nan
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from models.data.arrays import FloatArray
from models.data.batch import InputBatch, Values
from models.data.schema import Column
from models.errors import GradfitWarning, InvalidInputError, quote_names
from models.features.preprocessor import Preprocessor
from service.ingest import cast_json, missing_features, trained_levels

JsonValues = Sequence[Any]

# Up to this many values, searching all for a boolean is faster than asking NumPy where to search.
MAX_VALUES_SEARCHED = 200


class PredictionInputs(NamedTuple):
    """The rows of one request, cast to the model's types."""

    cells: InputBatch
    ids: Any = None
    """The values of `id_column`: a list, or an Arrow array."""
    warnings: Sequence[GradfitWarning] = ()


class SlowInputError(Exception):
    """The request needs more casting than this reader may do, and should go to a pool process."""


class JsonReader:
    """The reader of one model's JSON input.

    It raises `SlowInputError` rather than cast a column of a request with over `max_cells` cells.
    """

    def __init__(self, preprocessor: Preprocessor, max_cells: float) -> None:
        self._max_cast_rows = max(1, max_cells / len(preprocessor.inputs))
        self._numbers = [column for column in preprocessor.inputs if column.type == "number"]
        self._others = [column for column in preprocessor.inputs if column.type != "number"]
        self._names = [column.name for column in self._numbers + self._others]
        self._pick_numbers = _picker([column.name for column in self._numbers])
        self._other_getters = [itemgetter(column.name) for column in self._others]
        self._levels = trained_levels(preprocessor)
        self._missing_markers = [
            (index, marker)
            for index, column in enumerate(self._numbers)
            for marker in column.notation.missing_numbers
        ]

    def read(self, rows: Any, columns: Any, id_column: str | None) -> PredictionInputs:
        """Read a list of `rows`, or if that is None an object of `columns`."""
        cells = self._from_columns(columns) if rows is None else self._from_rows(rows)
        if id_column is None:
            return PredictionInputs(cells)
        return PredictionInputs(cells, _read_ids(rows, columns, id_column, len(cells.numbers)))

    def _from_rows(self, rows: Any) -> InputBatch:
        if not isinstance(rows, list):
            raise _invalid_request("rows must be a list of objects.")
        try:
            return self._from_complete_rows(rows)
        except (KeyError, TypeError):
            # Checking each row is slow, so it waits until one has turned out to need it.
            checked = [self._check_record(row, index) for index, row in enumerate(rows)]
            return self._from_complete_rows(checked)

    def _from_complete_rows(self, rows: list[dict[str, Any]]) -> InputBatch:
        others = [list(map(getter, rows)) for getter in self._other_getters]
        number_rows = list(map(self._pick_numbers, rows))
        numbers = _pack_rows(number_rows, len(self._numbers))
        if numbers is None:
            numbers = self._read_numbers(list(zip(*number_rows, strict=True)), len(rows))
        return self._to_batch(numbers, others)

    def _from_columns(self, columns: Any) -> InputBatch:
        columns = self._check_record(columns, None)
        picked = [columns[name] for name in self._names]
        if not all(isinstance(values, list) for values in picked):
            raise _invalid_request("Each of columns must be a list of values.")
        rows = len(picked[0])
        for name, values in zip(self._names, picked, strict=True):
            if len(values) != rows:
                raise _invalid_request(
                    f"Columns must be equally long, but {self._names[0]!r} has {rows} "
                    f"values and {name!r} has {len(values)}."
                )
        count = len(self._numbers)
        numbers = _pack_columns(picked[:count], rows)
        if numbers is None:
            numbers = self._read_numbers(picked[:count], rows)
        return self._to_batch(numbers, picked[count:])

    def _check_record(self, record: Any, row: int | None) -> dict[str, Any]:
        """A row, or the object of columns, with its names trimmed. It must have every input."""
        place = "columns" if row is None else f"Row {row}"
        if not isinstance(record, dict):
            raise _invalid_request(f"{place} must be an object, with the columns' names as keys.")
        trimmed: dict[str, Any] = {name.strip(): value for name, value in record.items()}
        trimmed.update(record)
        if absent := [name for name in self._names if name not in trimmed]:
            raise missing_features(place, absent, row)
        return trimmed

    def _to_batch(self, numbers: FloatArray, others: Sequence[JsonValues]) -> InputBatch:
        if self._missing_markers:
            numbers = numbers.copy(order="K")  # Packed numbers are read-only.
            for index, marker in self._missing_markers:
                values = numbers[:, index]
                values[values == marker] = nan
        by_name = {
            column.name: self._read_other(values, column)
            for column, values in zip(self._others, others, strict=True)
        }
        return InputBatch(numbers, by_name)

    def _read_numbers(self, columns: Sequence[JsonValues], rows: int) -> FloatArray:
        """Read number columns one by one, so that only those that need it are cast."""
        numbers = np.empty((len(columns), rows))
        for index, (column, values) in enumerate(zip(self._numbers, columns, strict=True)):
            with_nan = [nan if value is None else value for value in values]
            packed = _pack_columns([with_nan], rows)
            if packed is None:
                numbers[index] = self._cast(values, column).to_numpy(zero_copy_only=False)
            else:
                numbers[index] = packed[:, 0]
        return numbers.T

    def _read_other(self, values: JsonValues, column: Column) -> Values:
        levels = self._levels.get(column.name)
        if levels is None:
            return self._cast(values, column)
        if levels.includes(values):
            return values
        return levels.match(self._cast(values, column))

    def _cast(self, values: JsonValues, column: Column) -> pa.Array:
        if len(values) > self._max_cast_rows:
            raise SlowInputError
        return cast_json(values, column)


def _picker(names: list[str]) -> Callable[[Any], JsonValues]:
    """A function that picks these values from a row. `itemgetter` gives no tuple for one name."""
    if len(names) > 1:
        return itemgetter(*names)
    return lambda row: [row[name] for name in names]


def _pack_rows(rows: Sequence[JsonValues], width: int) -> FloatArray | None:
    """The rows as a matrix, or None unless every value is a number."""
    numbers = _pack(rows, width)
    if numbers is None:
        return None
    if numbers.size > MAX_VALUES_SEARCHED:
        suspects = _columns_with_zero_or_one(numbers)
        if not suspects:
            return numbers
        if len(suspects) < width:
            rows = list(map(itemgetter(*suspects), rows))
    return None if _has_boolean(rows) else numbers


def _pack_columns(columns: Sequence[JsonValues], rows: int) -> FloatArray | None:
    """The columns as a matrix of `rows` rows, or None unless every value is a number."""
    packed = _pack(columns, rows)
    if packed is None:
        return None
    numbers = packed.T
    if numbers.size > MAX_VALUES_SEARCHED:
        columns = [columns[index] for index in _columns_with_zero_or_one(numbers)]
    return None if _has_boolean(columns) else numbers


def _pack(lists: Sequence[JsonValues], length: int) -> FloatArray | None:
    """Equally long lists as a matrix, or None if a value is neither a number nor a boolean.

    `struct` is four times as fast as NumPy here, and does not take a string for a number.
    """
    try:
        content = b"".join(starmap(_packer(length), lists))
    except struct.error:
        return None
    return np.ndarray((len(lists), length), np.float64, content)


def _columns_with_zero_or_one(numbers: FloatArray) -> list[int]:
    """The only columns that may have held a boolean, which `struct` packs as 0 or 1."""
    is_zero_or_one = (numbers == 0) | (numbers == 1)
    if not is_zero_or_one.any():
        return []
    columns: list[int] = np.flatnonzero(is_zero_or_one.any(axis=0)).tolist()
    return columns


def _has_boolean(numbers: JsonValues) -> bool:
    """Whether nested lists of numbers hold a boolean.

    Writing them as JSON is several times as fast as taking the type of each, and only `true` and
    `false` put these letters into it.
    """
    text = orjson.dumps(numbers)
    return b"t" in text or b"f" in text


@lru_cache(maxsize=64)
def _packer(length: int) -> Callable[..., bytes]:
    return struct.Struct(f"{length}d").pack


def _read_ids(rows: Any, columns: Any, name: str, count: int) -> list[Any]:
    ids = columns.get(name) if rows is None else [row[name] for row in rows if name in row]
    if not isinstance(ids, list) or len(ids) != count:
        raise _invalid_request(f"Every row needs a value in the id_column {quote_names([name])}.")
    if {list, dict} & set(map(type, ids)):
        raise _invalid_request(f"The id_column {quote_names([name])} cannot hold lists or objects.")
    return ids


def _invalid_request(detail: str) -> InvalidInputError:
    return InvalidInputError("invalid_request", detail)
