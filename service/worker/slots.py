"""A worker's slots: each runs one job at a time in a warm child process, and watches over it."""

import queue
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa
import structlog

from models.errors import GradfitError, TrainingError
from models.spec.sections import Device
from service.db.engine import Database
from service.db.queue import JobRun, Queue
from service.errors import UnavailableError
from service.jobs import transitions
from service.jobs.workers import device_kind
from service.runtime.processes import ChildDiedError, ChildProcess
from service.worker.control import RunningJobs, SlotControl

# Named rather than imported, so that only the children load torch.
TASK_MODULE = "service.worker.task.runner"
INITIALIZE = f"{TASK_MODULE}:initialize"
RUN_JOB = f"{TASK_MODULE}:run_job"
FIND_GPUS = "models.training.devices:find_gpus"

# How often a running job is checked for cancellation and against its time limit.
WATCH_SECONDS = 0.1
# How long a child has to stop when asked, and so stay warm, before it is killed and replaced.
GRACE_SECONDS = 0.4
SLOT_WAIT_SECONDS = 1
HAND_BACK_SECONDS = 5

log = structlog.get_logger()


class Slot(NamedTuple):
    """A place for one job: a device, and the child process that trains on it."""

    device: str
    child: ChildProcess
    control: SlotControl


class Slots:
    """All the slots of one worker: `cpu_slots` on the CPU, and one for each GPU."""

    def __init__(
        self, database: Database, job_queue: Queue, worker_id: str, cpu_slots: int
    ) -> None:
        self._database = database
        self._queue = job_queue
        self._worker_id = worker_id
        self._stopping = threading.Event()
        self._running_jobs = RunningJobs()

        self._slots = [self._open_slot("cpu") for _ in range(cpu_slots)]
        gpus = self._slots[0].child.call(FIND_GPUS)
        self._slots += [self._open_slot(gpu) for gpu in gpus]
        self.devices = [slot.device for slot in self._slots]

        self._free = defaultdict[Device, queue.LifoQueue[Slot]](queue.LifoQueue)
        for slot in reversed(self._slots):
            self._free[device_kind(slot.device)].put(slot)

    def run(self, run: JobRun, device: Device) -> None:
        """Run a job in a free slot, and return when the run has ended.

        If this raises, or returns with the job unfinished, the reaper queues the job again.
        """
        if self._stopping.is_set():
            return
        try:
            slot = self._free[device].get(timeout=SLOT_WAIT_SECONDS)
        except queue.Empty:
            self._requeue(run, fault=None)  # Another worker may have a free slot.
            return
        try:
            # A new child's warm-up must not count against the job's time limit.
            slot.child.wait_until_ready()
            with (
                structlog.contextvars.bound_contextvars(job_id=run.job_id),
                self._running_jobs.one_more(),
            ):
                self._run_in_slot(slot, run)
        finally:
            self._free[device].put(slot)

    def hand_back(self) -> None:
        """Return the running jobs to the queue, at no cost to their attempts, and take no more."""
        self._stopping.set()
        # A slot comes free once its thread has queued its job again.
        for slot in self._slots:
            with suppress(queue.Empty):
                self._free[device_kind(slot.device)].get(timeout=HAND_BACK_SECONDS)

    def close(self) -> None:
        for slot in self._slots:
            slot.child.close()

    def _open_slot(self, device: str) -> Slot:
        control = SlotControl(self._running_jobs)
        return Slot(device, ChildProcess(INITIALIZE, control), control)

    def _run_in_slot(self, slot: Slot, run: JobRun) -> None:
        if self._stopping.is_set():
            return
        with self._database.begin() as session:
            job = transitions.start(session, run, self._worker_id)
        if job is None:
            return
        slot.control.stop_requested.value = False
        try:
            slot.child.submit(RUN_JOB, run, slot.device, self._worker_id)
            log.info("job started", device=slot.device, attempt=job.attempts, pid=slot.child.pid)
            self._watch(slot, run, job.time_limit)
        except ChildDiedError as error:
            self._requeue(run, fault=f"its process ended with {error}")
        except UnavailableError:
            self._requeue(run, fault="the database was unavailable")
        except GradfitError as error:
            self._fail(run, error)
        except RuntimeError:
            log.exception("the job's process raised an error")
            slot.child.restart()  # The error may have left the process in a bad state.
            self._requeue(run, fault="of an internal error, which the worker's log shows")
        except BaseException:
            slot.child.restart()  # Otherwise its result would be taken for the next job's.
            raise

    def _watch(self, slot: Slot, run: JobRun, time_limit: float | None) -> None:
        """Wait for the child's result, and stop the child if the run ends before that."""
        started = time.monotonic()
        while not slot.child.is_done(wait=WATCH_SECONDS):
            if self._stopping.is_set():
                slot.child.close()
                self._requeue(run, fault=None)
                return
            # Training goes on while the database is unavailable.
            with suppress(sa.exc.OperationalError):
                if time_limit and time.monotonic() - started > time_limit:
                    detail = f"The job ran past its time_limit of {time_limit:g} seconds."
                    self._fail(run, TrainingError("time_limit", detail))
                if not self._is_current(run):
                    slot.control.stop_requested.value = True
                    if not slot.child.is_done(wait=GRACE_SECONDS):
                        slot.child.restart()
                        return
        slot.child.result()

    def _is_current(self, run: JobRun) -> bool:
        with self._database.begin() as session:
            return transitions.is_current(session, run)

    def _requeue(self, run: JobRun, fault: str | None) -> None:
        with self._database.begin() as session:
            transitions.requeue(session, self._queue, run, fault)

    def _fail(self, run: JobRun, error: GradfitError) -> None:
        with self._database.begin() as session:
            transitions.fail(session, run, error)
