"""Each plot from its data to its bytes. These functions run in an assistant."""

from typing import Any

from models.errors import InvalidInputError
from models.spec import Task
from service.db.tables import Job
from service.errors import ConflictError
from service.jobs import history
from service.jobs.operations import find_job
from service.plots import contrasts, landscapes, quality, samples, training
from service.plots.canvas import render
from service.plots.schemas import (
    DescentPlot,
    Format,
    ImportancePlot,
    LandscapePlot,
    LossPlot,
    OverlayPlot,
    RowsPlot,
)
from service.registry.operations import read_model
from service.registry.schemas import ModelRead
from service.runtime.resources import resources


def loss(file_format: Format, query: LossPlot, job_id: str) -> bytes:
    job, items = _history(job_id, query.per, query.until)
    run = training.Run(job.name, items, _measure(job))
    return render(query, file_format, training.losses, run, query)


def overlay(file_format: Format, query: OverlayPlot) -> bytes:
    found = [_history(job_id, query.per, query.until) for job_id in query.job_id]
    labels = contrasts.labels([job.name for job, _ in found], [job.config for job, _ in found])
    runs = [
        training.Run(label, items, _measure(job))
        for label, (job, items) in zip(labels, found, strict=True)
    ]
    return render(query, file_format, training.overlay, runs, query)


def descent(file_format: Format, query: DescentPlot, job_id: str) -> bytes:
    job, items = _history(job_id, query.per)
    if job.model_id is None:
        reason = "a search's trial keeps none" if job.is_trial else f"the job is {job.status}"
        raise ConflictError("no_model", f"This needs the job's model, and {reason}.")
    visited = [item["weights"] for item in items if "weights" in item]
    route = landscapes.descent(job.model_id, visited, query.x, query.y)
    return render(query, file_format, training.descent, route)


def landscape(file_format: Format, query: LandscapePlot, reference: str) -> bytes:
    curve = landscapes.loss_landscape(reference, query)
    return render(query, file_format, training.landscape, curve)


def predicted_against_actual(file_format: Format, query: RowsPlot, reference: str) -> bytes:
    sample = samples.draw_sample(_model(reference, "regression"), query.dataset_id)
    return render(query, file_format, quality.predicted_against_actual, sample)


def residuals(file_format: Format, query: RowsPlot, reference: str) -> bytes:
    sample = samples.draw_sample(_model(reference, "regression"), query.dataset_id)
    return render(query, file_format, quality.residuals, sample)


def roc(file_format: Format, query: RowsPlot, reference: str) -> bytes:
    sample = samples.draw_sample(_model(reference, "classification"), query.dataset_id)
    if sample.truth.min() == sample.truth.max():
        detail = "A ROC curve needs rows of two classes, and these have one. Name another dataset."
        raise InvalidInputError("plot_unavailable", detail)
    return render(query, file_format, quality.roc, sample)


def confusion(file_format: Format, query: RowsPlot, reference: str) -> bytes:
    table = samples.confusion(_model(reference, "classification"), query.dataset_id)
    return render(query, file_format, quality.confusion, table)


def importance(file_format: Format, query: ImportancePlot, reference: str) -> bytes:
    return render(query, file_format, quality.importance, _model(reference).importance, query.top)


def _history(job_id: str, per: str, until: int | None = None) -> tuple[Job, list[dict[str, Any]]]:
    with resources().database.begin() as session:
        job = find_job(session, job_id)
        items = history.read_overview(session, job, per)
    return job, [item for item in items if until is None or item["epoch"] <= until]


def _measure(job: Job) -> str:
    usual = "log" if job.config["task"] == "classification" else "squared"
    return f"{job.config['model']['loss'] or usual} loss of {job.config['target']}"


def _model(reference: str, task: Task | None = None) -> ModelRead:
    with resources().database.begin() as session:
        model = read_model(session, reference)
    if task not in (None, model.task):
        others = "confusion-matrix and roc" if model.classes else "predicted-actual and residuals"
        detail = f"This plot is for {task}. A model for {model.task} has {others}."
        raise InvalidInputError("plot_unavailable", detail)
    return model
