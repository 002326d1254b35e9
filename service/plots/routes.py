"""The routes that draw plots, and the one that gives a loss landscape as numbers."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Query, Response

from service.http.context import Context
from service.http.routing import AppContext, feature_router
from service.plots import landscapes
from service.plots.schemas import (
    DescentPlotQuery,
    EvaluationPlotQuery,
    ImageFormat,
    ImportancePlotQuery,
    LandscapePlotQuery,
    LossPlotQuery,
    OverlayPlotQuery,
    PlotQuery,
)
from service.registry.routes import Reference
from service.registry.schemas import LandscapeQuery, LandscapeRead

MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
# An SVG that is opened by itself is a page of this site, so nothing in it may run.
HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
EvaluationParameters = Annotated[EvaluationPlotQuery, Query()]

router = feature_router("", "plots")
models_router = feature_router("", "models")


def _image_route(path: str, summary: str) -> Callable[[Endpoint], Endpoint]:
    """A decorator that serves `path` followed by `.svg` or `.png`."""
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
    """The weight is in its column's own units, and the other weights stay as they were fitted.
    The model's dataset must still be stored."""
    pool = context.pool
    return await pool.run(pool.other_work, landscapes.loss_landscape, ref, query)


@_image_route("/jobs/{job_id}/plots/loss", "Plot the loss history")
async def plot_loss(
    context: AppContext, job_id: str, format: ImageFormat, query: Annotated[LossPlotQuery, Query()]
) -> Response:
    return await _plot(context, "loss", format, query, job_id)


@_image_route("/plots/loss", "Plot several jobs' losses together")
async def plot_losses(
    context: AppContext, format: ImageFormat, query: Annotated[OverlayPlotQuery, Query()]
) -> Response:
    return await _plot(context, "overlay", format, query)


@_image_route("/jobs/{job_id}/plots/descent", "Plot two weights' path over the loss contours")
async def plot_descent(
    context: AppContext,
    job_id: str,
    format: ImageFormat,
    query: Annotated[DescentPlotQuery, Query()],
) -> Response:
    """The weights are those of the scaled features."""
    return await _plot(context, "descent", format, query, job_id)


@_image_route("/models/{ref}/plots/loss-landscape", "Plot the loss over one weight")
async def plot_landscape(
    context: AppContext,
    ref: Reference,
    format: ImageFormat,
    query: Annotated[LandscapePlotQuery, Query()],
) -> Response:
    return await _plot(context, "landscape", format, query, ref)


@_image_route("/models/{ref}/plots/predicted-actual", "Plot predicted against actual values")
async def plot_predicted(
    context: AppContext, ref: Reference, format: ImageFormat, query: EvaluationParameters
) -> Response:
    """The plot shows a sample of the rows, and says whether the model trained on them."""
    return await _plot(context, "predicted_against_actual", format, query, ref)


@_image_route("/models/{ref}/plots/residuals", "Plot a regression's residuals")
async def plot_residuals(
    context: AppContext, ref: Reference, format: ImageFormat, query: EvaluationParameters
) -> Response:
    """The plot shows a sample of the rows, and says whether the model trained on them."""
    return await _plot(context, "residuals", format, query, ref)


@_image_route("/models/{ref}/plots/confusion-matrix", "Plot a classifier's confusion matrix")
async def plot_confusion(
    context: AppContext, ref: Reference, format: ImageFormat, query: EvaluationParameters
) -> Response:
    """The counts come from the model's metrics, or from a sample of the dataset that is named."""
    return await _plot(context, "confusion_matrix", format, query, ref)


@_image_route("/models/{ref}/plots/roc", "Plot a classifier's ROC curves")
async def plot_roc(
    context: AppContext, ref: Reference, format: ImageFormat, query: EvaluationParameters
) -> Response:
    """The plot shows a sample of the rows, and says whether the model trained on them."""
    return await _plot(context, "roc", format, query, ref)


@_image_route("/models/{ref}/plots/importance", "Plot the columns that matter most")
async def plot_importance(
    context: AppContext,
    ref: Reference,
    format: ImageFormat,
    query: Annotated[ImportancePlotQuery, Query()],
) -> Response:
    return await _plot(context, "importance", format, query, ref)


async def _plot(
    context: Context, renderer: str, image_format: ImageFormat, query: PlotQuery, *subject: str
) -> Response:
    """Run a function of `renderers`. `subject` is the job or model to plot, if there is one."""
    # The function is passed by name, so that only a pool process imports matplotlib.
    function = f"service.plots.renderers:{renderer}"
    pool = context.pool
    image: bytes = await pool.run(pool.other_work, function, image_format, query, *subject)
    return Response(image, headers=HEADERS, media_type=MEDIA_TYPES[image_format])
