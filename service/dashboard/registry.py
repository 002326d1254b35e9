"""The pages of models: their list, and one model with the form in which it can be tried."""

from functools import partial
from typing import Any

import orjson
from anyio import to_thread
from fastapi import Request, Response

from models.errors import GradfitError
from service.dashboard import predict_form
from service.dashboard.rendering import (
    PAGE_SIZE,
    FormValues,
    access_of,
    as_problem,
    origin_of,
    page,
    page_router,
    read_form,
)
from service.db.tables import Dataset
from service.http.bodies import validate
from service.http.context import Context
from service.http.routing import AppContext
from service.jobs.submission import profiles_of
from service.predictions import native
from service.predictions.handler import handler_of
from service.predictions.outputs import JSON
from service.registry import operations
from service.registry.schemas import ModelQuery

INTERVAL_LEVEL = 0.9

router = page_router()


@router.get("/ui/models")
def show_models(request: Request, context: AppContext) -> Response:
    query = validate(ModelQuery, {"limit": PAGE_SIZE, **request.query_params})
    with context.database.begin() as session:
        models = operations.list_models(session, query)
    return page(request, "models", models=models)


@router.get("/ui/models/{ref}")
def show_model(request: Request, context: AppContext, ref: str) -> Response:
    return page(request, "model", **describe_model(request, context, ref))


@router.post("/ui/models/{ref}")
async def try_model(request: Request, context: AppContext, ref: str) -> Response:
    form = await read_form(request)
    values = await to_thread.run_sync(describe_model, request, context, ref, form)
    try:
        values["answer"] = await _predict(request, values["body"].encode())
    except GradfitError as error:
        values["problem"] = as_problem(error)
    return await to_thread.run_sync(lambda: page(request, "model", **values))


def describe_model(
    request: Request, context: Context, reference: str, form: FormValues | None = None
) -> dict[str, Any]:
    """The template values for showing a model, on its own page or on its job's."""
    with context.database.begin() as session:
        model = operations.read_model(session, reference)
        dataset = session.get(Dataset, model.lineage.dataset.id)
    predictor = handler_of(request).models.load(model.id).predictor
    manifest = predictor.manifest
    profiles = profiles_of(dataset) if dataset else []
    fields = predict_form.make_fields(manifest.preprocessor, profiles, form)

    row = {field.column.name: field.parse() for field in fields}
    message: dict[str, Any] = {
        "model": f"{model.name}:{model.version}",
        "rows": [row],
    }
    # A family that cannot explain its predictions has no importances either.
    if model.importance:
        message["explain"] = True
    calibration = manifest.calibration
    if calibration and calibration.highest_level >= INTERVAL_LEVEL:
        message["interval"] = INTERVAL_LEVEL
    body = predict_form.as_json(message)

    rank = {entry.feature: index for index, entry in enumerate(model.importance)}
    needs_key = access_of(request).key is not None
    return {
        "model": model,
        "has_dataset": dataset is not None,
        "has_predictions": dataset is not None or predictor.held_out is not None,
        "fields": sorted(fields, key=lambda field: rank.get(field.column.name, 0)),
        "body": body,
        "curl": predict_form.curl_command(origin_of(request), body, needs_key),
        "interval": INTERVAL_LEVEL,
        "answer": None,
        "problem": None,
    }


async def _predict(request: Request, body: bytes) -> Any:
    """What `/predict` answers to `body`, which is also the body of the page's `curl` command."""
    response = await handler_of(request).handle_body(body, partial(native.parse_body, JSON))
    return orjson.loads(response.body)
