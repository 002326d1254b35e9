import socket
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.spec import Device
from service.db.engine import database_clock, upsert
from service.db.tables import Job, Worker
from service.workers.schemas import WorkerRead


def device_kind(slot: str) -> Device:
    return cast(Device, slot.partition(":")[0])


def count_slots(slots: Iterable[str]) -> Counter[Device]:
    return Counter(map(device_kind, slots))


def heartbeat(session: Session, worker_id: str, slots: list[str], timeout: float) -> None:
    renewal = {"expires": database_clock(session) + timeout}
    insert = upsert(session, Worker).values(
        id=worker_id, host=socket.gethostname(), slots=slots, **renewal
    )
    session.execute(insert.on_conflict_do_update(index_elements=[Worker.id], set_=renewal))


def live_workers(session: Session) -> Sequence[Worker]:
    alive = sa.select(Worker).where(Worker.expires > database_clock(session))
    return session.scalars(alive.order_by(Worker.id)).all()


def live_devices(session: Session) -> set[Device]:
    return {device_kind(slot) for worker in live_workers(session) for slot in worker.slots}


def forget(session: Session, dead: list[str]) -> None:
    """Remove workers that are known to be dead, and those that have fallen silent."""
    gone = Worker.id.in_(dead) | (Worker.expires <= database_clock(session))
    if session.scalar(sa.select(sa.exists().where(gone))):
        session.execute(sa.delete(Worker).where(gone))


def list_workers(session: Session) -> list[WorkerRead]:
    running = session.execute(sa.select(Job.worker_id, Job.id).where(Job.status == "running")).all()
    return [
        WorkerRead(
            id=worker.id,
            host=worker.host,
            devices=list(count_slots(worker.slots)),
            slots=worker.slots,
            jobs=[job_id for owner, job_id in running if owner == worker.id],
            started_at=worker.started_at,
        )
        for worker in live_workers(session)
    ]
