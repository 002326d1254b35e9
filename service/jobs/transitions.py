"""Every change of a job's status.

Each is conditional on the run's fencing token, so a worker whose run is stale can change nothing.
"""

from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from models.errors import GradfitError, TrainingError
from service.db.engine import utc_now
from service.db.notifications import notify
from service.db.queue import JobRun, Queue
from service.db.tables import ACTIVE, Job, Status
from service.jobs import history
from service.storage import garbage

MAX_ATTEMPTS = 3

log = structlog.get_logger()


def checkpoints_key(job_id: str) -> str:
    """The folder in storage that holds a job's checkpoints."""
    return f"checkpoints/{job_id}"


def _fence(run: JobRun) -> sa.ColumnElement[bool]:
    """The condition that matches a job's row only while this is its current run."""
    return sa.and_(
        Job.id == run.job_id, Job.fencing_token == run.fencing_token, Job.status.in_(ACTIVE)
    )


def is_current(session: Session, run: JobRun) -> bool:
    """Whether the job is unfinished, and has not been queued again since this run was."""
    return bool(session.scalar(sa.select(sa.exists().where(_fence(run)))))


def update(session: Session, run: JobRun, **values: Any) -> Job | None:
    """Change the job and lock it until the commit. A stale run changes nothing, and gets None."""
    return session.scalar(sa.update(Job).where(_fence(run)).values(values).returning(Job))


def start(session: Session, run: JobRun, worker_id: str) -> Job | None:
    """Mark the job as running, and rewind its history to the checkpoint that it resumes from."""
    now = sa.literal(utc_now(), Job.started_at.type)
    job = update(
        session,
        run,
        status="running",
        worker_id=worker_id,
        attempts=Job.attempts + 1,
        started_at=sa.func.coalesce(Job.started_at, now),
        epoch=Job.checkpoint_epoch,
    )
    if job and not run.is_first:
        history.drop_records_after(session, job.id, job.checkpoint_epoch)
    return job


def finish(session: Session, run: JobRun, status: Status, **values: Any) -> Job | None:
    """End the job with a final status, and have its checkpoints removed."""
    job = update(session, run, status=status, finished_at=utc_now(), **values)
    if job is None:
        return None
    notify(session)
    # A run that was cut short may have written a checkpoint that the row does not name.
    was_cut_short = not run.is_first or status != "succeeded"
    if job.checkpoint or was_cut_short:
        garbage.discard(session, checkpoints_key(job.id))
    return job


def cancel(session: Session, job: Job) -> None:
    """Cancel the job, unless it has already ended."""
    # The job may be queued again between the read and the write, which then has to be repeated.
    while job.status in ACTIVE:
        finish(session, JobRun.of(job), "cancelled")
        session.refresh(job)


def fail(session: Session, run: JobRun, error: GradfitError) -> None:
    if finish(session, run, "failed", error={"code": error.code, "detail": error.detail}):
        log.warning("job failed", job_id=run.job_id, code=error.code)


def requeue(session: Session, queue: Queue, run: JobRun, fault: str | None, **values: Any) -> None:
    """End this run and queue the next, or fail the job if it has used up its attempts.

    `fault` says what went wrong, in words that follow "because". Without one, the run that ends
    does not count as an attempt.
    """
    job = update(session, run, fencing_token=run.fencing_token + 1, **values)
    if job is None:
        return
    next_run = JobRun.of(job)
    was_running = job.status == "running"
    if was_running and fault and job.attempts >= MAX_ATTEMPTS:
        detail = f"The job was cut short {MAX_ATTEMPTS} times, the last because {fault}."
        fail(session, next_run, TrainingError("crashed", detail))
        return
    if was_running and not fault:
        job.attempts -= 1
    job.status = "queued"
    job.worker_id = None
    queue.add(session, next_run, job.device)
    notify(session)
    if was_running:
        log.warning("job queued again", job_id=job.id, reason=fault or "its worker is stopping")
