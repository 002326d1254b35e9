"""A job's progress, as server-sent events.

An event's id is the last epoch that the client has been sent. A job that resumes from a checkpoint
repeats some epochs, but they are not sent twice.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, NamedTuple

import orjson
import sqlalchemy as sa
from anyio import to_thread
from fastapi import Depends, Header, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.orm import Session

from service.db.tables import ACTIVE, HistoryEntry, Job
from service.errors import NotFoundError
from service.http.context import Context
from service.http.routing import AppContext, feature_router
from service.jobs import operations
from service.jobs.schemas import JobRead

END = "end"
MAX_EPOCHS_PER_EVENT = 2_000
RECONNECT_MILLISECONDS = 1_000
# The pause between polls has a minimum, because any job's change of status sends a notification.
# It has a maximum, because a new epoch sends none.
MIN_PAUSE_SECONDS = 0.05
MAX_PAUSE_SECONDS = 0.2

router = feature_router("/jobs", "jobs")


class _JobUpdate(NamedTuple):
    """A job's current state, with the losses that the client has not been sent."""

    job: JobRead
    history: list[dict[str, Any]]
    restart: bool
    """Whether `history` starts again from the first epoch, and replaces what was sent."""


def _last_event_id(
    context: AppContext,
    response: Response,
    job_id: str,
    last_event_id: Annotated[
        str, Header(pattern=rf"^([0-9]{{1,9}}|{END})$", description="Resume after this event")
    ] = "0",
) -> str:
    """Check the job and the header. As a dependency, this runs before the status is sent."""
    with context.database.begin() as session:
        operations.find_job(session, job_id)
    if last_event_id == END:
        response.status_code = 204  # This tells a browser to stop reconnecting.
    return last_event_id


@router.get(
    "/{job_id}/events",
    summary="Follow a job as it runs",
    response_class=EventSourceResponse,
    responses={204: {"description": "`Last-Event-ID` is that of the `end` event"}},
)
async def stream_events(
    context: AppContext,
    job_id: str,
    last_event_id: Annotated[str, Depends(_last_event_id)],
    points: Annotated[
        int | None,
        Query(
            ge=1, le=MAX_EPOCHS_PER_EVENT, description="Thin a longer history to about this many"
        ),
    ] = None,
) -> AsyncIterator[ServerSentEvent]:
    """`progress` events hold the job's `status` and progress, and in `history` the losses of each
    new epoch; with `restart`, these replace all earlier ones. The last event, `end`, is the job."""
    if last_event_id != END:
        async for event in follow(context, job_id, int(last_event_id), points):
            yield event


async def follow(
    context: Context, job_id: str, last_epoch: int, points: int | None
) -> AsyncIterator[ServerSentEvent]:
    """A job's events after `last_epoch`. If the server stops first, there is no `end` event."""
    last_progress = None
    may_restart = True
    while not context.notifications.closed:
        change = context.notifications.next_change()
        try:
            job, history, restart = await to_thread.run_sync(
                _read_update, context, job_id, last_epoch, points, may_restart
            )
        except NotFoundError:
            return  # The job has been deleted. The client gets a 404 when it reconnects.
        # The history is replaced only as the job ends, so it cannot restart after that.
        may_restart = job.status in ACTIVE
        progress = {"status": job.status, **job.progress.model_dump()}
        if history:
            last_epoch = history[-1]["epoch"]
        if history or progress != last_progress:
            last_progress = progress
            data = orjson.dumps({**progress, "restart": restart, "history": history}).decode()
            yield ServerSentEvent(
                event="progress", id=str(last_epoch), raw_data=data, retry=RECONNECT_MILLISECONDS
            )
        if history and last_epoch < job.progress.epoch:
            continue  # More epochs are waiting than one event holds.
        if job.status not in ACTIVE:
            # The client may now predict by name, and must get the new model.
            context.notifications.record_change()
            yield ServerSentEvent(event=END, id=END, data=job)
            return
        deadline = time.monotonic() + MAX_PAUSE_SECONDS
        await asyncio.sleep(MIN_PAUSE_SECONDS)
        await context.notifications.wait(change, deadline)


def _read_update(
    context: Context, job_id: str, last_epoch: int, points: int | None, may_restart: bool
) -> _JobUpdate:
    with context.database.begin() as session:
        job = operations.find_job(session, job_id)
        state = operations.present(job)
        restart = may_restart and last_epoch > 0 and _history_was_replaced(state)
        if restart:
            last_epoch = 0
        return _JobUpdate(state, _losses_after(session, job, last_epoch, points), restart)


def _history_was_replaced(job: JobRead) -> bool:
    """`auto` reports the epochs of its last candidate as they run, but keeps the winner's."""
    if job.outcome is None or not job.outcome.comparison:
        return False
    return not job.outcome.comparison[-1].served


def _losses_after(
    session: Session, job: Job, last_epoch: int, points: int | None
) -> list[dict[str, Any]]:
    """One event's losses after `last_epoch`, from a history thinned to about `points` epochs."""
    if job.epoch <= last_epoch:
        return []
    wanted: sa.ColumnElement[bool] = HistoryEntry.number.between(last_epoch + 1, job.epoch)
    if points and job.epoch > points:
        # The epochs are looked up by key, so the cost does not grow with the history.
        step = math.ceil(job.epoch / points)
        epochs = [epoch for epoch in range(1, job.epoch, step) if epoch > last_epoch]
        wanted = HistoryEntry.number.in_([*epochs, job.epoch])
    select = (
        sa.select(HistoryEntry.epoch, HistoryEntry.train_loss, HistoryEntry.validation_loss)
        .where(HistoryEntry.job_id == job.id, HistoryEntry.per == "epoch", wanted)
        .order_by(HistoryEntry.number)
        .limit(MAX_EPOCHS_PER_EVENT)
    )
    return [
        {"epoch": epoch, "train_loss": train, "validation_loss": validation}
        for epoch, train, validation in session.connection().execute(select)
    ]
