"""JSON rows or columns as a model's cells.

Real numbers and known levels are taken as they are; anything else goes to the table reader.
"""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from math import nan
from operator import itemgetter
from typing import Any

import numpy as np

from models.cells import Cells, Floats, Values
from models.columns import Column
from models.encoder import Encoder
from models.errors import CellError, InvalidInputError, quote_names
from service.reading import read_values


class JsonReader:
    def __init__(self, encoder: Encoder) -> None:
        self._numbers = [column for column in encoder.inputs if column.type == "number"]
        self._others = [column for column in encoder.inputs if column.type != "number"]
        self._names = [column.name for column in self._numbers + self._others]
        # The repeated name makes the result a tuple even for one column; it is never used.
        self._pick = itemgetter(*self._names, self._names[0])
        self._known = {f.column: f.code_of.keys() for f in encoder.categories if f.part is None}
        self._markers = [
            (index, column.notation.missing_numbers)
            for index, column in enumerate(self._numbers)
            if column.notation.missing_numbers
        ]

    def from_rows(self, rows: Any) -> Cells:
        if not isinstance(rows, list):
            raise _misshapen("rows must be a list of objects.")
        try:
            picked = list(map(self._pick, rows))
        except (KeyError, TypeError):
            picked = [self._pick_carefully(row, index) for index, row in enumerate(rows)]
        return self._cells(list(zip(*picked, strict=True)) or [()] * len(self._names))

    def from_columns(self, columns: Any) -> Cells:
        picked = self._pick_carefully(columns, None)
        if not all(isinstance(values, list) for values in picked):
            raise _misshapen("Each of columns must be a list of values.")
        for name, values in zip(self._names, picked, strict=False):
            if len(values) != len(picked[0]):
                raise _misshapen(
                    f"Columns must be equally long, but {self._names[0]!r} has {len(picked[0])} "
                    f"values and {name!r} has {len(values)}."
                )
        return self._cells(picked)

    def _pick_carefully(self, record: Any, row: int | None) -> Sequence[Any]:
        place = "columns" if row is None else f"Row {row}"
        if not isinstance(record, dict):
            raise _misshapen(f"{place} must be an object, with the columns' names as keys.")
        record = {name.strip(): value for name, value in record.items()} | record
        if absent := [name for name in self._names if name not in record]:
            raise InvalidInputError(
                "missing_features",
                f"{place} lacks the features {quote_names(absent)}. Send null if unknown.",
                [CellError(row=row, column=name, message="The model needs it.") for name in absent],
            )
        picked: Sequence[Any] = self._pick(record)
        return picked

    def _cells(self, columns: Sequence[Sequence[Any]]) -> Cells:
        count = len(self._numbers)
        numbers = self._read_numbers(columns[:count]).reshape(count, len(columns[0]))
        for index, markers in self._markers:
            numbers[index, np.isin(numbers[index], markers)] = nan
        others = zip(self._others, columns[count:], strict=False)
        return Cells(numbers.T, {c.name: self._read_other(values, c) for c, values in others})

    def _read_numbers(self, columns: Sequence[Sequence[Any]]) -> Floats:
        try:
            return np.frombuffer(array("d", list(chain.from_iterable(columns))))
        except TypeError:
            return np.concatenate(list(map(_read_number_column, columns, self._numbers)))

    def _read_other(self, values: Sequence[Any], column: Column) -> Values:
        with suppress(TypeError):  # a list or an object for a value
            if column.name in self._known and self._known[column.name] >= set(values):
                return values
        typed = read_values(list(values), column)
        return typed if column.type == "datetime" else typed.to_pylist()


def _read_number_column(values: Sequence[Any], column: Column) -> Floats:
    try:
        return np.frombuffer(array("d", [nan if value is None else value for value in values]))
    except TypeError:
        return np.asarray(read_values(list(values), column).to_numpy(zero_copy_only=False))


def _misshapen(detail: str) -> InvalidInputError:
    return InvalidInputError("invalid_request", detail)
