"""A job's loss history, stored as one row for each epoch or step."""

from collections.abc import Sequence
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.errors import InvalidInputError
from models.training.history import MAX_RECORDED_STEPS, HistoryRecord
from service.db.engine import is_sqlite
from service.db.tables import HistoryEntry, Job

_COLUMNS = ("epoch", "train_loss", "validation_loss", "gradient_norm", "learning_rate")
_SMALL_MODEL_COLUMNS = ("weights", "gradient")
_INSERTED_COLUMNS = ("job_id", "per", "number", *_COLUMNS, *_SMALL_MODEL_COLUMNS)


def add_records(session: Session, job_id: str, records: Sequence[HistoryRecord]) -> None:
    """Store records. Repeats are ignored, since a commit whose reply was lost is sent again."""
    if not records:
        return
    # Plain SQL and tuples: binding parameters by name would take twice as long as storing them.
    placeholder = "?" if is_sqlite(session) else "%s"
    columns = ", ".join(_INSERTED_COLUMNS)
    placeholders = ", ".join(placeholder for _ in _INSERTED_COLUMNS)
    insert = f"INSERT INTO history ({columns}) VALUES ({placeholders}) ON CONFLICT DO NOTHING"
    session.connection().exec_driver_sql(insert, [_as_row(job_id, record) for record in records])


def _as_row(job_id: str, record: HistoryRecord) -> tuple[object, ...]:
    """A record's values, in the order of `_INSERTED_COLUMNS`."""
    return (
        job_id,
        "step" if record.step else "epoch",
        record.step or record.epoch,
        record.epoch,
        record.train_loss,
        record.validation_loss,
        record.gradient_norm,
        record.learning_rate,
        _as_json(record.weights),
        _as_json(record.gradient),
    )


def _as_json(values: list[float] | None) -> str | None:
    return orjson.dumps(values).decode() if values else None


def drop_records_after(session: Session, job_id: str, epoch: int) -> None:
    is_later = (HistoryEntry.job_id == job_id) & (HistoryEntry.epoch > epoch)
    session.execute(sa.delete(HistoryEntry).where(is_later))


def lowest_validation_loss(session: Session, job_id: str, by_epoch: int) -> float | None:
    """The lowest validation loss that a job had reached by the end of an epoch."""
    lowest = sa.select(sa.func.min(HistoryEntry.validation_loss)).where(
        HistoryEntry.job_id == job_id, HistoryEntry.per == "epoch", HistoryEntry.number <= by_epoch
    )
    return session.scalar(lowest)


def read_history(session: Session, job: Job, per: str, cursor: int, limit: int) -> dict[str, Any]:
    """A page of the history, as plain data: building 10,000 models costs more than reading them."""
    items = _read(session, job, per, HistoryEntry.number > cursor, limit + 1)
    page = items[:limit]
    next_cursor = str(page[-1][per]) if len(items) > limit else None
    return {"items": page, "next_cursor": next_cursor}


def read_overview(session: Session, job: Job, per: str) -> list[dict[str, Any]]:
    """The whole history, thinned evenly if it is too long to draw."""
    stride = 1 if per == "step" else job.epoch // MAX_RECORDED_STEPS + 1
    return _read(session, job, per, (HistoryEntry.number - 1) % stride == 0, limit=None)


def _read(
    session: Session, job: Job, per: str, condition: sa.ColumnElement[bool], limit: int | None
) -> list[dict[str, Any]]:
    stored_per = _steps_stored_per(session, job) if per == "step" else "epoch"
    of_job = (HistoryEntry.job_id == job.id) & (HistoryEntry.per == stored_per)
    columns = [getattr(HistoryEntry, name) for name in _COLUMNS]
    if per == "step":
        columns.insert(0, HistoryEntry.number.label("step"))
    has_weights = session.scalar(sa.select(HistoryEntry.weights).where(of_job).limit(1))
    if has_weights:
        columns += [getattr(HistoryEntry, name) for name in _SMALL_MODEL_COLUMNS]

    select = sa.select(*columns).where(of_job, condition).order_by(HistoryEntry.number).limit(limit)
    rows = session.connection().execute(select).all()
    names = [column.key for column in columns]
    return [dict(zip(names, row, strict=True)) for row in rows]


def _steps_stored_per(session: Session, job: Job) -> str:
    """The `per` of the rows that hold a job's steps. With full batches, each epoch is one step."""
    steps = sa.select(HistoryEntry.per).filter_by(job_id=job.id, per="step")
    if session.scalar(steps.limit(1)):
        return "step"
    has_mini_batches = isinstance(job.config["training"]["batch_size"], int)
    if has_mini_batches and job.epoch:
        raise InvalidInputError(
            "steps_not_recorded",
            f'Steps are recorded under "sgd" and "adam", for runs of up to {MAX_RECORDED_STEPS:,} '
            "of them. Read this history per epoch.",
        )
    return "epoch"
