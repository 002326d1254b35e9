"""gradfit's native prediction protocol: JSON rows or columns, or a file."""

import codecs
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from models.data.batch import batch_from_table
from models.data.schema import Column
from models.errors import InvalidInputError
from service.http.bodies import parse_json, validate
from service.ingest import match_levels, read_columns, trained_levels
from service.predictions.cache import ServedModel
from service.predictions.handler import ScoringRequest
from service.predictions.json_input import PredictionInputs
from service.predictions.outputs import encode_response
from service.predictions.schemas import FileQuery, PredictionOptions, PredictRequest
from service.runtime.pool import reading_limits
from service.runtime.resources import resources

# Unlike an uploaded dataset, a file to predict for is held in memory. So it may unpack to only
# this many times the limit on a request.
MAX_EXPANSION = 8
# The fields that a request may give in its query, in its JSON body, or alike in both.
_SETTINGS = {"model", *PredictionOptions.model_fields}
# A file is taken for a JSON object if one opens within this many bytes.
_PEEK_BYTES = 1024


def parse_body(media_type: str, body: bytes) -> ScoringRequest:
    """Parse a JSON request, whose response is to have `media_type`."""
    return _parse_document(media_type, parse_json(body))


def _parse_document(media_type: str, document: object) -> ScoringRequest:
    request = validate(PredictRequest, document)

    def read_inputs(model: ServedModel) -> PredictionInputs:
        return model.json_reader.read(request.rows, request.columns, request.id_column)

    encode = partial(encode_response, media_type=media_type)
    return ScoringRequest(request.model, request, read_inputs, encode)


def parse_file(media_type: str, query: FileQuery, path: Path) -> ScoringRequest:
    """Parse a request that has a query, whose response is to have `media_type`.

    Its body is a file. If that is itself a JSON request, the settings in it count too.
    """
    if document := _as_json_request(path):
        query = _with_settings_of(document, query)
        if isinstance(document.get("columns"), dict):
            return _parse_document(media_type, document | query.model_dump(include=_SETTINGS))
    encode = partial(encode_response, media_type=media_type)
    return ScoringRequest(query.model, query, partial(_read_file, path, query), encode)


def _as_json_request(path: Path) -> dict[str, Any] | None:
    """A file's content, if it is a JSON object with rows or columns as a request has them.

    A table that merely has a column named `model` or `rows` is not one.
    """
    with path.open("rb") as file:
        start = file.read(_PEEK_BYTES).removeprefix(codecs.BOM_UTF8)
        if not start.lstrip().startswith(b"{"):
            return None
        content = start + file.read()
    if b'"rows"' not in content and b'"columns"' not in content:
        return None
    try:
        document: dict[str, Any] = orjson.loads(content)
    except orjson.JSONDecodeError:
        return None  # The file reader takes more than strict JSON, and words its own errors.
    match document:
        case {"rows": [dict(), *_]}:
            return document
        case {"columns": dict(columns)} if all(isinstance(v, list) for v in columns.values()):
            return document
    return None


def _with_settings_of(document: dict[str, Any], query: FileQuery) -> FileQuery:
    """The query with the model and the options of a JSON body, unless the two disagree."""
    in_body = {name: document[name] for name in _SETTINGS if document.get(name) is not None}
    in_query = query.model_dump(exclude_unset=True)
    combined = validate(FileQuery, in_query | in_body)
    for name, value in in_query.items():
        if getattr(combined, name) != value:
            raise InvalidInputError(
                "invalid_request",
                f"{name} is {value!r:.100} in the query, and {in_body[name]!r:.100} in the body. "
                "Give it once.",
            )
    return combined


def _read_file(path: Path, query: FileQuery, model: ServedModel) -> PredictionInputs:
    settings = resources().settings
    max_bytes = min(settings.max_decoded_bytes, MAX_EXPANSION * settings.max_predict_bytes)
    limits = replace(reading_limits(settings), max_decoded_bytes=max_bytes)

    preprocessor = model.predictor.manifest.preprocessor
    features = preprocessor.inputs
    wanted = list(features)
    id_column = query.id_column
    if id_column is not None and all(column.name != id_column for column in features):
        wanted.append(Column(name=id_column, type="text"))
    table, warnings = read_columns(path, wanted, query, limits, model.parsing)
    ids = None if id_column is None else _as_integers_if_lossless(table[id_column])
    table = match_levels(table, trained_levels(preprocessor))
    return PredictionInputs(batch_from_table(table, features), ids, warnings)


def _as_integers_if_lossless(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text ids as integers, unless that would change how one is written, as it would for `007`."""
    if not pa.types.is_string(ids.type):
        return ids
    try:
        integers = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        return ids
    is_lossless = pc.all(pc.equal(integers.cast(pa.string()), ids)).as_py()
    return integers if is_lossless else ids
