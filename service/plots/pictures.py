"""Each plot from its data to its bytes. These functions run in an assistant."""

from typing import Any

from service.errors import ConflictError
from service.jobs import history
from service.jobs.operations import find_job
from service.jobs.tables import Job
from service.plots import drawing
from service.registry import landscapes
from service.registry.schemas import LandscapeQuery
from service.resources import resources


def loss(file_format: str, job_id: str, per: str) -> bytes:
    _, items = _history(job_id, per)
    return drawing.render(lambda axes: drawing.losses(axes, items, per), file_format)


def descent(file_format: str, job_id: str, per: str, x: str | None, y: str | None) -> bytes:
    job, items = _history(job_id, per)
    if job.model_id is None:
        raise ConflictError("no_model", f"This needs the job's model, and the job is {job.status}.")
    visited = [item["weights"] for item in items if "weights" in item]
    route = landscapes.descent(job.model_id, visited, x, y)
    return drawing.render(lambda axes: drawing.descent(axes, route), file_format)


def landscape(file_format: str, reference: str, query: LandscapeQuery) -> bytes:
    curve = landscapes.loss_landscape(reference, query)
    return drawing.render(lambda axes: drawing.landscape(axes, curve), file_format)


def _history(job_id: str, per: str) -> tuple[Job, list[dict[str, Any]]]:
    with resources().database.begin() as session:
        job = find_job(session, job_id)
        return job, history.read_overview(session, job, per)
