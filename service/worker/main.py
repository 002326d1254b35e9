"""The worker process: takes jobs from the queue, shows that it is alive, and tidies up."""

import os
import signal
import sys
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
from service.runtime.children import on_parent_exit
from service.runtime.logging import configure_logging
from service.settings import Settings
from service.storage import garbage
from service.storage.backends import open_storage
from service.storage.scratch import own_scratch, sweep
from service.worker.reaper import reap
from service.worker.slots import Slots
from service.workers import operations as workers

BEATS_PER_TIMEOUT = 5
CHORE_SECONDS = 1
LEAST_STEERING_PAUSE, STEERING_SECONDS = 0.03, 0.25

log = structlog.get_logger()


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.id = new_id("wrk")
        self.stop = threading.Event()
        self._changed = threading.Event()
        self._settings = settings
        self._database, self._storage = Database(settings), open_storage(settings)
        self._queue = Queue(self._database)
        self._outage_ended = -settings.worker_timeout

    def run(self, on_ready: Callable[[], object]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop.set())
        migrate(self._database)
        with ExitStack() as stack:
            stack.enter_context(own_scratch(self._settings, self.id))
            stack.callback(self._sign_off)
            slots = Slots(self._database, self._queue, self.id, self._settings.worker_slots)
            stack.callback(slots.close)
            self._sign_on(slots.devices)
            kinds = list(workers.count_slots(slots.devices))
            wake = stack.enter_context(consume(self._database, self.id, kinds, slots.run))
            stack.enter_context(notifications.watch(self._database, wake, self._changed.set))
            stack.callback(slots.hand_back)

            interval = self._settings.worker_timeout / BEATS_PER_TIMEOUT
            for chore in (
                (lambda: self._beat(slots.devices), interval, self.stop),
                (self._tidy, CHORE_SECONDS, self.stop),
                (self._steer_searches, STEERING_SECONDS, self._changed),
            ):
                threading.Thread(target=self._repeat, args=chore, daemon=True).start()
            log.info("worker ready", worker_id=self.id, slots=slots.devices)
            on_ready()
            self.stop.wait()
        log.info("worker stopped", worker_id=self.id)

    def _sign_on(self, devices: list[str]) -> None:
        self._beat(devices)
        with self._database.begin() as session:
            everyone = [workers.count_slots(w.slots) for w in workers.live_workers(session)]
        for kind in workers.count_slots(devices):
            self._queue.set_capacity(kind, max(counts[kind] for counts in everyone))

    def _sign_off(self) -> None:
        with suppress(sa.exc.DBAPIError), self._database.begin() as session:
            workers.forget(session, [self.id])
            garbage.abandon(session, [self.id])

    def _beat(self, devices: list[str]) -> None:
        with self._database.begin() as session:
            workers.heartbeat(session, self.id, devices, self._settings.worker_timeout)

    def _tidy(self) -> None:
        # After an outage every worker looks dead, until each has had time to say otherwise.
        if time.monotonic() - self._outage_ended < self._settings.worker_timeout / 2:
            return
        with sweep(self._settings, "wrk") as dead, self._database.begin() as session:
            workers.forget(session, dead)
            if dead:
                garbage.abandon(session, dead)
        reap(self._database, self._queue, self.id)
        garbage.collect(self._database, self._storage)

    def _steer_searches(self) -> None:
        self.stop.wait(LEAST_STEERING_PAUSE)
        self._changed.clear()
        with self._database.begin() as session:
            active = session.scalars(sa.select(Search.id).where(Search.status.in_(ACTIVE))).all()
        for search_id in active:
            from service.searches.scheduler import steer

            steer(self._database, self._queue, search_id)

    def _repeat(self, work: Callable[[], None], seconds: float, sooner: threading.Event) -> None:
        while not self.stop.is_set():
            try:
                work()
            except sa.exc.OperationalError as error:
                self._outage_ended = time.monotonic()
                log.warning("the database is unavailable", error=str(error.orig))
            except Exception:
                log.exception("a chore failed")
            sooner.wait(seconds)


if __name__ == "__main__":
    # As the child of `gradfit serve`, which waits for the pipe named by the argument to close.
    settings = Settings()
    configure_logging(settings)
    worker = Worker(settings)
    on_parent_exit(worker.stop.set)
    worker.run(on_ready=lambda: os.close(int(sys.argv[1])))
