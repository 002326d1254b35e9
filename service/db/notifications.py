"""Notifications that the database has changed, so that no process has to poll it often.

Postgres has LISTEN and NOTIFY. SQLite's processes share a machine, so each listens on a named pipe
beside the database. A notification may be spurious or lost, so whoever waits for one also polls.
"""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from service.db.engine import Database, is_sqlite
from service.db.ids import new_id

CHANNEL = "gradfit"
# How often a listening thread checks whether it should stop.
STOP_CHECK_SECONDS = 0.25
RETRY_SECONDS = 1

log = structlog.get_logger()


def notify(session: Session) -> None:
    """Notify every process when the session commits."""
    if not is_sqlite(session):
        session.execute(sa.text(f"NOTIFY {CHANNEL}"))
    elif not session.info.get(CHANNEL):
        session.info[CHANNEL] = True  # One notification is enough for a transaction.
        sa.event.listen(session, "after_commit", _write_to_pipes)


@contextmanager
def watch(database: Database, *listeners: Callable[[], object]) -> Iterator[None]:
    """Call the listeners at each notification, from a thread, for as long as the block runs."""
    stop = threading.Event()
    listen = _listen_on_pipe if database.is_sqlite else _listen_on_postgres

    def keep_listening() -> None:
        while not stop.is_set():
            try:
                for _ in listen(database.engine, stop):
                    for listener in listeners:
                        listener()
            except Exception as error:
                log.warning("cannot watch the database", error=str(error))
                stop.wait(RETRY_SECONDS)

    thread = threading.Thread(target=keep_listening, name="notifications", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=1)


def _listen_on_postgres(engine: sa.Engine, stop: threading.Event) -> Iterator[object]:
    with closing(engine.raw_connection()) as connection:
        driver: Any = connection.driver_connection
        connection.detach()
        driver.autocommit = True
        driver.execute(f"LISTEN {CHANNEL}")
        yield None  # A change may have been missed while nobody listened.
        while not stop.is_set():
            yield from driver.notifies(timeout=STOP_CHECK_SECONDS)


def _pipe_folder(engine: sa.Engine) -> Path:
    return Path(f"{engine.url.database}.listeners")


def _listen_on_pipe(engine: sa.Engine, stop: threading.Event) -> Iterator[object]:
    _pipe_folder(engine).mkdir(mode=0o700, exist_ok=True)
    path = _pipe_folder(engine) / new_id("pip")
    os.mkfifo(path)
    try:
        # It is opened for writing too, or it would read as closed whenever no sender had it open.
        with path.open("r+b", buffering=0) as pipe, DefaultSelector() as selector:
            selector.register(pipe, EVENT_READ)
            yield None  # A change may have been missed while nobody listened.
            while not stop.is_set() and path.exists():
                if selector.select(STOP_CHECK_SECONDS):
                    yield pipe.read(4096)
    finally:
        path.unlink(missing_ok=True)


def _write_to_pipes(session: Session) -> None:
    for path in _pipe_folder(session.get_bind().engine).glob("*"):
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, b".")
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Nobody reads it, so its process was killed.
                path.unlink(missing_ok=True)
