"""The table reader: the bytes of a file in, typed Arrow columns out.

`upload` guesses a file's types, and `prediction` takes them from a model. Both stand on these
parts, each of which imports only those after it: `revision`, `inference` and `profiling`,
`formats`, `values`.
"""

from service.ingest.inference.scan import PARSE_FAILURES
from service.ingest.options import Limits, Parsing, ReadOptions, TableSummary
from service.ingest.prediction import has_same_rows, has_same_values, missing_features, read_columns
from service.ingest.upload import ingest, read_column_again, upload_options
from service.ingest.values.ambiguity import refuse_fractions
from service.ingest.values.casting import (
    admits_unit,
    cast_json,
    null_missing_numbers,
    recast,
    with_notation,
)
from service.ingest.values.levels import TrainedLevels, match_levels, trained_levels

__all__ = [
    "PARSE_FAILURES",
    "Limits",
    "Parsing",
    "ReadOptions",
    "TableSummary",
    "TrainedLevels",
    "admits_unit",
    "cast_json",
    "has_same_rows",
    "has_same_values",
    "ingest",
    "match_levels",
    "missing_features",
    "null_missing_numbers",
    "read_column_again",
    "read_columns",
    "recast",
    "refuse_fractions",
    "trained_levels",
    "upload_options",
    "with_notation",
]
