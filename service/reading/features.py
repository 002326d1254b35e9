"""Reads the input of a prediction with the model's own types."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from models.columns import Column
from models.errors import InvalidInputError, quote_names
from service.reading.options import Limits, Parsing, ReadOptions


def read_columns(
    source: Path, columns: Sequence[Column], options: ReadOptions, limits: Limits, trained: Parsing
) -> pa.Table:
    table = csv.read_csv(source, convert_options=csv.ConvertOptions(strings_can_be_null=True))
    if absent := [column.name for column in columns if column.name not in table.column_names]:
        raise InvalidInputError("missing_features", f"The file lacks {quote_names(absent)}.")
    return pa.table({c.name: read_values(table[c.name].to_pylist(), c) for c in columns})


def read_values(values: list[object], column: Column) -> pa.Array:
    cells = pa.array([None if value is None else str(value) for value in values], pa.string())
    try:
        return cells.cast(pa.float64()) if column.type == "number" else cells
    except pa.ArrowInvalid as error:
        raise InvalidInputError("invalid_values", str(error)) from error
