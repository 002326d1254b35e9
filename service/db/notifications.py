"""A hint to every process that the database changed, so that none has to poll it hard.

Postgres carries hints itself. SQLite's processes share a machine, so each listens on a named pipe
beside the database. Hints may be spurious or lost: whoever waits on one also looks now and then.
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
STOP_SECONDS = 0.25

log = structlog.get_logger()


def notify(session: Session) -> None:
    """Send a hint when the session commits."""
    if not is_sqlite(session):
        session.execute(sa.text(f"NOTIFY {CHANNEL}"))
    elif not session.info.get(CHANNEL):
        session.info[CHANNEL] = True
        sa.event.listen(session, "after_commit", _write_to_pipes)


@contextmanager
def watch(database: Database, *listeners: Callable[[], object]) -> Iterator[None]:
    """Call the listeners at each hint, from a thread, for as long as the block runs."""
    stop = threading.Event()
    hints = _from_pipe if database.is_sqlite else _from_postgres

    def keep_listening() -> None:
        while not stop.is_set():
            try:
                for _ in hints(database.engine, stop):
                    for listener in listeners:
                        listener()
            except Exception as error:
                log.warning("cannot watch the database", error=str(error))
                stop.wait(1)

    thread = threading.Thread(target=keep_listening, name="changes", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=1)


def _from_postgres(engine: sa.Engine, stop: threading.Event) -> Iterator[object]:
    with closing(engine.raw_connection()) as connection:
        driver: Any = connection.driver_connection
        connection.detach()
        driver.autocommit = True
        driver.execute(f"LISTEN {CHANNEL}")
        yield None  # for whatever was missed before
        while not stop.is_set():
            yield from driver.notifies(timeout=STOP_SECONDS)


def _pipes(engine: sa.Engine) -> Path:
    return Path(f"{engine.url.database}.listeners")


def _from_pipe(engine: sa.Engine, stop: threading.Event) -> Iterator[object]:
    _pipes(engine).mkdir(mode=0o700, exist_ok=True)
    os.mkfifo(path := _pipes(engine) / new_id("pip"))
    try:
        # For writing too, or it would read as closed between one announcer and the next.
        with path.open("r+b", buffering=0) as pipe, DefaultSelector() as selector:
            selector.register(pipe, EVENT_READ)
            yield None  # for whatever was missed before
            while not stop.is_set() and path.exists():
                if selector.select(STOP_SECONDS):
                    yield pipe.read(4096)
    finally:
        path.unlink(missing_ok=True)


def _write_to_pipes(session: Session) -> None:
    for path in _pipes(session.get_bind().engine).glob("*"):
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, b".")
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno == errno.ENXIO:  # nobody reads it: its process was killed
                path.unlink(missing_ok=True)
