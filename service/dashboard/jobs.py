"""The list of jobs, one job as it runs and after, and several side by side."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Query, Request, Response

from service.dashboard.registry import describe_model
from service.dashboard.rendering import PAGE_SIZE, page, page_router, see
from service.errors import ConflictError, NotFoundError
from service.http.bodies import validate
from service.http.routing import AppContext
from service.jobs import operations
from service.jobs.schemas import JobQuery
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
    about_model: dict[str, Any] = {"model": None}
    if job.model_id:
        with suppress(NotFoundError):  # the model was deleted
            about_model = describe_model(request, context, job.model_id)
    return page(request, "job", job=job, **about_model)


@router.post("/ui/jobs/{job_id}/cancel")
def cancel_job(context: AppContext, job_id: str) -> Response:
    # If it ended first, its page says how.
    with suppress(ConflictError), context.database.begin() as session:
        operations.cancel_job(session, job_id)
    return see(f"/ui/jobs/{job_id}")


@router.get("/ui/compare")
def compare_jobs(
    request: Request,
    context: AppContext,
    job_id: Annotated[list[str], Query(default_factory=list)],
) -> Response:
    ids = list(dict.fromkeys(job_id))
    with context.database.begin() as session:
        jobs = [
            operations.present(operations.find_job(session, one)) for one in ids[:MAX_COMPARED_JOBS]
        ]
    settings = differences([job.config.model_dump(mode="json") for job in jobs])
    return page(
        request, "compare", jobs=jobs, asked=len(ids), most=MAX_COMPARED_JOBS, settings=settings
    )
