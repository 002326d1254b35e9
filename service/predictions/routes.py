import re

from anyio import to_thread
from fastapi import Request, Response
from pydantic import ValidationError

from models.cells import cells_from_table
from models.errors import InvalidInputError
from service.context import Context
from service.http.bodies import parse_json, read_within
from service.http.examples import PREDICTIONS, TABLE
from service.http.openapi import reference
from service.http.problems import invalid_body
from service.http.routing import context_of, feature_router
from service.http.uploads import file_bodies, receive_file
from service.predictions.cache import ServedModel
from service.predictions.schemas import FileQuery, PredictionRead, PredictRequest
from service.predictions.scoring import score
from service.reading import read_columns

# Up to about a millisecond of work is done on the event loop: a thread would cost more.
INLINE_BYTES = 64 * 1024
INLINE_OPERATIONS = 5_000_000
_FILE_TYPES = re.compile(r"text/csv|multipart/|application/(octet-stream|vnd\.)")

router = feature_router("", "predictions")

_OPENAPI = {
    "parameters": [
        {
            "name": "model",
            "in": "query",
            "description": "For a file. The parameters of POST /datasets apply to it too",
            "schema": {"type": "string"},
        }
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": reference(PredictRequest), "examples": PREDICTIONS},
            **file_bodies(TABLE),
        },
    },
}


@router.post("/predict", summary="Predict", response_model=PredictionRead, openapi_extra=_OPENAPI)
async def predict(request: Request) -> Response:
    """Send JSON rows or columns, or with `?model=` a file in any format that can be uploaded."""
    context = await context_of(request)
    is_file = request.scope["query_string"] and "model" in request.query_params
    if not is_file and _FILE_TYPES.match(request.headers.get("content-type", "")):
        raise InvalidInputError("invalid_request", "Name the model for a file with ?model=NAME.")
    answer = await (_predict_file if is_file else _predict_json)(context, request)
    return Response(answer, media_type="application/json")


async def _predict_json(context: Context, request: Request) -> bytes:
    body = await read_within(request, context.settings.max_predict_bytes)
    small = len(body) <= INLINE_BYTES
    parsed = _parse(body) if small else await to_thread.run_sync(_parse, body)
    model = await _model(context, parsed.model)

    def answer() -> bytes:
        reader = model.json_reader
        cells = (
            reader.from_columns(parsed.columns)
            if parsed.rows is None
            else reader.from_rows(parsed.rows)
        )
        return score(model, cells, context.settings.max_predict_rows)

    # A cell takes at least two bytes, which bounds the rows.
    most_rows = len(body) // (2 * len(model.predictor.manifest.encoder.inputs))
    light = small and most_rows * model.predictor.size <= INLINE_OPERATIONS
    return answer() if light else await to_thread.run_sync(answer)


def _parse(body: bytes) -> PredictRequest:
    try:
        return PredictRequest.model_validate(parse_json(body))
    except ValidationError as error:
        raise invalid_body(error) from None


async def _predict_file(context: Context, request: Request) -> bytes:
    query = _file_query(request)
    model = await _model(context, query.model)
    inputs, limits = model.predictor.manifest.encoder.inputs, context.parsers.predict_limits

    async with receive_file(request, context.settings.max_predict_bytes) as upload:

        def answer() -> bytes:
            table = context.parsers.parse(
                read_columns, upload.path, inputs, query, limits, model.parsing
            )
            return score(model, cells_from_table(table, inputs), context.settings.max_predict_rows)

        return await to_thread.run_sync(answer)


def _file_query(request: Request) -> FileQuery:
    given = request.query_params
    repeatable = {name: given.getlist(name) for name in ("missing", "type") if name in given}
    try:
        return FileQuery.model_validate({**given, **repeatable})
    except ValidationError as error:
        raise invalid_body(error) from None


async def _model(context: Context, ref: str) -> ServedModel:
    return context.models.peek(ref) or await to_thread.run_sync(context.models.load, ref)
