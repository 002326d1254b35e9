"""Turns an upload into a typed Arrow file and its profile."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from models.columns import ColumnProfile
from models.errors import InvalidInputError
from service.reading.options import Limits, Parsing, ReadOptions, TableSummary


def ingest(source: Path, destination: Path, options: ReadOptions, limits: Limits) -> TableSummary:
    try:
        table = csv.read_csv(source, convert_options=csv.ConvertOptions(strings_can_be_null=True))
    except pa.ArrowInvalid as error:
        raise InvalidInputError("unreadable_file", str(error)) from error
    arrays, columns = [], []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        values = cells.cast(pa.float64() if numeric else pa.string())
        arrays.append(values)
        columns.append(
            ColumnProfile(
                name=name,
                type="number" if numeric else "category",
                missing=values.null_count,
                distinct=pc.count_distinct(values).as_py(),
                whole=pa.types.is_integer(cells.type),
                **(pc.min_max(values).as_py() if numeric else {}),
            )
        )
    typed = pa.table(arrays, names=table.column_names)
    with pa.ipc.new_file(destination, typed.schema) as writer:
        writer.write_table(typed)
    parsing = Parsing(format="csv", encoding="utf-8", delimiter=",")
    return TableSummary(rows=len(typed), columns=columns, parsing=parsing, warnings=[])
