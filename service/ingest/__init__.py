"""Reads tables as people save them: bytes in, typed Arrow columns out."""

from service.ingest.conventions import admits_unit, refuse_fractions
from service.ingest.features import missing_features, read_columns, read_values
from service.ingest.ingestion import ingest
from service.ingest.options import Limits, Parsing, ReadOptions, TableSummary

__all__ = [
    "Limits",
    "Parsing",
    "ReadOptions",
    "TableSummary",
    "admits_unit",
    "ingest",
    "missing_features",
    "read_columns",
    "read_values",
    "refuse_fractions",
]
