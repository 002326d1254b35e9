"""What an API process holds for as long as it runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from service.db import notifications
from service.db.engine import Database
from service.db.queue import Queue
from service.predictions.cache import ModelCache
from service.runtime.pool import ProcessPool
from service.settings import Settings
from service.storage.backends import Storage, open_storage

# How often a waiting request looks for itself, in case a hint was lost.
LOOK_SECONDS = 1


class ChangeSignal:
    """Wakes the requests that wait for the database to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.closed = False

    def next(self) -> asyncio.Event:
        """Take this before reading, so that a change during the read is not missed."""
        return self._event

    async def wait(self, change: asyncio.Event, deadline: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(change.wait(), min(LOOK_SECONDS, deadline - time.monotonic()))

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    def close(self) -> None:
        self.closed = True
        self.fire()


@dataclass(frozen=True)
class Context:
    process_id: str
    settings: Settings
    database: Database
    storage: Storage
    queue: Queue
    pool: ProcessPool
    models: ModelCache
    notifications: ChangeSignal


@asynccontextmanager
async def open_context(
    settings: Settings, database: Database, process_id: str, pool: ProcessPool
) -> AsyncIterator[Context]:
    storage, loop = open_storage(settings), asyncio.get_running_loop()
    context = Context(
        process_id=process_id,
        settings=settings,
        database=database,
        storage=storage,
        queue=Queue(database),
        pool=pool,
        models=ModelCache(database, storage, settings.model_cache_bytes),
        notifications=ChangeSignal(),
    )

    def on_change() -> None:
        context.models.forget_references()
        loop.call_soon_threadsafe(context.notifications.fire)

    with notifications.watch(database, on_change):
        yield context
