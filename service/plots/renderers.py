"""One function for each plot, which reads its data and returns its image.

These functions run in a pool process.
"""

from typing import Any

from models.errors import InvalidInputError
from models.spec.sections import Task
from service.db.tables import Job
from service.errors import ConflictError
from service.jobs import history
from service.jobs.operations import find_job
from service.plots import evaluation_charts, landscapes, loss_charts, scored_rows
from service.plots.canvas import render
from service.plots.job_settings import legend_labels
from service.plots.loss_charts import LossHistory
from service.plots.schemas import (
    DescentPlotQuery,
    EvaluationPlotQuery,
    ImageFormat,
    ImportancePlotQuery,
    LandscapePlotQuery,
    LossPlotQuery,
    OverlayPlotQuery,
)
from service.registry.operations import read_model
from service.registry.schemas import ModelRead
from service.runtime.resources import resources


def loss(image_format: ImageFormat, query: LossPlotQuery, job_id: str) -> bytes:
    job, items = _read_history(job_id, query.per, query.until)
    losses = LossHistory(job.name, items, _loss_name(job))
    return render(query, image_format, loss_charts.losses, losses, query)


def overlay(image_format: ImageFormat, query: OverlayPlotQuery) -> bytes:
    found = [_read_history(job_id, query.per, query.until) for job_id in query.job_id]
    labels = legend_labels([job.name for job, _ in found], [job.config for job, _ in found])
    histories = [
        LossHistory(label, items, _loss_name(job))
        for label, (job, items) in zip(labels, found, strict=True)
    ]
    return render(query, image_format, loss_charts.overlay, histories, query)


def descent(image_format: ImageFormat, query: DescentPlotQuery, job_id: str) -> bytes:
    job, items = _read_history(job_id, query.per)
    if job.model_id is None:
        reason = "a search's trial keeps none" if job.is_trial else f"the job is {job.status}"
        raise ConflictError("no_model", f"This needs the job's model, and {reason}.")
    weights = [item["weights"] for item in items if "weights" in item]
    path = landscapes.descent_path(job.model_id, weights, query.x, query.y)
    return render(query, image_format, loss_charts.descent, path)


def landscape(image_format: ImageFormat, query: LandscapePlotQuery, reference: str) -> bytes:
    curve = landscapes.loss_landscape(reference, query)
    return render(query, image_format, loss_charts.landscape, curve)


def predicted_against_actual(
    image_format: ImageFormat, query: EvaluationPlotQuery, reference: str
) -> bytes:
    sample = scored_rows.score_sample(_read_model(reference, "regression"), query.dataset_id)
    return render(query, image_format, evaluation_charts.predicted_against_actual, sample)


def residuals(image_format: ImageFormat, query: EvaluationPlotQuery, reference: str) -> bytes:
    sample = scored_rows.score_sample(_read_model(reference, "regression"), query.dataset_id)
    return render(query, image_format, evaluation_charts.residuals, sample)


def roc(image_format: ImageFormat, query: EvaluationPlotQuery, reference: str) -> bytes:
    sample = scored_rows.score_sample(_read_model(reference, "classification"), query.dataset_id)
    if sample.y_true.min() == sample.y_true.max():
        detail = "A ROC curve needs rows of two classes, and these have one. Name another dataset."
        raise InvalidInputError("plot_unavailable", detail)
    return render(query, image_format, evaluation_charts.roc, sample)


def confusion_matrix(
    image_format: ImageFormat, query: EvaluationPlotQuery, reference: str
) -> bytes:
    model = _read_model(reference, "classification")
    matrix = scored_rows.confusion_matrix(model, query.dataset_id)
    return render(query, image_format, evaluation_charts.confusion_matrix, matrix)


def importance(image_format: ImageFormat, query: ImportancePlotQuery, reference: str) -> bytes:
    entries = _read_model(reference).importance
    if not entries:
        raise InvalidInputError("plot_unavailable", "This kind of model has no importances.")
    return render(query, image_format, evaluation_charts.importance, entries, query.top)


def _read_history(
    job_id: str, per: str, until: int | None = None
) -> tuple[Job, list[dict[str, Any]]]:
    with resources().database.begin() as session:
        job = find_job(session, job_id)
        items = history.read_overview(session, job, per)
    return job, [item for item in items if until is None or item["epoch"] <= until]


def _loss_name(job: Job) -> str:
    default = "log" if job.config["task"] == "classification" else "squared"
    return f"{job.config['model']['loss'] or default} loss of {job.config['target']}"


def _read_model(reference: str, task: Task | None = None) -> ModelRead:
    """The model, which must be one for `task` if that is given."""
    with resources().database.begin() as session:
        model = read_model(session, reference)
    if task not in (None, model.task):
        others = "confusion-matrix and roc" if model.classes else "predicted-actual and residuals"
        detail = f"This plot is for {task}. A model for {model.task} has {others}."
        raise InvalidInputError("plot_unavailable", detail)
    return model
