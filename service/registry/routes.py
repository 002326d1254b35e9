from typing import Annotated

from fastapi import Path, Query

from service import garbage
from service.http.examples import MODEL_NAME
from service.http.routing import AppContext, feature_router
from service.pages import Page
from service.registry import landscapes, operations
from service.registry.schemas import (
    LandscapeQuery,
    LandscapeRead,
    ModelQuery,
    ModelRead,
    ModelSummary,
)

router = feature_router("/models", "models")

Reference = Annotated[
    str, Path(description="An id, a name (its newest version) or `name:3`", examples=[MODEL_NAME])
]


@router.get("", summary="List models, newest first")
def list_models(context: AppContext, query: Annotated[ModelQuery, Query()]) -> Page[ModelSummary]:
    with context.database.begin() as session:
        return operations.list_models(session, query)


@router.get("/{ref}", summary="Read a model's inputs, metrics and coefficients")
def read_model(context: AppContext, ref: Reference) -> ModelRead:
    with context.database.begin() as session:
        return operations.read_model(session, ref)


@router.get("/{ref}/loss-landscape", summary="Compute the training loss over one weight")
def read_landscape(
    context: AppContext, ref: Reference, query: Annotated[LandscapeQuery, Query()]
) -> LandscapeRead:
    """In the column's own units, with the other weights as fitted. Needs the model's dataset."""
    return landscapes.loss_landscape(context, ref, query)


@router.delete("/{ref}", status_code=204, summary="Delete one version of a model")
def delete_model(context: AppContext, ref: str) -> None:
    with context.database.begin() as session:
        operations.delete_model(session, ref)
    context.models.forget_references()
    garbage.collect(context.database, context.storage)
