"""Long polling: a response that is held back until a job or a search has ended."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from anyio import to_thread
from fastapi import Query
from sqlalchemy.orm import Session

from service.db.tables import ACTIVE, Job, Search
from service.http.context import Context

MAX_WAIT_SECONDS = 3600

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for its end")]
Row = TypeVar("Row", Job, Search)
Schema = TypeVar("Schema")


async def read_when_ended(
    context: Context, wait: float, find: Callable[[Session], Row], present: Callable[[Row], Schema]
) -> Schema:
    """Find and present a job or a search once it has ended, or after `wait` seconds as it is."""
    notifications = context.notifications
    deadline = time.monotonic() + wait

    def poll() -> Schema | None:
        with context.database.begin() as session:
            row = find(session)
            may_wait = time.monotonic() < deadline and not notifications.closed
            if row.status in ACTIVE and may_wait:
                return None
            if row.status == "succeeded":
                # The client may now predict by name, and must get the new model.
                notifications.record_change()
            return present(row)

    while True:
        change = notifications.next_change()
        response = await to_thread.run_sync(poll)
        if response is not None:
            return response
        await notifications.wait(change, deadline)
