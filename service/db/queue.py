"""The durable queue, on DBOS. Nothing else touches DBOS.

Each turn that a job gets is one workflow. The job's row, never DBOS, says what became of it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from dbos import DBOS, DBOSClient, error
from sqlalchemy.orm import Session

from models.spec import Device
from service.db.engine import Database

APPLICATION = "gradfit"
# DBOS's default changes with the source, which would strand queued jobs at an upgrade.
APPLICATION_VERSION = "1"
WORKFLOW = "run_job"
POLL_SECONDS = 0.25
SETTLING_SECONDS = (0.008, 0.04)
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Turn(NamedTuple):
    job_id: str
    ticket: int

    @property
    def workflow_id(self) -> str:
        return f"{self.job_id}:{self.ticket}"


class TakenTurn(NamedTuple):
    turn: Turn
    worker_id: str | None
    ended: bool


def migrate(database: Database) -> None:
    DBOS.migrate(database.engine.url.render_as_string(hide_password=False))


class Queue:
    """The side that adds work."""

    def __init__(self, database: Database) -> None:
        self._client = DBOSClient(
            system_database_engine=database.engine,
            application_name=APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    def add(self, session: Session, turn: Turn, device: Device) -> None:
        """Takes effect if and when the session commits."""
        self._client.enqueue_in_transaction(
            session,
            {
                "queue_name": device,
                "workflow_name": WORKFLOW,
                "workflow_id": turn.workflow_id,
                "app_version": APPLICATION_VERSION,
            },
            *turn,
            device,
        )

    def set_capacity(self, device: Device, slots: int) -> None:
        """How many turns one worker takes at a time. DBOS keeps one number for all workers."""
        self._client.register_queue(
            device, worker_concurrency=slots, polling_interval_sec=POLL_SECONDS
        )

    def taken_turns(self) -> list[TakenTurn]:
        workflows = self._client.list_workflows(
            status=["PENDING", *ENDED], load_input=False, load_output=False
        )
        return [
            TakenTurn(Turn(job_id, int(ticket)), workflow.executor_id, workflow.status in ENDED)
            for workflow in workflows
            for job_id, ticket in [workflow.workflow_id.split(":")]
        ]

    def forget(self, turns: list[Turn]) -> None:
        if turns:
            self._client.delete_workflows([turn.workflow_id for turn in turns])


@contextmanager
def consume(
    database: Database, worker_id: str, devices: list[Device], run: Callable[[Turn, Device], None]
) -> Iterator[Callable[[], None]]:
    """Call `run`, in a thread, for each turn taken. Gives a function that polls at once."""
    DBOS(
        config={
            "name": APPLICATION,
            "application_version": APPLICATION_VERSION,
            "executor_id": worker_id,
            "system_database_url": database.engine.url.render_as_string(hide_password=False),
            "system_database_engine": database.engine,
            "run_migrations": False,
            "log_level": "ERROR",
        }
    )

    @DBOS.workflow(name=WORKFLOW)
    def run_job(job_id: str, ticket: int, device: Device) -> None:
        DBOS.run_step({"name": "train"}, run, Turn(job_id, ticket), device)
        # DBOS frees the slot only once this has returned and is recorded, and then does not poll.
        for seconds in SETTLING_SECONDS:
            timer = threading.Timer(seconds, wake)
            timer.daemon = True
            timer.start()

    def wake() -> None:
        for device in devices:
            with suppress(error.DBOSException):  # it has been stopped meanwhile
                DBOS.wake_queue(device)

    DBOS.listen_queues(devices)
    DBOS.launch()
    try:
        yield wake
    finally:
        DBOS.destroy()
