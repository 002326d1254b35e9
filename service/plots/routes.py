from typing import Annotated, Any, Literal

from fastapi import Query, Response

from service.context import Context
from service.errors import ConflictError
from service.http.routing import AppContext, feature_router
from service.jobs import history
from service.jobs.operations import find_job
from service.jobs.tables import Job
from service.registry import landscapes
from service.registry.routes import Reference
from service.registry.schemas import LandscapeQuery

Format = Literal["svg", "png"]
Per = Literal["epoch", "step"]
MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
PICTURE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
}

# matplotlib is imported by the first plot, so that it does not slow every start.
router = feature_router("", "plots")


@router.get("/jobs/{job_id}/plots/loss.{format}", summary="Plot the loss history", **PICTURE)
def plot_loss(context: AppContext, job_id: str, format: Format, per: Per = "epoch") -> Response:
    from service.plots import drawing

    _, items = _history(context, job_id, per)
    picture = drawing.render(lambda axes: drawing.losses(axes, items, per), format)
    return Response(picture, media_type=MEDIA_TYPES[format])


@router.get(
    "/jobs/{job_id}/plots/descent.{format}",
    summary="Plot two weights' path over the loss contours",
    **PICTURE,
)
def plot_descent(
    context: AppContext,
    job_id: str,
    format: Format,
    x: str | None = None,
    y: str | None = None,
    per: Per = "epoch",
) -> Response:
    """`x` and `y` name features or `(intercept)`. The weights are those of the scaled features."""
    from service.plots import drawing

    job, items = _history(context, job_id, per)
    if job.model_id is None:
        raise ConflictError("no_model", f"This needs the job's model, and the job is {job.status}.")
    visited = [item["weights"] for item in items if "weights" in item]
    route = landscapes.descent(context, job.model_id, visited, x, y)
    picture = drawing.render(lambda axes: drawing.descent(axes, route), format)
    return Response(picture, media_type=MEDIA_TYPES[format])


@router.get(
    "/models/{ref}/plots/loss-landscape.{format}",
    summary="Plot the loss over one weight",
    **PICTURE,
)
def plot_landscape(
    context: AppContext, ref: Reference, format: Format, query: Annotated[LandscapeQuery, Query()]
) -> Response:
    from service.plots import drawing

    curve = landscapes.loss_landscape(context, ref, query)
    picture = drawing.render(lambda axes: drawing.landscape(axes, curve), format)
    return Response(picture, media_type=MEDIA_TYPES[format])


def _history(context: Context, job_id: str, per: Per) -> tuple[Job, list[dict[str, Any]]]:
    with context.database.begin() as session:
        job = find_job(session, job_id)
        return job, history.read_overview(session, job, per)
