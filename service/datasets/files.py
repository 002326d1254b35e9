"""A dataset's files: the original upload, and a typed Arrow copy."""

from datetime import datetime, time
from typing import Any

import pyarrow as pa

from models.errors import UnsupportedFormatError
from service.db.tables import Dataset
from service.errors import files_missing
from service.storage.backends import Storage

# Format 1 holds times in UTC. Format 2 holds the clock as written: see `Notation.local_time`.
FORMAT_VERSION = 2
ORIGINAL = "original"
TABLE = "table.arrow"


def folder_key(dataset_id: str) -> str:
    return f"datasets/{dataset_id}"


def map_table(storage: Storage, dataset: Dataset) -> pa.Table:
    """A dataset's table, memory-mapped so that only the parts that are used are read."""
    if dataset.format_version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            "newer_format",
            f"The dataset is stored in format {dataset.format_version}, and this gradfit reads "
            f"formats up to {FORMAT_VERSION}. Upgrade gradfit.",
        )
    try:
        path = storage.local_path(f"{folder_key(dataset.id)}/{TABLE}")
        with pa.memory_map(str(path)) as source:
            return pa.ipc.open_file(source).read_all()
    except FileNotFoundError:
        raise files_missing("dataset", dataset.id) from None


def as_json_rows(table: pa.Table) -> list[dict[str, Any]]:
    """A table's rows, with dates as ISO 8601 text and whole numbers as integers."""
    return [{name: _as_json(cell) for name, cell in row.items()} for row in table.to_pylist()]


def _as_json(cell: object) -> object:
    if isinstance(cell, datetime):
        is_midnight = cell.time() == time()
        return cell.date().isoformat() if is_midnight else cell.isoformat()
    # Beyond 2**53 a float has lost digits, which an integer would pretend to have.
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell
