import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Body, Query, Request, Response
from fastapi.responses import StreamingResponse

from models.errors import InvalidInputError
from service.http.bodies import negotiate, raw_headers, validate
from service.http.examples import EVALUATIONS, PREDICTIONS, TABLE
from service.http.openapi import query_parameters, reference
from service.http.routing import AppContext, context_of, feature_router
from service.http.uploads import file_bodies
from service.predictions import native, stored
from service.predictions.handler import answer_body, answer_file
from service.predictions.outputs import (
    ARROW,
    CSV,
    JSON,
    PARQUET,
    WRITERS,
    TableWriter,
    table_headers,
)
from service.predictions.schemas import (
    DatasetQuery,
    EvaluationRead,
    EvaluationRequest,
    FileQuery,
    Options,
    PredictionRead,
    PredictRequest,
)
from service.registry.routes import Reference

_FILE_TYPES = re.compile(rb"text/csv|multipart/|application/(octet-stream|vnd\.)")
_FORMATS = {"csv": CSV, "parquet": PARQUET, "arrow": ARROW}
_TABLES: dict[int | str, dict[str, Any]] = {
    200: {"content": {kind: {} for kind in _FORMATS.values()}}
}
_ANSWER_TYPES = (JSON, *WRITERS)
_MODEL_PARAMETER = {
    "name": "model",
    "in": "query",
    "description": "For a file, as are the other parameters and those of POST /datasets",
    "schema": {"type": "string"},
}

router = feature_router("", "predictions")


@router.post(
    "/predict",
    summary="Predict",
    response_model=PredictionRead,
    responses=_TABLES,
    openapi_extra={
        "parameters": [_MODEL_PARAMETER, *query_parameters(Options)],
        "requestBody": {
            "required": True,
            "content": {
                JSON: {"schema": reference(PredictRequest), "examples": PREDICTIONS},
                **file_bodies(TABLE),
            },
        },
    },
)
async def predict(request: Request) -> Response:
    """Send JSON rows or columns, or with `?model=` a file in any format that can be uploaded.

    The answer is JSON, or the CSV, Parquet or Arrow table that `Accept` asks for.
    """
    context, headers = await context_of(request), raw_headers(request)
    media_type = negotiate(headers.get(b"accept", b"").decode("latin-1"), _ANSWER_TYPES)
    if request.scope["query_string"] or _FILE_TYPES.match(headers.get(b"content-type", b"")):
        return await answer_file(
            context, request, partial(native.parse_file, media_type, _file_query(request))
        )
    return await answer_body(context, request, partial(native.parse_body, media_type))


def _file_query(request: Request) -> FileQuery:
    given = request.query_params
    if "model" not in given:
        raise InvalidInputError(
            "invalid_request",
            "Name the model for a file with ?model=NAME. JSON has its options in the body.",
        )
    repeatable = {name: given.getlist(name) for name in ("missing", "type") if name in given}
    return validate(FileQuery, {**given, **repeatable})


@router.get(
    "/models/{ref}/predictions",
    summary="Download predictions for a stored dataset",
    response_class=StreamingResponse,
    responses=_TABLES,
)
async def predict_dataset(
    context: AppContext, request: Request, ref: Reference, query: Annotated[DatasetQuery, Query()]
) -> Response:
    """Streams a table of any size, in the dataset's order: CSV, unless another is asked for."""
    accepted = _FORMATS[query.format] if query.format else request.headers.get("accept")
    media_type = negotiate(accepted, tuple(WRITERS))
    run = partial(context.pool.run, context.pool.large_predictions)
    batch, warnings = await run(stored.plan_batch, ref, query.dataset_id, query)
    score = partial(run, stored.score_blocks, batch.model_id, batch.dataset_id)
    first = await score(batch.parts[0], query)

    async def pieces() -> AsyncIterator[bytes]:
        writer = TableWriter(media_type)
        yield await to_thread.run_sync(writer.write, first)
        for blocks in batch.parts[1:]:
            table = await score(blocks, query)
            yield await to_thread.run_sync(writer.write, table)
        yield writer.close()

    headers = table_headers(batch.model_id, warnings)
    return StreamingResponse(pieces(), headers=headers, media_type=media_type)


@router.post("/models/{ref}/evaluate", summary="Measure a model on a stored dataset")
async def evaluate_model(
    context: AppContext,
    ref: Reference,
    request: Annotated[EvaluationRequest, Body(openapi_examples=EVALUATIONS)],
) -> EvaluationRead:
    pool = context.pool
    return await pool.run(pool.other_work, stored.evaluate_on, ref, request.dataset_id)
