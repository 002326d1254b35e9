from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Query, Response

from service.http.context import Context
from service.http.routing import AppContext, feature_router
from service.plots import landscapes
from service.plots.schemas import (
    DescentPlot,
    Format,
    ImportancePlot,
    LandscapePlot,
    Look,
    LossPlot,
    OverlayPlot,
    RowsPlot,
)
from service.registry.routes import Reference
from service.registry.schemas import LandscapeQuery, LandscapeRead

MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
# An SVG that is opened by itself is a page of this site, so nothing in it may run.
HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}

Route = TypeVar("Route", bound=Callable[..., Any])
Rows = Annotated[RowsPlot, Query()]

router = feature_router("", "plots")
models_router = feature_router("", "models")


def _picture(path: str, summary: str) -> Callable[[Route], Route]:
    content: dict[str, Any] = {media_type: {} for media_type in MEDIA_TYPES.values()}
    return router.get(
        path + ".{format}",
        summary=summary,
        response_class=Response,
        responses={200: {"content": content}},
    )


@models_router.get(
    "/models/{ref}/loss-landscape", summary="Compute the training loss over one weight"
)
async def read_landscape(
    context: AppContext, ref: Reference, query: Annotated[LandscapeQuery, Query()]
) -> LandscapeRead:
    """In the column's own units, with the other weights as fitted. Needs the model's dataset."""
    pool = context.pool
    return await pool.run(pool.other_work, landscapes.loss_landscape, ref, query)


@_picture("/jobs/{job_id}/plots/loss", "Plot the loss history")
async def plot_loss(
    context: AppContext, job_id: str, format: Format, query: Annotated[LossPlot, Query()]
) -> Response:
    return await _plot(context, "loss", format, query, job_id)


@_picture("/plots/loss", "Plot several jobs' losses together")
async def plot_losses(
    context: AppContext, format: Format, query: Annotated[OverlayPlot, Query()]
) -> Response:
    return await _plot(context, "overlay", format, query)


@_picture("/jobs/{job_id}/plots/descent", "Plot two weights' path over the loss contours")
async def plot_descent(
    context: AppContext, job_id: str, format: Format, query: Annotated[DescentPlot, Query()]
) -> Response:
    """The weights are those of the scaled features."""
    return await _plot(context, "descent", format, query, job_id)


@_picture("/models/{ref}/plots/loss-landscape", "Plot the loss over one weight")
async def plot_landscape(
    context: AppContext, ref: Reference, format: Format, query: Annotated[LandscapePlot, Query()]
) -> Response:
    return await _plot(context, "landscape", format, query, ref)


@_picture("/models/{ref}/plots/predicted-actual", "Plot predicted against actual values")
async def plot_predicted(
    context: AppContext, ref: Reference, format: Format, query: Rows
) -> Response:
    """Of a sample of the rows. The plot says whether the model trained on them."""
    return await _plot(context, "predicted_against_actual", format, query, ref)


@_picture("/models/{ref}/plots/residuals", "Plot a regression's residuals")
async def plot_residuals(
    context: AppContext, ref: Reference, format: Format, query: Rows
) -> Response:
    """Of a sample of the rows. The plot says whether the model trained on them."""
    return await _plot(context, "residuals", format, query, ref)


@_picture("/models/{ref}/plots/confusion-matrix", "Plot a classifier's confusion matrix")
async def plot_confusion(
    context: AppContext, ref: Reference, format: Format, query: Rows
) -> Response:
    """That of the model's metrics, or of a sample of the dataset that is named."""
    return await _plot(context, "confusion", format, query, ref)


@_picture("/models/{ref}/plots/roc", "Plot a classifier's ROC curves")
async def plot_roc(context: AppContext, ref: Reference, format: Format, query: Rows) -> Response:
    """Of a sample of the rows. The plot says whether the model trained on them."""
    return await _plot(context, "roc", format, query, ref)


@_picture("/models/{ref}/plots/importance", "Plot the columns that matter most")
async def plot_importance(
    context: AppContext, ref: Reference, format: Format, query: Annotated[ImportancePlot, Query()]
) -> Response:
    return await _plot(context, "importance", format, query, ref)


async def _plot(
    context: Context, name: str, file_format: Format, query: Look, *subject: str
) -> Response:
    # By name, so that only an assistant imports matplotlib.
    draw, pool = f"service.plots.pictures:{name}", context.pool
    picture: bytes = await pool.run(pool.other_work, draw, file_format, query, *subject)
    return Response(picture, headers=HEADERS, media_type=MEDIA_TYPES[file_format])
