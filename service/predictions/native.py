"""gradfit's native prediction protocol: JSON rows or columns, or a file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from models.data.batch import batch_from_table
from models.data.schema import Column
from service.http.bodies import parse_json, validate
from service.ingest import match_levels, read_columns, trained_levels
from service.predictions.cache import ServedModel
from service.predictions.handler import ScoringRequest
from service.predictions.json_input import PredictionInputs
from service.predictions.outputs import encode_response
from service.predictions.schemas import FileQuery, PredictRequest
from service.runtime.pool import reading_limits
from service.runtime.resources import resources

# Unlike an uploaded dataset, a file to predict for is held in memory. So it may unpack to only
# this many times the limit on a request.
MAX_EXPANSION = 8


def parse_body(media_type: str, body: bytes) -> ScoringRequest:
    """Parse a JSON request, whose response is to have `media_type`."""
    request = validate(PredictRequest, parse_json(body))

    def read_inputs(model: ServedModel) -> PredictionInputs:
        return model.json_reader.read(request.rows, request.columns, request.id_column)

    encode = partial(encode_response, media_type=media_type)
    return ScoringRequest(request.model, request, read_inputs, encode)


def parse_file(media_type: str, query: FileQuery, path: Path) -> ScoringRequest:
    """Parse a request that sends a file, whose response is to have `media_type`."""
    encode = partial(encode_response, media_type=media_type)
    return ScoringRequest(query.model, query, partial(_read_file, path, query), encode)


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
