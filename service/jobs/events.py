"""A job's progress, as server-sent events.

An event's id is the last epoch that the reader has been sent. A job that resumes from a checkpoint
works out the same epochs again, and they are not sent twice.
"""

import asyncio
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
EPOCHS_AN_EVENT = 2_000
RECONNECT_MILLISECONDS = 1_000
# Any job's change of status is a hint, and new history is none, so both bounds are needed.
LEAST_PAUSE_SECONDS, MOST_PAUSE_SECONDS = 0.05, 0.2

router = feature_router("/jobs", "jobs")


class _Look(NamedTuple):
    job: JobRead
    history: list[dict[str, Any]]
    restart: bool
    """The history starts again from its first epoch."""


def _last_event_id(
    context: AppContext,
    response: Response,
    job_id: str,
    last_event_id: Annotated[
        str, Header(pattern=rf"^([0-9]{{1,9}}|{END})$", description="Resume after this event")
    ] = "0",
) -> str:
    """A dependency, so that the status is settled before the stream starts."""
    with context.database.begin() as session:
        operations.find_job(session, job_id)
    if last_event_id == END:
        response.status_code = 204  # the one answer after which a browser stops reconnecting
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
        Query(ge=1, le=EPOCHS_AN_EVENT, description="Thin a longer history to about this many"),
    ] = None,
) -> AsyncIterator[ServerSentEvent]:
    """`progress` events hold the job's `status` and progress, and in `history` the losses of each
    new epoch; with `restart`, these replace all earlier ones. The last event, `end`, is the job."""
    if last_event_id != END:
        async for event in follow(context, job_id, int(last_event_id), points):
            yield event


async def follow(
    context: Context, job_id: str, sent: int, points: int | None
) -> AsyncIterator[ServerSentEvent]:
    """The events after epoch `sent`. They stop short of `end` if the server is stopping."""
    reported, may_restart = None, True
    while not context.notifications.closed:
        change = context.notifications.next_change()
        try:
            job, history, restart = await to_thread.run_sync(
                _look, context, job_id, sent, points, may_restart
            )
        except NotFoundError:
            return  # deleted meanwhile, which the reader is told when it reconnects
        may_restart = job.status in ACTIVE
        progress = {"status": job.status, **job.progress.model_dump()}
        if history or progress != reported:
            reported, sent = progress, history[-1]["epoch"] if history else sent
            data = orjson.dumps({**progress, "restart": restart, "history": history}).decode()
            yield ServerSentEvent(
                event="progress", id=str(sent), raw_data=data, retry=RECONNECT_MILLISECONDS
            )
        if history and sent < job.progress.epoch:
            continue
        if job.status not in ACTIVE:
            # Whoever has seen the job succeed must get its model when asking by name.
            context.notifications.record_change()
            yield ServerSentEvent(event=END, id=END, data=job)
            return
        deadline = time.monotonic() + MOST_PAUSE_SECONDS
        await asyncio.sleep(LEAST_PAUSE_SECONDS)
        await context.notifications.wait(change, deadline)


def _look(context: Context, job_id: str, sent: int, points: int | None, may_restart: bool) -> _Look:
    with context.database.begin() as session:
        job = operations.find_job(session, job_id)
        shown = operations.present(job)
        restart = may_restart and sent > 0 and _history_was_replaced(shown)
        sent = 0 if restart else sent
        history = _losses_after(session, job, sent, points) if job.epoch > sent else []
        return _Look(shown, history, restart)


def _history_was_replaced(job: JobRead) -> bool:
    """`auto` reports the epochs of its last candidate as they run, but keeps the winner's."""
    return bool(job.outcome and job.outcome.comparison and not job.outcome.comparison[-1].served)


def _losses_after(
    session: Session, job: Job, sent: int, points: int | None
) -> list[dict[str, Any]]:
    wanted: sa.ColumnElement[bool] = HistoryEntry.number.between(sent + 1, job.epoch)
    if points and job.epoch > points:
        # Looked up by key, so the cost does not grow with the history.
        spread = range(1, job.epoch, -(-job.epoch // points))
        wanted = HistoryEntry.number.in_([*(epoch for epoch in spread if epoch > sent), job.epoch])
    select = (
        sa.select(HistoryEntry.epoch, HistoryEntry.train_loss, HistoryEntry.validation_loss)
        .where(HistoryEntry.job_id == job.id, HistoryEntry.per == "epoch", wanted)
        .order_by(HistoryEntry.number)
        .limit(EPOCHS_AN_EVENT)
    )
    return [
        {"epoch": epoch, "train_loss": train, "validation_loss": validation}
        for epoch, train, validation in session.connection().execute(select)
    ]
