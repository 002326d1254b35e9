from typing import Annotated, Any, Literal

from fastapi import Query, Response

from service.context import Context
from service.http.routing import AppContext, feature_router
from service.registry.routes import Reference
from service.registry.schemas import LandscapeQuery

Format = Literal["svg", "png"]
Per = Literal["epoch", "step"]
MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
PICTURE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
}

router = feature_router("", "plots")


@router.get("/jobs/{job_id}/plots/loss.{format}", summary="Plot the loss history", **PICTURE)
async def plot_loss(
    context: AppContext, job_id: str, format: Format, per: Per = "epoch"
) -> Response:
    return await _plot(context, "loss", format, job_id, per)


@router.get(
    "/jobs/{job_id}/plots/descent.{format}",
    summary="Plot two weights' path over the loss contours",
    **PICTURE,
)
async def plot_descent(
    context: AppContext,
    job_id: str,
    format: Format,
    x: str | None = None,
    y: str | None = None,
    per: Per = "epoch",
) -> Response:
    """`x` and `y` name features or `(intercept)`. The weights are those of the scaled features."""
    return await _plot(context, "descent", format, job_id, per, x, y)


@router.get(
    "/models/{ref}/plots/loss-landscape.{format}",
    summary="Plot the loss over one weight",
    **PICTURE,
)
async def plot_landscape(
    context: AppContext, ref: Reference, format: Format, query: Annotated[LandscapeQuery, Query()]
) -> Response:
    return await _plot(context, "landscape", format, ref, query)


async def _plot(context: Context, name: str, file_format: Format, *arguments: object) -> Response:
    # By name, so that only an assistant imports matplotlib.
    draw, assistants = f"service.plots.pictures:{name}", context.assistants
    picture: bytes = await assistants.run(assistants.chores, draw, file_format, *arguments)
    return Response(picture, media_type=MEDIA_TYPES[file_format])
