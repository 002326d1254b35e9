"""The native prediction routes: /predict, and predictions and metrics for a stored dataset."""

import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

import pyarrow as pa
from anyio import to_thread
from fastapi import Body, Query, Request, Response
from fastapi.responses import StreamingResponse

from models.errors import InvalidInputError
from service.http.bodies import negotiate, validate
from service.http.examples import EVALUATIONS, PREDICTIONS, TABLE
from service.http.openapi import query_parameters, reference
from service.http.routing import AppContext, feature_router, plain_router
from service.http.uploads import file_bodies
from service.ingest import ReadOptions
from service.predictions import native, stored
from service.predictions.handler import handler_of
from service.predictions.outputs import (
    ARROW,
    CSV,
    JSON,
    PARQUET,
    WRITERS,
    StreamingTableWriter,
    table_headers,
)
from service.predictions.schemas import (
    DatasetPredictionQuery,
    EvaluationRead,
    EvaluationRequest,
    FileQuery,
    PredictionOptions,
    PredictionRead,
    PredictRequest,
)
from service.registry.routes import Reference

_FILE_CONTENT_TYPES = re.compile(r"text/csv|multipart/|application/(octet-stream|vnd\.)")
_RESPONSE_TYPES = (JSON, *WRITERS)
_MEDIA_TYPE_OF_FORMAT = {"csv": CSV, "parquet": PARQUET, "arrow": ARROW}
_TABLE_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in _MEDIA_TYPE_OF_FORMAT.values()}}
}
_MODEL_PARAMETER = {
    "name": "model",
    "in": "query",
    "description": "For a file, as are the other parameters",
    "schema": {"type": "string"},
}

inference_router = plain_router("", "predictions")
router = feature_router("", "predictions")


@inference_router.post(
    "/predict",
    summary="Predict",
    response_model=PredictionRead,
    responses=_TABLE_RESPONSES,
    openapi_extra={
        "parameters": [
            _MODEL_PARAMETER,
            *query_parameters(PredictionOptions),
            *query_parameters(ReadOptions),
        ],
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

    The response is JSON, or the CSV, Parquet or Arrow table that `Accept` asks for.
    """
    handler = handler_of(request)
    media_type = negotiate(request.headers.get("accept"), _RESPONSE_TYPES)
    content_type = request.headers.get("content-type", "")
    if request.scope["query_string"] or _FILE_CONTENT_TYPES.match(content_type):
        parse = partial(native.parse_file, media_type, _file_query(request))
        return await handler.handle_file(request, parse)
    return await handler.handle_request(request, partial(native.parse_body, media_type))


def _file_query(request: Request) -> FileQuery:
    query = request.query_params
    if "model" not in query:
        raise InvalidInputError(
            "invalid_request",
            "Name the model for a file with ?model=NAME. JSON has its options in the body.",
        )
    repeatable = {name: query.getlist(name) for name in ("missing", "type") if name in query}
    return validate(FileQuery, {**query, **repeatable})


@router.get(
    "/models/{ref}/predictions",
    summary="Download predictions for a stored dataset",
    response_class=StreamingResponse,
    responses=_TABLE_RESPONSES,
)
async def predict_dataset(
    context: AppContext,
    request: Request,
    ref: Reference,
    query: Annotated[DatasetPredictionQuery, Query()],
) -> Response:
    """Streams a table of any size, in the dataset's order: CSV, unless another is asked for."""
    if query.format:
        media_type = _MEDIA_TYPE_OF_FORMAT[query.format]
    else:
        media_type = negotiate(request.headers.get("accept"), tuple(WRITERS))
    pool = context.pool
    observers = handler_of(request).observers
    plan = await pool.run(pool.large_predictions, stored.plan_scoring, ref, query.dataset_id, query)

    async def score_part(blocks: list[slice]) -> pa.Table:
        arguments = (plan.model_id, plan.dataset_id, blocks, query, observers)
        return await pool.run(pool.large_predictions, stored.score_blocks, *arguments)

    # Scored before the response starts, so that an option the model refuses is still a problem.
    first_table = await score_part(plan.parts[0])

    async def chunks() -> AsyncIterator[bytes]:
        writer = StreamingTableWriter(media_type)
        yield await to_thread.run_sync(writer.write, first_table)
        for blocks in plan.parts[1:]:
            table = await score_part(blocks)
            yield await to_thread.run_sync(writer.write, table)
        yield writer.close()

    headers = table_headers(plan.model_id, plan.warnings)
    return StreamingResponse(chunks(), headers=headers, media_type=media_type)


@router.post("/models/{ref}/evaluate", summary="Measure a model on a stored dataset")
async def evaluate_model(
    context: AppContext,
    ref: Reference,
    request: Annotated[EvaluationRequest, Body(openapi_examples=EVALUATIONS)],
) -> EvaluationRead:
    pool = context.pool
    return await pool.run(pool.other_work, stored.evaluate_on, ref, request.dataset_id)
