"""Every change of a job's status. Each is conditional, so a stale worker can change nothing."""

from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from models.errors import GradfitError, TrainingError
from service.db.engine import utc_now
from service.db.notifications import notify
from service.db.queue import Queue, Turn
from service.db.tables import ACTIVE, Job, Status
from service.jobs import history
from service.storage import garbage

MAX_ATTEMPTS = 3

log = structlog.get_logger()


def checkpoints_key(job_id: str) -> str:
    return f"checkpoints/{job_id}"


def _is_current(turn: Turn) -> sa.ColumnElement[bool]:
    return (Job.id == turn.job_id) & (Job.ticket == turn.ticket) & Job.status.in_(ACTIVE)


def is_current(session: Session, turn: Turn) -> bool:
    return bool(session.scalar(sa.select(sa.exists().where(_is_current(turn)))))


def update(session: Session, turn: Turn, **values: Any) -> Job | None:
    """Change the job and lock it until the commit, unless the turn is over."""
    return session.scalar(sa.update(Job).where(_is_current(turn)).values(values).returning(Job))


def start(session: Session, turn: Turn, worker_id: str) -> Job | None:
    job = update(
        session,
        turn,
        status="running",
        worker_id=worker_id,
        attempts=Job.attempts + 1,
        started_at=sa.func.coalesce(Job.started_at, sa.literal(utc_now(), Job.started_at.type)),
        epoch=Job.checkpoint_epoch,
    )
    if job and job.ticket > 1:
        history.drop_records_after(session, job.id, job.checkpoint_epoch)
    return job


def finish(session: Session, turn: Turn, status: Status, **values: Any) -> Job | None:
    job = update(session, turn, status=status, finished_at=utc_now(), **values)
    if job:
        notify(session)
    if job and (job.checkpoint or job.ticket > 1 or status != "succeeded"):
        garbage.discard(session, checkpoints_key(job.id))
    return job


def cancel(session: Session, job: Job) -> None:
    # The ticket may move on between the reading and the writing.
    while job.status in ACTIVE:
        finish(session, Turn(job.id, job.ticket), "cancelled")
        session.refresh(job)


def fail(session: Session, turn: Turn, error: GradfitError) -> None:
    if finish(session, turn, "failed", error={"code": error.code, "detail": error.detail}):
        log.warning("job failed", job_id=turn.job_id, code=error.code)


def requeue(session: Session, queue: Queue, turn: Turn, fault: str | None, **values: Any) -> None:
    """Give the job another turn. Without a `fault`, this one does not count as an attempt."""
    job = update(session, turn, ticket=turn.ticket + 1, **values)
    if job is None:
        return
    was_running, following = job.status == "running", Turn(job.id, job.ticket)
    if was_running and fault and job.attempts >= MAX_ATTEMPTS:
        detail = f"The job was cut short {MAX_ATTEMPTS} times, the last because {fault}."
        fail(session, following, TrainingError("crashed", detail))
        return
    if was_running and not fault:
        job.attempts -= 1
    job.status, job.worker_id = "queued", None
    queue.add(session, following, job.device)
    notify(session)
    if was_running:
        log.warning("job queued again", job_id=job.id, reason=fault or "its worker is stopping")
