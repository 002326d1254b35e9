"""The pages of jobs: their list, one job, and a comparison of several."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Query, Request, Response

from service.dashboard import labels
from service.dashboard.registry import describe_model
from service.dashboard.rendering import PAGE_SIZE, page, page_router, redirect
from service.errors import ConflictError, NotFoundError
from service.http.bodies import validate
from service.http.routing import AppContext
from service.jobs import operations
from service.jobs.schemas import JobQuery, JobRead
from service.plots.job_settings import differences
from service.plots.schemas import MAX_COMPARED_JOBS

router = page_router()


@router.get("/ui/jobs")
def show_jobs(request: Request, context: AppContext) -> Response:
    query = validate(JobQuery, {"limit": PAGE_SIZE, **request.query_params})
    with context.database.begin() as session:
        jobs = operations.list_jobs(session, query)
    return page(request, "jobs", jobs=jobs, query=query)


@router.get("/ui/jobs/{job_id}")
def show_job(request: Request, context: AppContext, job_id: str) -> Response:
    with context.database.begin() as session:
        job = operations.present(operations.find_job(session, job_id))
    model_values: dict[str, Any] = {"model": None}
    if job.model_id:
        with suppress(NotFoundError):  # the model was deleted
            model_values = describe_model(request, context, job.model_id)
    return page(request, "job", job=job, **model_values)


@router.post("/ui/jobs/{job_id}/cancel")
def cancel_job(context: AppContext, job_id: str) -> Response:
    # A job that has already ended cannot be cancelled, and its page says how it ended.
    with suppress(ConflictError), context.database.begin() as session:
        operations.cancel_job(session, job_id)
    return redirect(f"/ui/jobs/{job_id}")


@router.get("/ui/compare")
def compare_jobs(
    request: Request,
    context: AppContext,
    job_id: Annotated[list[str], Query(default_factory=list)],
) -> Response:
    unique_ids = list(dict.fromkeys(job_id))
    with context.database.begin() as session:
        stored = [operations.find_job(session, each) for each in unique_ids[:MAX_COMPARED_JOBS]]
        jobs = [operations.present(job) for job in stored]
    plot_query: list[tuple[str, object]] = [("job_id", job.id) for job in jobs]
    # This cuts nothing off. It changes with each epoch, so the browser fetches the plot again.
    plot_query.append(("until", sum(job.progress.epoch for job in jobs)))
    return page(
        request,
        "compare",
        jobs=jobs,
        selected=len(unique_ids),
        plot_query=plot_query,
        metrics=_validation_metrics(jobs),
        positive_classes=[labels.positive_class(job) for job in jobs],
        settings=differences([job.config.model_dump(mode="json") for job in jobs]),
    )


def _validation_metrics(jobs: list[JobRead]) -> dict[str, list[float | None]]:
    """Each validation metric that any of the jobs has, with every job's value."""
    by_job = [labels.shown_metrics(job.metrics.validation) if job.metrics else {} for job in jobs]
    return {
        name: [metrics.get(name) for metrics in by_job]
        for name in labels.METRICS
        if any(name in metrics for metrics in by_job)
    }
