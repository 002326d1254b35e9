"""The worker process: it runs queued jobs, sends heartbeats, cleans up, and schedules searches."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import sqlalchemy as sa
import structlog

from service.db import notifications
from service.db.engine import Database
from service.db.ids import new_id
from service.db.migrate import migrate
from service.db.queue import Queue, consume
from service.db.tables import ACTIVE, Search
from service.errors import UnavailableError
from service.jobs import workers
from service.runtime.processes import ChildProcess, prepare_children
from service.settings import Settings
from service.storage import garbage
from service.storage.backends import open_storage
from service.storage.scratch import scratch_folder, sweep
from service.worker.reaper import reap
from service.worker.slots import TASK_MODULE, Slots

# Named rather than imported: the scheduler plans jobs, which loads torch.
INITIALIZE_SCHEDULER = "service.searches.scheduler:initialize"
ADVANCE_SEARCH = "service.searches.scheduler:advance_search"

HEARTBEATS_PER_TIMEOUT = 5
CLEANUP_SECONDS = 1
# Searches advance at each notification, but no more often than the one pause and no less often
# than the other.
MIN_SCHEDULER_PAUSE_SECONDS = 0.03
MAX_SCHEDULER_PAUSE_SECONDS = 0.25

log = structlog.get_logger()


class WorkerProcess:
    """The main object of a worker. `run` blocks until a signal arrives or `stop` is set."""

    def __init__(self, settings: Settings) -> None:
        self.id = new_id("wrk")
        self.stop = threading.Event()
        self._notified = threading.Event()
        self._settings = settings
        self._database = Database(settings)
        self._storage = open_storage(settings)
        self._queue = Queue(self._database)
        self._scheduler: ChildProcess | None = None
        self._last_outage = float("-inf")

    def run(self, on_ready: Callable[[], object]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop.set())
        migrate(self._database)
        # The stack unwinds in reverse: jobs are handed back first, the scratch folder goes last.
        with ExitStack() as stack:
            stack.enter_context(scratch_folder(self._settings, self.id))
            stack.callback(self._deregister)
            prepare_children(preload=TASK_MODULE)
            stack.callback(self._close_scheduler)
            slots = Slots(self._database, self._queue, self.id, self._settings.worker_slots)
            stack.callback(slots.close)
            self._register(slots.devices)

            kinds = list(workers.count_slots(slots.devices))
            poll_queue = stack.enter_context(consume(self._database, self.id, kinds, slots.run))
            stack.enter_context(notifications.watch(self._database, poll_queue, self._notified.set))
            stack.callback(slots.hand_back)

            heartbeat_seconds = self._settings.worker_timeout / HEARTBEATS_PER_TIMEOUT
            self._repeat(lambda: self._heartbeat(slots.devices), heartbeat_seconds, self.stop)
            self._repeat(self._clean_up, CLEANUP_SECONDS, self.stop)
            self._repeat(self._advance_searches, MAX_SCHEDULER_PAUSE_SECONDS, self._notified)
            log.info("worker ready", worker_id=self.id, slots=slots.devices)
            on_ready()
            self.stop.wait()
        log.info("worker stopped", worker_id=self.id)

    def _register(self, devices: list[str]) -> None:
        self._heartbeat(devices)
        with self._database.begin() as session:
            live = workers.live_workers(session)
        # The queue keeps one capacity for all workers, so it has to be that of the largest.
        for kind in workers.count_slots(devices):
            capacity = max(workers.count_slots(worker.slots)[kind] for worker in live)
            self._queue.set_capacity(kind, capacity)

    def _deregister(self) -> None:
        with suppress(sa.exc.DBAPIError), self._database.begin() as session:
            workers.forget(session, [self.id])
            garbage.abandon(session, [self.id])

    def _heartbeat(self, devices: list[str]) -> None:
        with self._database.begin() as session:
            workers.heartbeat(session, self.id, devices, self._settings.worker_timeout)

    def _clean_up(self) -> None:
        """Forget dead workers, queue their jobs again, and remove the files that nothing owns."""
        # After an outage every worker looks dead, until each has had time to send a heartbeat.
        if time.monotonic() - self._last_outage < self._settings.worker_timeout / 2:
            return
        with sweep(self._settings, "wrk") as dead, self._database.begin() as session:
            workers.forget(session, dead)
            if dead:
                garbage.abandon(session, dead)
        reap(self._database, self._queue, self.id)
        garbage.collect(self._database, self._storage)

    def _advance_searches(self) -> None:
        """Take one step of every active search, in a child that is started for the first one."""
        if self.stop.wait(MIN_SCHEDULER_PAUSE_SECONDS):
            return
        self._notified.clear()
        with self._database.begin() as session:
            active = session.scalars(sa.select(Search.id).where(Search.status.in_(ACTIVE))).all()
        for search_id in active:
            if self._scheduler is None:
                self._scheduler = ChildProcess(INITIALIZE_SCHEDULER)
            self._scheduler.call(ADVANCE_SEARCH, search_id)

    def _close_scheduler(self) -> None:
        if self._scheduler is not None:
            self._scheduler.close()

    def _repeat(self, task: Callable[[], None], seconds: float, wake: threading.Event) -> None:
        """Run a task in a thread of its own, at a fixed interval or as soon as `wake` is set."""

        def loop() -> None:
            while not self.stop.is_set():
                self._run_logging_errors(task)
                wake.wait(seconds)

        threading.Thread(target=loop, daemon=True).start()

    def _run_logging_errors(self, task: Callable[[], None]) -> None:
        try:
            task()
        except (sa.exc.OperationalError, UnavailableError) as error:
            self._last_outage = time.monotonic()
            cause = error.orig if isinstance(error, sa.exc.OperationalError) else error
            log.warning("the database is unavailable", error=str(cause))
        except Exception:
            # Shutting down kills the scheduler's process, which fails the call that it was in.
            if not self.stop.is_set():
                log.exception("a periodic task failed")
