"""Scored rows as JSON, or as a table in a file format."""

import io
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from models.errors import GradfitWarning
from service.datasets.files import as_json_rows
from service.predictions.scoring import Scored

JSON, CSV = "application/json", "text/csv"
PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"
WRITERS: dict[str, Callable[..., Any]] = {
    CSV: pyarrow.csv.CSVWriter,
    PARQUET: pyarrow.parquet.ParquetWriter,
    "application/x-parquet": pyarrow.parquet.ParquetWriter,
    ARROW: pa.ipc.new_stream,
    "application/vnd.apache.arrow.file": pa.ipc.new_file,
}
MAX_WARNINGS_HEADER = 3000
# What a spreadsheet would run: a leading sign, unless the cell is a plain number.
_FORMULA, _NUMBER = r"^[=+\-@\t\r]", r"^[+-]?[0-9.]+$"


class Reply(NamedTuple):
    content: bytes
    media_type: str = JSON
    headers: dict[str, str] | None = None


def dump_json(answer: object) -> Reply:
    return Reply(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY))


def as_json(scored: Scored) -> dict[str, Any]:
    manifest = scored.model.predictor.manifest
    answer: dict[str, Any] = {"model_id": scored.model.id, "predictions": scored.responses.ravel()}
    if scored.chosen is not None and (classes := manifest.target.classes):
        answer["predictions"] = [classes[index] for index in scored.chosen.tolist()]
        answer["classes"] = classes
        answer["probabilities"] = np.ascontiguousarray(scored.responses)
    if isinstance(scored.ids, pa.Array | pa.ChunkedArray):
        answer["ids"] = [row["id"] for row in as_json_rows(pa.table({"id": scored.ids}))]
    elif scored.ids is not None:
        answer["ids"] = scored.ids
    if scored.intervals is not None:
        answer["intervals"] = scored.intervals
    if scored.explanation:
        names = [column.name for column in manifest.encoder.inputs]
        rows = scored.explanation.contributions.tolist()
        answer["base_values"] = scored.explanation.base_values
        answer["contributions"] = [dict(zip(names, row, strict=True)) for row in rows]
    answer["warnings"] = [warning.model_dump() for warning in scored.warnings]
    return answer


def as_table(scored: Scored) -> pa.Table:
    manifest = scored.model.predictor.manifest
    columns: dict[str, Any] = {"prediction": scored.responses[:, 0]}
    if classes := manifest.target.classes:
        columns["prediction"] = pa.array(classes).take(scored.chosen)
        columns |= {f"probability_{c}": p for c, p in zip(classes, scored.responses.T, strict=True)}
    if scored.intervals is not None:
        columns["lower"], columns["upper"] = scored.intervals.T
    if scored.explanation:
        columns["base_value"] = scored.explanation.base_values
        by_column = zip(manifest.encoder.inputs, scored.explanation.contributions.T, strict=True)
        columns |= {f"contribution_{column.name}": values for column, values in by_column}
    if (name := scored.options.id_column) is not None:
        columns = {f"id_{name}" if name in columns else name: _as_array(scored.ids), **columns}
    return pa.table(columns)


def _as_array(ids: Any) -> pa.Array | pa.ChunkedArray:
    if not isinstance(ids, Sequence):
        return ids
    with suppress(pa.ArrowException, OverflowError):  # JSON lets types be mixed
        return pa.array(ids)
    return pa.array([None if value is None else str(value) for value in ids], pa.string())


def write_reply(scored: Scored, media_type: str) -> Reply:
    if media_type == JSON:
        return dump_json(as_json(scored))
    writer = TableWriter(media_type)
    content = writer.write(as_table(scored)) + writer.close()
    return Reply(content, media_type, table_headers(scored.model.id, scored.warnings))


def table_headers(model_id: str, warnings: list[GradfitWarning]) -> dict[str, str]:
    """What a JSON answer has beside its rows. The warnings are ASCII, and as many as fit."""
    listed = [warning.model_dump() for warning in warnings]
    while len(json.dumps(listed)) > MAX_WARNINGS_HEADER:
        listed.pop()
    return {"Gradfit-Model-Id": model_id, "Gradfit-Warnings": json.dumps(listed)}


class TableWriter:
    """Gives back a file's bytes piece by piece, as its tables are written."""

    def __init__(self, media_type: str) -> None:
        self._media_type, self._sink = media_type, io.BytesIO()
        self._writer: Any = None

    def write(self, table: pa.Table) -> bytes:
        if self._media_type == CSV:
            names = _inert(pa.array(table.column_names)).to_pylist()
            table = pa.table([_inert(column) for column in table.columns], names)
        self._writer = self._writer or WRITERS[self._media_type](self._sink, table.schema)
        self._writer.write_table(table)
        return self._drain()

    def close(self) -> bytes:
        self._writer.close()
        return self._drain()

    def _drain(self) -> bytes:
        # Arrow's writers count their own position, so the sink may be emptied under them.
        written = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return written


def _inert(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if not pa.types.is_string(cells.type):
        return cells
    formula, number = (pc.match_substring_regex(cells, pattern) for pattern in (_FORMULA, _NUMBER))
    return pc.if_else(
        pc.and_not(formula, number), pc.binary_join_element_wise("'", cells, ""), cells
    )
