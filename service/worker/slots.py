"""A worker's slots: each lends a warm child process to one job at a time, and watches over it."""

import queue
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa
import structlog

from models.errors import GradfitError, TrainingError
from models.spec import Device
from service.db.engine import Database
from service.db.queue import Queue, Turn
from service.errors import UnavailableError
from service.jobs import transitions
from service.runtime.children import Child, ChildDiedError, Nursery
from service.worker.cores import Cores
from service.worker.interruption import INTERRUPT
from service.workers.operations import device_kind

# Named rather than imported, so that only the children load torch.
WARM_UP = "service.worker.task.runner:warm_up"
RUN_TURN = "service.worker.task.runner:run_turn"
FIND_GPUS = "models.devices:find_gpus"

WATCH_SECONDS = 0.1
# How long a child has to obey an interruption, and stay warm, before it is killed.
GRACE_SECONDS = 0.4
SLOT_WAIT_SECONDS = 1

log = structlog.get_logger()


class Slot(NamedTuple):
    device: str
    child: Child


class Slots:
    def __init__(self, database: Database, jobs: Queue, worker_id: str, cpu_slots: int) -> None:
        self._database, self._jobs, self._worker_id = database, jobs, worker_id
        self._stopping = threading.Event()
        self._cores = Cores()
        self._nursery = Nursery(WARM_UP)
        self._all = [Slot("cpu", Child(self._nursery)) for _ in range(cpu_slots)]
        self._all += [Slot(gpu, Child(self._nursery)) for gpu in self._all[0].child.call(FIND_GPUS)]
        self.devices = [slot.device for slot in self._all]
        self._free = defaultdict[Device, queue.LifoQueue[Slot]](queue.LifoQueue)
        for slot in reversed(self._all):
            self._free[device_kind(slot.device)].put(slot)

    def run(self, turn: Turn, device: Device) -> None:
        """If this raises, or returns with the job unfinished, the reaper queues the job again."""
        try:
            slot = self._free[device].get(timeout=SLOT_WAIT_SECONDS)
        except queue.Empty:
            self._requeue(turn, fault=None)  # another worker may have a free slot
            return
        try:
            # First, so that the child hears of its share of the cores.
            slot.child.wait_until_warm()
            with (
                structlog.contextvars.bound_contextvars(job_id=turn.job_id),
                self._cores.shared_with(slot.child),
            ):
                self._run_in(slot, turn)
        finally:
            self._free[device].put(slot)

    def _run_in(self, slot: Slot, turn: Turn) -> None:
        if self._stopping.is_set():
            return  # the reaper of whichever worker comes next queues the job again
        with self._database.begin() as session:
            job = transitions.start(session, turn, self._worker_id)
        if job is None:
            return
        try:
            slot.child.submit(RUN_TURN, turn, slot.device, self._worker_id)
            log.info("job started", device=slot.device, attempt=job.attempts, pid=slot.child.pid)
            self._watch(slot.child, turn, job.time_limit)
        except ChildDiedError as error:
            self._requeue(turn, fault=f"its process ended with {error}")
        except UnavailableError:
            self._requeue(turn, fault="the database was away")
        except GradfitError as error:
            self._fail(turn, error)
        except RuntimeError:
            log.exception("the job's process raised an error")
            slot.child.restart()  # in case the error has left it unfit
            self._requeue(turn, fault="of an internal error, which the worker's log shows")
        except BaseException:
            slot.child.restart()  # or its answer would be taken for the next job's
            raise

    def _watch(self, child: Child, turn: Turn, time_limit: float | None) -> None:
        started = time.monotonic()
        while not child.is_done(wait=WATCH_SECONDS):
            if self._stopping.is_set():
                child.close()
                self._requeue(turn, fault=None)
                return
            with suppress(sa.exc.OperationalError):
                if time_limit and time.monotonic() - started > time_limit:
                    detail = f"The job ran past its time_limit of {time_limit:g} seconds."
                    self._fail(turn, TrainingError("time_limit", detail))
                if not self._is_current(turn) and not _interrupt(child):
                    child.restart()
                    return
        child.result()

    def _is_current(self, turn: Turn) -> bool:
        with self._database.begin() as session:
            return transitions.is_current(session, turn)

    def _requeue(self, turn: Turn, fault: str | None) -> None:
        with self._database.begin() as session:
            transitions.requeue(session, self._jobs, turn, fault)

    def _fail(self, turn: Turn, error: GradfitError) -> None:
        with self._database.begin() as session:
            transitions.fail(session, turn, error)

    def hand_back(self) -> None:
        """Return the running jobs to the queue, at no cost to their attempts, and take no more."""
        self._stopping.set()
        for slot in self._all:
            with suppress(queue.Empty):
                self._free[device_kind(slot.device)].get(timeout=5)

    def close(self) -> None:
        for slot in self._all:
            slot.child.close()
        self._nursery.close()


def _interrupt(child: Child) -> bool:
    """Return whether the child obeyed in time."""
    deadline = time.monotonic() + GRACE_SECONDS
    while not child.is_done(wait=0.005) and time.monotonic() < deadline:
        child.send_signal(INTERRUPT)
    return child.is_done(wait=0)
