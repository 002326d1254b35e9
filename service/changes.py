"""A hint to every process that the database changed, so that none has to poll it hard.

Hints may be spurious or lost: whoever waits on one also looks now and then.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa
import structlog
from sqlalchemy.orm import Session

from service.database import Database, is_sqlite

CHANNEL = "gradfit"
SQLITE_POLL_SECONDS = 0.004

log = structlog.get_logger()


def announce(session: Session) -> None:
    """Send a hint when the session commits. On SQLite every commit is one."""
    if not is_sqlite(session):
        session.execute(sa.text(f"NOTIFY {CHANNEL}"))


@contextmanager
def watch(database: Database, *listeners: Callable[[], object]) -> Iterator[None]:
    """Call the listeners at each hint, from a thread, for as long as the block runs."""
    stop = threading.Event()
    listen = _poll_sqlite if database.is_sqlite else _listen_to_postgres

    def on_change() -> None:
        for listener in listeners:
            listener()

    def keep_listening() -> None:
        while not stop.is_set():
            try:
                with closing(database.engine.raw_connection()) as connection:
                    driver = connection.driver_connection
                    connection.detach()
                    listen(driver, on_change, stop)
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


def _poll_sqlite(driver: Any, on_change: Callable[[], object], stop: threading.Event) -> None:
    seen = None
    while not stop.wait(SQLITE_POLL_SECONDS):
        # Read from shared memory, and changed by any other connection's commit.
        version = driver.execute("PRAGMA data_version").fetchone()
        if version != seen:
            seen = version
            on_change()


def _listen_to_postgres(
    driver: Any, on_change: Callable[[], object], stop: threading.Event
) -> None:
    driver.autocommit = True
    driver.execute(f"LISTEN {CHANNEL}")
    on_change()
    while not stop.is_set():
        for _ in driver.notifies(timeout=0.25):
            on_change()
