"""Reads tables as people save them: bytes in, typed Arrow columns out."""

from service.reading.features import read_columns, read_values
from service.reading.ingestion import ingest
from service.reading.options import Limits, Parsing, ReadOptions, TableSummary

__all__ = [
    "Limits",
    "Parsing",
    "ReadOptions",
    "TableSummary",
    "ingest",
    "read_columns",
    "read_values",
]
