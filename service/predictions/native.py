"""gradfit's own protocol: JSON rows or columns, or a file."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from models.cells import batch_from_table
from models.columns import Column
from service.http.bodies import parse_json, validate
from service.ingest import read_columns
from service.predictions.cache import ServedModel
from service.predictions.handler import Question
from service.predictions.json_input import Input
from service.predictions.outputs import write_reply
from service.predictions.schemas import FileQuery, PredictRequest
from service.runtime.pool import reading_limits
from service.runtime.resources import resources

# A file's rows are held in memory, unlike an upload's, so it may expand only this far.
EXPANSION = 8


def parse_body(media_type: str, body: bytes) -> Question:
    request = validate(PredictRequest, parse_json(body))

    def read(model: ServedModel) -> Input:
        return model.json_reader.read(request.rows, request.columns, request.id_column)

    return Question(request.model, request, read, partial(write_reply, media_type=media_type))


def parse_file(media_type: str, query: FileQuery, path: Path) -> Question:
    def read(model: ServedModel) -> Input:
        settings, inputs = resources().settings, model.predictor.manifest.encoder.inputs
        room = min(settings.max_decoded_bytes, EXPANSION * settings.max_predict_bytes)
        limits = replace(reading_limits(settings), max_decoded_bytes=room)
        name = query.id_column
        wanted = list(inputs)
        if name is not None and name not in (column.name for column in inputs):
            wanted.append(Column(name=name, type="text"))
        table, warnings = read_columns(path, wanted, query, limits, model.parsing)
        ids = None if name is None else _ids(table[name])
        return Input(batch_from_table(table, inputs), ids, warnings)

    return Question(query.model, query, read, partial(write_reply, media_type=media_type))


def _ids(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whole numbers, if that changes how none of them is written."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_string(cells.type):
            numbers = cells.cast(pa.int64())
            if pc.all(pc.equal(numbers.cast(pa.string()), cells)).as_py():
                return numbers
    return cells
