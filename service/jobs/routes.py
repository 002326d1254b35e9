"""The routes under /jobs, apart from the event stream."""

from typing import Annotated

import orjson
from fastapi import Body, Header, Query, Response
from sqlalchemy.orm import Session

from service.db.pagination import Page
from service.db.tables import Job
from service.http.examples import JOBS
from service.http.routing import AppContext, feature_router
from service.jobs import history, operations
from service.jobs.long_poll import Wait, read_when_ended
from service.jobs.schemas import HistoryPage, HistoryQuery, JobCreate, JobQuery, JobRead

router = feature_router("/jobs", "jobs")


@router.post("", status_code=202, summary="Train a model")
def submit_job(
    context: AppContext,
    response: Response,
    request: Annotated[JobCreate, Body(openapi_examples=JOBS)],
    idempotency_key: Annotated[
        str | None,
        Header(pattern=r"^[ -~]{1,255}$", description="Repeating a key returns its first job"),
    ] = None,
) -> JobRead:
    """Only `dataset_id` and `target` are required. The examples use the upload's example table."""
    with context.database.begin() as session:
        job = operations.submit_job(session, context.queue, request, idempotency_key)
        response.headers["Location"] = f"/jobs/{job.id}"
        return operations.present(job)


@router.get("", summary="List jobs, newest first")
def list_jobs(context: AppContext, query: Annotated[JobQuery, Query()]) -> Page[JobRead]:
    with context.database.begin() as session:
        return operations.list_jobs(session, query)


@router.get("/{job_id}", summary="Read a job, or wait for it to end")
async def read_job(context: AppContext, job_id: str, wait: Wait = 0) -> JobRead:
    def find(session: Session) -> Job:
        return operations.find_job(session, job_id)

    return await read_when_ended(context, wait, find, operations.present)


@router.get("/{job_id}/history", summary="Read the loss history", response_model=HistoryPage)
def read_history(
    context: AppContext, job_id: str, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """Readable while the job runs, and after it has failed."""
    with context.database.begin() as session:
        job = operations.find_job(session, job_id)
        page = history.read_history(session, job, query.per, query.cursor, query.limit)
    return Response(orjson.dumps(page), media_type="application/json")


@router.post("/{job_id}/cancel", summary="Cancel a job")
def cancel_job(context: AppContext, job_id: str) -> JobRead:
    with context.database.begin() as session:
        return operations.present(operations.cancel_job(session, job_id))


@router.delete("/{job_id}", status_code=204, summary="Delete an ended job and its history")
def delete_job(context: AppContext, job_id: str) -> None:
    """Its model stays."""
    with context.database.begin() as session:
        operations.delete_job(session, job_id)
