"""Answering as soon as a job or a search has ended."""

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
Work = TypeVar("Work", Job, Search)
Shown = TypeVar("Shown")


async def once_ended(
    context: Context, wait: float, find: Callable[[Session], Work], present: Callable[[Work], Shown]
) -> Shown:
    deadline = time.monotonic() + wait

    def look() -> Shown | None:
        with context.database.begin() as session:
            work = find(session)
            if (
                work.status in ACTIVE
                and time.monotonic() < deadline
                and not context.notifications.closed
            ):
                return None
            if work.status == "succeeded":
                # Whoever has seen it succeed must get its model when asking by name.
                context.notifications.record_change()
            return present(work)

    while True:
        change = context.notifications.next_change()
        if (shown := await to_thread.run_sync(look)) is not None:
            return shown
        await context.notifications.wait(change, deadline)
