"""The resources that an API process shares between its requests."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import sqlalchemy as sa
import structlog

from service.db.engine import Database
from service.db.notifications import watch
from service.db.queue import Queue
from service.db.tables import Job
from service.errors import UnavailableError
from service.runtime.pool import ProcessPool
from service.settings import Settings
from service.storage.backends import Storage, open_storage

# A waiting request reads the database at least this often, in case a notification was lost.
POLL_SECONDS = 1

log = structlog.get_logger()


class Notifications:
    """This process's view of the database's change notifications.

    Requests wait on it for the next change, and caches compare their entries with `last_change`.
    """

    def __init__(self) -> None:
        self._next_change = asyncio.Event()
        self.last_change = 0.0
        """The `time.monotonic()` of the latest change known to this process."""
        self.closed = False
        """Whether the server is stopping, so that no request should wait any longer."""

    def record_change(self) -> None:
        """Mark everything cached so far as stale. Any thread may call this.

        A route calls it when it has made or seen a change that the client's next request must see
        too, because the notification may arrive after that request.
        """
        self.last_change = time.monotonic()

    def next_change(self) -> asyncio.Event:
        """The event of the next change. Take it before reading, so that no change is missed."""
        return self._next_change

    async def wait(self, change: asyncio.Event, deadline: float) -> None:
        """Wait for `change`, until the monotonic `deadline` or the next poll at the latest."""
        timeout = min(POLL_SECONDS, deadline - time.monotonic())
        with suppress(TimeoutError):
            await asyncio.wait_for(change.wait(), timeout)

    def wake_waiters(self) -> None:
        """Wake every waiting request. Only the event loop's thread may call this."""
        self._next_change.set()
        self._next_change = asyncio.Event()

    def close(self) -> None:
        self.closed = True
        self.wake_waiters()


@dataclass(frozen=True)
class Context:
    """The settings, connections and process pool of one API process."""

    process_id: str
    settings: Settings
    database: Database
    storage: Storage
    queue: Queue
    pool: ProcessPool
    notifications: Notifications

    def check_ready(self) -> None:
        """Raise an error unless both the database and the storage work."""
        with self.database.begin() as session:
            session.execute(sa.select(Job.id).limit(1))
        try:
            self.storage.check()
        except Exception as error:
            log.error("the storage is unavailable", error=str(error))
            detail = "Files cannot be stored. The server's log says why."
            raise UnavailableError("storage_unavailable", detail) from None


@asynccontextmanager
async def open_context(
    settings: Settings, database: Database, process_id: str, pool: ProcessPool
) -> AsyncIterator[Context]:
    """Create the context, and listen for the database's notifications until the block ends."""
    loop = asyncio.get_running_loop()
    notifications = Notifications()

    def on_notification() -> None:
        notifications.record_change()
        loop.call_soon_threadsafe(notifications.wake_waiters)

    context = Context(
        process_id=process_id,
        settings=settings,
        database=database,
        storage=open_storage(settings),
        queue=Queue(database),
        pool=pool,
        notifications=notifications,
    )
    with watch(database, on_notification):
        yield context
