"""The native protocol's responses: scored rows as JSON, or as a CSV, Parquet or Arrow table."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from models.errors import GradfitWarning
from service.datasets.files import as_json_rows
from service.predictions.scoring import ScoredBatch

JSON = "application/json"
CSV = "text/csv"
PARQUET = "application/vnd.apache.parquet"
ARROW = "application/vnd.apache.arrow.stream"
WRITERS: dict[str, Callable[..., Any]] = {
    CSV: pyarrow.csv.CSVWriter,
    PARQUET: pyarrow.parquet.ParquetWriter,
    "application/x-parquet": pyarrow.parquet.ParquetWriter,
    ARROW: pa.ipc.new_stream,
    "application/vnd.apache.arrow.file": pa.ipc.new_file,
}
MAX_WARNINGS_HEADER_BYTES = 3000
# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain number.
_FORMULA_START = r"^[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+-]?[0-9.]+$"


class EncodedResponse(NamedTuple):
    """A response's body and headers, in a form that a pool process can send back."""

    content: bytes
    media_type: str = JSON
    headers: dict[str, str] | None = None


def encode_response(result: ScoredBatch, media_type: str) -> EncodedResponse:
    """The response in `media_type`, which is JSON or one of `WRITERS`."""
    if media_type == JSON:
        return encode_json(as_json(result))
    writer = StreamingTableWriter(media_type)
    content = writer.write(as_table(result)) + writer.close()
    return EncodedResponse(content, media_type, table_headers(result.model.id, result.warnings))


def encode_json(document: object) -> EncodedResponse:
    """A JSON response. The document may hold contiguous NumPy arrays."""
    return EncodedResponse(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))


def as_json(result: ScoredBatch) -> dict[str, Any]:
    """The fields of `PredictionRead`, with numbers left in NumPy arrays for speed."""
    manifest = result.model.predictor.manifest
    classes = manifest.target.classes
    document: dict[str, Any] = {"model_id": result.model.id}
    if classes and result.class_indices is not None:
        document["predictions"] = [classes[index] for index in result.class_indices.tolist()]
        document["classes"] = classes
        document["probabilities"] = np.ascontiguousarray(result.y_pred)
    else:
        document["predictions"] = result.y_pred.ravel()
    if result.ids is not None:
        document["ids"] = _ids_as_list(result.ids)
    if result.intervals is not None:
        document["intervals"] = result.intervals
    if result.explanation:
        names = [column.name for column in manifest.preprocessor.inputs]
        rows = result.explanation.contributions.tolist()
        document["base_values"] = result.explanation.base_values
        document["contributions"] = [dict(zip(names, row, strict=True)) for row in rows]
    document["warnings"] = [warning.model_dump() for warning in result.warnings]
    return document


def as_table(result: ScoredBatch) -> pa.Table:
    """The results as a table, with one row for each input row."""
    manifest = result.model.predictor.manifest
    classes = manifest.target.classes
    columns: dict[str, Any] = {}
    if classes:
        columns["prediction"] = pa.array(classes).take(result.class_indices)
        for label, probabilities in zip(classes, result.y_pred.T, strict=True):
            columns[f"probability_{label}"] = probabilities
    else:
        columns["prediction"] = result.y_pred[:, 0]
    if result.intervals is not None:
        columns["lower"], columns["upper"] = result.intervals.T
    if result.explanation:
        columns["base_value"] = result.explanation.base_values
        contributions = result.explanation.contributions.T
        for column, values in zip(manifest.preprocessor.inputs, contributions, strict=True):
            columns[f"contribution_{column.name}"] = values
    id_name = result.options.id_column
    if id_name is not None:
        if id_name in columns:
            id_name = f"id_{id_name}"
        columns = {id_name: _ids_as_array(result.ids), **columns}
    return pa.table(columns)


def _ids_as_list(ids: Any) -> Any:
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return [row["id"] for row in as_json_rows(pa.table({"id": ids}))]
    return ids


def _ids_as_array(ids: Any) -> pa.Array | pa.ChunkedArray:
    if not isinstance(ids, Sequence):
        return ids
    try:
        return pa.array(ids)
    except (pa.ArrowException, OverflowError):
        # JSON may mix types in a column, or hold integers too large for Arrow.
        return pa.array([None if value is None else str(value) for value in ids], pa.string())


def table_headers(model_id: str, warnings: list[GradfitWarning]) -> dict[str, str]:
    """The headers that carry the model's id, and as many warnings as fit, beside a table."""
    listed = [warning.model_dump() for warning in warnings]
    # The standard library's encoder escapes everything outside ASCII, as a header requires.
    while len(json.dumps(listed)) > MAX_WARNINGS_HEADER_BYTES:
        listed.pop()
    return {"Gradfit-Model-Id": model_id, "Gradfit-Warnings": json.dumps(listed)}


class StreamingTableWriter:
    """An incremental encoder of one table file. Each call returns the file's next bytes."""

    def __init__(self, media_type: str) -> None:
        self._media_type = media_type
        self._sink = io.BytesIO()
        self._writer: Any = None

    def write(self, table: pa.Table) -> bytes:
        if self._media_type == CSV:
            names = _escape_formulas(pa.array(table.column_names)).to_pylist()
            table = pa.table([_escape_formulas(column) for column in table.columns], names)
        if self._writer is None:
            self._writer = WRITERS[self._media_type](self._sink, table.schema)
        self._writer.write_table(table)
        return self._drain()

    def close(self) -> bytes:
        self._writer.close()
        return self._drain()

    def _drain(self) -> bytes:
        # Arrow's writers track their position themselves, so emptying the sink does no harm.
        written = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return written


def _escape_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if not pa.types.is_string(cells.type):
        return cells
    starts_like_formula = pc.match_substring_regex(cells, _FORMULA_START)
    is_number = pc.match_substring_regex(cells, _PLAIN_NUMBER)
    escaped = pc.binary_join_element_wise("'", cells, "")
    return pc.if_else(pc.and_not(starts_like_formula, is_number), escaped, cells)
