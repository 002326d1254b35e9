import hashlib

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session, selectinload

from models.errors import InvalidInputError
from models.placement import choose_device
from models.plan import plan_job
from models.spec import JobSpec
from service.changes import announce
from service.database import upsert
from service.datasets.operations import find_dataset
from service.datasets.schemas import DatasetRead
from service.datasets.tables import Dataset
from service.errors import ConflictError, not_found
from service.ids import is_id, new_id
from service.jobs import history, transitions
from service.jobs.queue import Queue, Turn
from service.jobs.schemas import JobCreate, JobQuery, JobRead, Progress
from service.jobs.tables import ACTIVE, Job
from service.pages import Page, paginate
from service.registry.names import default_name
from service.workers.operations import live_devices


def submit_job(session: Session, queue: Queue, request: JobCreate, key: str | None) -> Job:
    """`key` is the request's `Idempotency-Key`."""
    digest = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
    if key and (earlier := _earlier_submission(session, key, digest)):
        return earlier
    dataset = DatasetRead.model_validate(find_dataset(session, request.dataset_id))
    asked = JobSpec(**{name: getattr(request, name) for name in JobSpec.model_fields})
    spec, warnings = plan_job(asked, dataset.columns, dataset.rows)
    insert = upsert(session, Job).values(
        id=new_id("job"),
        name=request.name or default_name(dataset.name, spec.target),
        dataset_id=dataset.id,
        config=spec.model_dump(mode="json"),
        time_limit=request.time_limit,
        idempotency_key=key,
        request_digest=digest,
        status="queued",
        device=choose_device(spec, dataset.rows, live_devices(session)),
        warnings=[warning.model_dump() for warning in warnings],
    )
    job: Job | None = session.scalar(insert.on_conflict_do_nothing().returning(Job))
    if job is None:  # the same key arrived at the same moment
        return submit_job(session, queue, request, key)
    # Holds off a deletion until this job is there to refuse it.
    still_there = sa.select(Dataset.id).where(Dataset.id == dataset.id).with_for_update(read=True)
    if not session.scalar(still_there):
        raise not_found("dataset", request.dataset_id)
    queue.add(session, Turn(job.id, job.ticket), job.device)
    announce(session)
    structlog.get_logger().info("job submitted", job_id=job.id)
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
    stored = {name: getattr(job, name) for name in JobRead.model_fields.keys() - _DERIVED}
    return JobRead(
        **stored,
        progress=Progress(epoch=job.epoch, epochs=job.config["training"]["epochs"]),
        metrics=history.metrics_from_rows(job.metrics) if job.status == "succeeded" else None,
    )


_DERIVED = {"progress", "metrics"}


def list_jobs(session: Session, query: JobQuery) -> Page[JobRead]:
    filters = query.model_dump(include={"status", "dataset_id", "name"}, exclude_none=True)
    select = sa.select(Job).filter_by(**filters).options(selectinload(Job.metrics))
    return paginate(session, select, Job.id, query, present)


def cancel_job(session: Session, job_id: str) -> Job:
    job = find_job(session, job_id)
    # The ticket may move on between the reading and the writing.
    while job.status in ACTIVE:
        transitions.finish(session, Turn(job.id, job.ticket), "cancelled")
        session.refresh(job)
    if job.status != "cancelled":
        raise ConflictError("job_finished", f"The job has {job.status}, so it cannot be cancelled.")
    return job


def delete_job(session: Session, job_id: str) -> None:
    job = find_job(session, job_id)
    if job.status in ACTIVE:
        raise ConflictError("job_active", f"The job is {job.status}. Cancel it first.")
    session.execute(sa.delete(Job).where(Job.id == job.id))
