"""The register of workers: which are alive, and what devices they offer to jobs."""

import socket
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.spec.sections import Device
from service.db.engine import database_clock, upsert
from service.db.tables import Worker


def device_kind(slot: str) -> Device:
    """The kind of a slot's device: `cuda` for `cuda:1`."""
    return cast(Device, slot.partition(":")[0])


def count_slots(slots: Iterable[str]) -> Counter[Device]:
    """The number of slots on each kind of device."""
    return Counter(device_kind(slot) for slot in slots)


def heartbeat(session: Session, worker_id: str, slots: list[str], timeout: float) -> None:
    """Register a worker, or renew its lease, for the next `timeout` seconds."""
    lease = {"expires": database_clock(session) + timeout}
    insert = upsert(session, Worker).values(
        id=worker_id, host=socket.gethostname(), slots=slots, **lease
    )
    session.execute(insert.on_conflict_do_update(index_elements=[Worker.id], set_=lease))


def live_workers(session: Session) -> Sequence[Worker]:
    """The workers whose lease has not run out, oldest first."""
    alive = sa.select(Worker).where(Worker.expires > database_clock(session))
    return session.scalars(alive.order_by(Worker.id)).all()


def live_devices(session: Session) -> set[Device]:
    """The kinds of device that some live worker has."""
    return {device_kind(slot) for worker in live_workers(session) for slot in worker.slots}


def forget(session: Session, dead: list[str]) -> None:
    """Remove the workers that are known to be dead, and those whose lease has run out."""
    gone = Worker.id.in_(dead) | (Worker.expires <= database_clock(session))
    # Reading first spares SQLite a write lock when there is nothing to remove.
    if session.scalar(sa.select(sa.exists().where(gone))):
        session.execute(sa.delete(Worker).where(gone))
