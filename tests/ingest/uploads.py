"""Sends files through the reader, and builds the binary ones."""

import io
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from service.ingest import Limits, ReadOptions, TableSummary, cast_json, ingest, read_columns

DEFAULT_LIMITS = Limits()


@dataclass
class Uploaded:
    summary: TableSummary
    table: pa.Table
    folder: Path

    @property
    def values(self):
        return self.table.to_pydict()

    @property
    def types(self):
        return [column.type for column in self.summary.columns]

    @property
    def warnings(self):
        return {warning.code: warning.message for warning in self.summary.warnings}

    def column(self, name):
        return next(column for column in self.summary.columns if column.name == name)

    def predict(self, content, features=None, **options):
        """The values that a model of this table would be given for a file."""
        columns = [self.column(name) for name in features or self.table.column_names]
        source = _as_file(content, self.folder)
        trained = self.summary.parsing
        table, _ = read_columns(source, columns, ReadOptions(**options), DEFAULT_LIMITS, trained)
        return table.to_pydict()

    def predict_json(self, name, *values):
        return cast_json(list(values), self.column(name)).to_pylist()


@dataclass
class Uploader:
    folder: Path

    def __call__(self, content, limits=DEFAULT_LIMITS, **options):
        stored = self.folder / "table.arrow"
        summary = ingest(_as_file(content, self.folder), stored, ReadOptions(**options), limits)
        return Uploaded(summary, pa.ipc.open_file(stored.read_bytes()).read_all(), self.folder)

    def column(self, cells, **options):
        """Upload these cells as column x of a comma-separated file."""
        return self("x,n\n" + "".join(f'"{cell}",1\n' for cell in cells), **options)


def _as_file(content, folder):
    if isinstance(content, Path):
        return content
    source = folder / "upload"
    source.write_bytes(content.encode() if isinstance(content, str) else content)
    return source


def workbook(engine="openpyxl", **sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine=engine) as writer:
        for name, rows in sheets.items():
            padded = zip(*zip_longest(*rows), strict=True)
            pd.DataFrame(padded).to_excel(writer, sheet_name=name, header=False, index=False)
    return buffer.getvalue()


def parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def arrow(columns, open_writer=pa.ipc.new_file, compression=None):
    table, buffer = pa.table(columns), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with open_writer(buffer, table.schema, options=options) as writer:
        writer.write_table(table)
    return buffer.getvalue()
