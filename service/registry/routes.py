"""The routes under /models that list, read, delete, alias, export and import models."""

from typing import Annotated, Literal

from fastapi import Body, Path, Query, Request, Response

from service.db.pagination import Page
from service.http.examples import ALIASES, MODEL_NAME
from service.http.routing import AppContext, feature_router
from service.http.uploads import BINARY_BODIES, receive_file
from service.registry import bundles, operations
from service.registry.names import REFERENCE, ModelName
from service.registry.schemas import (
    AliasUpdate,
    ImportQuery,
    ModelQuery,
    ModelRead,
    ModelSummary,
)
from service.storage import garbage

DOWNLOAD_MEDIA_TYPE = "application/octet-stream"

router = feature_router("/models", "models")

Reference = Annotated[str, Path(description=REFERENCE, examples=[MODEL_NAME])]
Name = Annotated[ModelName, Path(examples=[MODEL_NAME])]
AliasName = Annotated[ModelName, Path(examples=["production"])]


@router.get("", summary="List models, newest first")
def list_models(context: AppContext, query: Annotated[ModelQuery, Query()]) -> Page[ModelSummary]:
    with context.database.begin() as session:
        return operations.list_models(session, query)


@router.get("/{ref}", summary="Read a model's inputs, metrics and coefficients")
def read_model(context: AppContext, ref: Reference) -> ModelRead:
    with context.database.begin() as session:
        return operations.read_model(session, ref)


@router.delete("/{ref}", status_code=204, summary="Delete one version of a model")
def delete_model(context: AppContext, ref: str) -> None:
    with context.database.begin() as session:
        operations.delete_model(session, ref)
    context.notifications.record_change()
    garbage.collect(context.database, context.storage)


@router.put("/{name}/aliases/{alias}", summary="Point an alias at a version")
def set_alias(
    context: AppContext,
    name: Name,
    alias: AliasName,
    update: Annotated[AliasUpdate, Body(openapi_examples=ALIASES)],
) -> ModelSummary:
    """Requests for `name@alias` switch to that version in every API process, and none fails."""
    with context.database.begin() as session:
        model = operations.set_alias(session, name, alias, update.version)
    context.notifications.record_change()
    return model


@router.delete("/{name}/aliases/{alias}", status_code=204, summary="Delete an alias")
def delete_alias(context: AppContext, name: Name, alias: AliasName) -> None:
    with context.database.begin() as session:
        operations.delete_alias(session, name, alias)
    context.notifications.record_change()


@router.get(
    "/{ref}/export",
    summary="Download a model",
    response_class=Response,
    responses={200: {"content": {DOWNLOAD_MEDIA_TYPE: {}}}},
)
async def export_model(
    context: AppContext, ref: Reference, format: Literal["bundle", "onnx"] = "bundle"
) -> Response:
    """A `bundle` is for another gradfit. An `onnx` graph takes each raw column as an input."""
    pool = context.pool
    name, content = await pool.run(pool.other_work, bundles.export_model, ref, format)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=DOWNLOAD_MEDIA_TYPE)


@router.post(
    "",
    status_code=201,
    summary="Import an exported bundle",
    openapi_extra={"requestBody": {"required": True, "content": BINARY_BODIES}},
)
async def import_model(
    context: AppContext, request: Request, query: Annotated[ImportQuery, Query()]
) -> ModelRead:
    """The bundle is checked, and becomes the newest version of its name."""
    pool = context.pool
    async with receive_file(request, bundles.MAX_BUNDLE_BYTES) as upload:
        model = await pool.run(
            pool.other_work, bundles.import_model, upload.path, query.name, context.process_id
        )
    context.notifications.record_change()
    return model
