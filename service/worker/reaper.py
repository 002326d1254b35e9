"""Finds the jobs that nobody is running and nobody will. Every worker does so, all the time."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from service.db.engine import Database
from service.db.queue import Queue, Turn
from service.db.tables import Job
from service.jobs import transitions
from service.workers.operations import live_devices, live_workers


def reap(database: Database, queue: Queue, own_id: str) -> None:
    # Turns first: a worker is on the list before it takes any, so none is thought dead too soon.
    taken = queue.taken_turns()
    with database.begin() as session:
        # This worker is alive even if its lease ran out, as it does while a laptop sleeps.
        alive = {own_id, *(worker.id for worker in live_workers(session))}
    over = [(turn, ended) for turn, worker_id, ended in taken if ended or worker_id not in alive]
    for turn, ended in over:
        with database.begin() as session:
            if transitions.is_current(session, turn):
                fault = "its worker met an error" if ended else "its worker was lost"
                transitions.requeue(session, queue, turn, fault)
    queue.forget([turn for turn, _ in over])
    with database.begin() as session:
        _move_to_cpu(session, queue)


def _move_to_cpu(session: Session, queue: Queue) -> None:
    """Jobs that left the choice to gradfit do not wait for a GPU that has gone."""
    stranded = sa.select(Job).where(
        Job.status == "queued", Job.device.not_in(live_devices(session))
    )
    for job in session.scalars(stranded).all():
        if job.device != "cpu" and job.config["training"]["device"] == "auto":
            transitions.requeue(session, queue, Turn(job.id, job.ticket), None, device="cpu")
