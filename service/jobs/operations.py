"""Operations on jobs, which the routes and the dashboard call inside a transaction."""

import hashlib

import sqlalchemy as sa
from sqlalchemy.orm import Session, selectinload

from models.errors import InvalidInputError
from service.db.ids import is_id
from service.db.pagination import Page, paginate
from service.db.queue import Queue
from service.db.tables import ACTIVE, Job
from service.errors import ConflictError, not_found
from service.jobs import transitions
from service.jobs.metrics import metrics_from_rows
from service.jobs.schemas import JobCreate, JobQuery, JobRead, Progress
from service.jobs.submission import enqueue


def submit_job(
    session: Session, queue: Queue, request: JobCreate, idempotency_key: str | None
) -> Job:
    """Queue a job, or return the one that an earlier request with the same key made."""
    digest = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
    if idempotency_key:
        earlier = _earlier_submission(session, idempotency_key, digest)
        if earlier:
            return earlier
    job = enqueue(session, queue, request, idempotency_key=idempotency_key, request_digest=digest)
    if job is None:
        # Another request with the same key got in first, and its job can now be found.
        return submit_job(session, queue, request, idempotency_key)
    return job


def _earlier_submission(session: Session, key: str, digest: str) -> Job | None:
    job = session.scalar(sa.select(Job).where(Job.idempotency_key == key))
    if job and job.request_digest != digest:
        raise InvalidInputError(
            "idempotency_key_reused",
            f"This Idempotency-Key made job {job.id} from a different request. Use a new key.",
        )
    return job


def find_job(session: Session, job_id: str) -> Job:
    job = session.get(Job, job_id) if is_id(job_id) else None
    if job is None:
        raise not_found("job", job_id)
    return job


def present(job: Job) -> JobRead:
    """A job as the API shows it."""
    names = JobRead.model_fields.keys() - {"progress", "metrics"}
    stored = {name: getattr(job, name) for name in names}
    # A job has no stage until its first fit has begun.
    stage = job.stage or {"epochs": job.config["training"]["epochs"] or 1}
    metrics = metrics_from_rows(job.metrics) if job.status == "succeeded" else None
    return JobRead(**stored, progress=Progress(epoch=job.epoch, **stage), metrics=metrics)


def list_jobs(session: Session, query: JobQuery) -> Page[JobRead]:
    filters = query.model_dump(
        include={"status", "dataset_id", "search_id", "name"}, exclude_none=True
    )
    select = sa.select(Job).filter_by(**filters).options(selectinload(Job.metrics))
    return paginate(session, select, Job.id, query, present)


def cancel_job(session: Session, job_id: str) -> Job:
    """Cancel a job. Cancelling it again is no error."""
    job = find_job(session, job_id)
    transitions.cancel(session, job)
    if job.status != "cancelled":
        raise ConflictError("job_finished", f"The job has {job.status}, so it cannot be cancelled.")
    return job


def delete_job(session: Session, job_id: str) -> None:
    """Delete an ended job with its history and metrics. Its model stays."""
    job = find_job(session, job_id)
    if job.status in ACTIVE:
        raise ConflictError("job_active", f"The job is {job.status}. Cancel it first.")
    session.execute(sa.delete(Job).where(Job.id == job.id))
