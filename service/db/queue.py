"""The durable job queue, on DBOS. Nothing else touches DBOS.

Each run of a job is one workflow. The job's row, never DBOS, says what became of the job.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

from dbos import DBOS, DBOSClient, error
from sqlalchemy.orm import Session

from models.spec.sections import Device
from service.db.engine import Database
from service.db.tables import Job

APPLICATION = "gradfit"
# DBOS's default changes with the source, which would strand queued jobs at an upgrade.
APPLICATION_VERSION = "1"
WORKFLOW = "run_job"
POLL_SECONDS = 0.25
# How long after a run has ended the queue is polled again: see `consume`.
REPOLL_SECONDS = (0.008, 0.04)
# How long DBOS is given, at shutdown, to record the runs that have just ended.
DRAIN_SECONDS = 2
ENDED_STATUSES = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class JobRun(NamedTuple):
    """One run of a job: from when it is queued until it ends or is queued again."""

    job_id: str
    fencing_token: int

    @classmethod
    def of(cls, job: Job) -> Self:
        """The job's current run."""
        return cls(job.id, job.fencing_token)

    @classmethod
    def from_workflow_id(cls, workflow_id: str) -> Self:
        job_id, fencing_token = workflow_id.split(":")
        return cls(job_id, int(fencing_token))

    @property
    def is_first(self) -> bool:
        return self.fencing_token == 1

    @property
    def workflow_id(self) -> str:
        return f"{self.job_id}:{self.fencing_token}"


class ClaimedRun(NamedTuple):
    """A run that a worker has taken from the queue."""

    run: JobRun
    worker_id: str | None
    has_ended: bool


def migrate(database: Database) -> None:
    """Create or upgrade the tables of DBOS."""
    DBOS.migrate(database.engine.url.render_as_string(hide_password=False))


class Queue:
    """A client of the job queue, which has one DBOS queue for each kind of device."""

    def __init__(self, database: Database) -> None:
        self._client = DBOSClient(
            system_database_engine=database.engine,
            application_name=APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    def add(self, session: Session, run: JobRun, device: Device) -> None:
        """Queue a run. This takes effect if and when the session commits."""
        self._client.enqueue_in_transaction(
            session,
            {
                "queue_name": device,
                "workflow_name": WORKFLOW,
                "workflow_id": run.workflow_id,
                "app_version": APPLICATION_VERSION,
            },
            run.job_id,
            run.fencing_token,
            device,
        )

    def set_capacity(self, device: Device, slots: int) -> None:
        """Set how many runs a worker takes at a time. DBOS keeps one number for all workers."""
        self._client.register_queue(
            device, worker_concurrency=slots, polling_interval_sec=POLL_SECONDS
        )

    def claimed_runs(self) -> list[ClaimedRun]:
        """The runs that workers have taken, ended or not, until they are forgotten."""
        workflows = self._client.list_workflows(
            status=["PENDING", *ENDED_STATUSES], load_input=False, load_output=False
        )
        return [
            ClaimedRun(
                run=JobRun.from_workflow_id(workflow.workflow_id),
                worker_id=workflow.executor_id,
                has_ended=workflow.status in ENDED_STATUSES,
            )
            for workflow in workflows
        ]

    def forget(self, runs: list[JobRun]) -> None:
        """Delete the queue's records of these runs."""
        if runs:
            self._client.delete_workflows([run.workflow_id for run in runs])


@contextmanager
def consume(
    database: Database,
    worker_id: str,
    devices: list[Device],
    handle: Callable[[JobRun, Device], None],
) -> Iterator[Callable[[], None]]:
    """Take runs from the queue while the block lasts, and call `handle` for each in a thread.

    The block receives a function that makes the queue poll at once.
    """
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

    running: set[JobRun] = set()
    last_run_ended = float("-inf")

    @DBOS.workflow(name=WORKFLOW)
    def run_job(job_id: str, fencing_token: int, device: Device) -> None:
        nonlocal last_run_ended
        run = JobRun(job_id, fencing_token)
        running.add(run)
        try:
            DBOS.run_step({"name": "train"}, handle, run, device)
        finally:
            last_run_ended = time.monotonic()
            running.discard(run)
        # DBOS frees the slot only after this has returned, and would then wait out its polling
        # interval before it took the next job.
        for seconds in REPOLL_SECONDS:
            timer = threading.Timer(seconds, poll)
            timer.daemon = True
            timer.start()

    def poll() -> None:
        for device in devices:
            with suppress(error.DBOSException):  # DBOS has been stopped meanwhile.
                DBOS.wake_queue(device)

    DBOS.listen_queues(devices)
    DBOS.launch()
    try:
        yield poll
    finally:
        # A workflow that DBOS can no longer record logs a traceback. Waiting for the workflows
        # takes a second even if there are none, so an idle worker does not.
        is_busy = bool(running) or time.monotonic() - last_run_ended < DRAIN_SECONDS
        DBOS.destroy(workflow_completion_timeout_sec=DRAIN_SECONDS if is_busy else 0)
