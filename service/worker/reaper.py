"""The reaper, which queues again the jobs that nobody is running. Every worker runs it."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from service.db.engine import Database
from service.db.queue import JobRun, Queue
from service.db.tables import Job
from service.jobs import transitions
from service.jobs.workers import live_devices, live_workers


def reap(database: Database, queue: Queue, worker_id: str) -> None:
    """Queue again each unfinished job whose run has ended or has lost its worker."""
    # Runs are read before workers. A worker registers before it takes a run, so in this order a
    # new worker is never taken for a dead one.
    claimed = queue.claimed_runs()
    with database.begin() as session:
        alive = {worker.id for worker in live_workers(session)}
    # This worker is alive even if its lease ran out, as it does while a laptop sleeps.
    alive.add(worker_id)

    over = [claim for claim in claimed if claim.has_ended or claim.worker_id not in alive]
    for claim in over:
        with database.begin() as session:
            if transitions.is_current(session, claim.run):
                fault = "its worker met an error" if claim.has_ended else "its worker was lost"
                transitions.requeue(session, queue, claim.run, fault)
    queue.forget([claim.run for claim in over])
    with database.begin() as session:
        _move_stranded_jobs_to_cpu(session, queue)


def _move_stranded_jobs_to_cpu(session: Session, queue: Queue) -> None:
    """Jobs that left the choice of device to gradfit do not wait for a GPU that has gone."""
    stranded = sa.select(Job).where(
        Job.status == "queued", Job.device.not_in(live_devices(session))
    )
    for job in session.scalars(stranded).all():
        if job.device != "cpu" and job.config["training"]["device"] == "auto":
            transitions.requeue(session, queue, JobRun.of(job), fault=None, device="cpu")
