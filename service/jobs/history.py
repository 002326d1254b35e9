"""A job's losses and metrics, as rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.errors import InvalidInputError
from models.history import MAX_RECORDED_STEPS, Record
from models.metrics import Metrics
from service.database import upsert
from service.jobs.schemas import HistoryQuery
from service.jobs.tables import HistoryEntry, Job, Metric

_ALWAYS = ("epoch", "train_loss", "validation_loss", "gradient_norm", "learning_rate")
_FOR_SMALL_MODELS = ("weights", "gradient")


def add_records(session: Session, job_id: str, records: Sequence[Record]) -> None:
    rows = []
    for record in records:
        row = record._asdict()
        step = row.pop("step")
        row.update(job_id=job_id, per="step" if step else "epoch", number=step or record.epoch)
        rows.append(row)
    if rows:
        # A commit whose answer was lost is sent again.
        session.connection().execute(upsert(session, HistoryEntry).on_conflict_do_nothing(), rows)


def drop_records_after(session: Session, job_id: str, epoch: int) -> None:
    later = (HistoryEntry.job_id == job_id) & (HistoryEntry.epoch > epoch)
    session.execute(sa.delete(HistoryEntry).where(later))


def read_history(session: Session, job: Job, query: HistoryQuery) -> dict[str, Any]:
    """A page as plain data, since building 10,000 models costs more than reading their rows."""
    per = _stored_as(session, job) if query.per == "step" else "epoch"
    columns = [getattr(HistoryEntry, name) for name in (*_ALWAYS, *_FOR_SMALL_MODELS)]
    select = sa.select(HistoryEntry.number, *columns).where(
        HistoryEntry.job_id == job.id, HistoryEntry.per == per, HistoryEntry.number > query.cursor
    )
    select = select.order_by(HistoryEntry.number).limit(query.limit + 1)
    rows = session.connection().execute(select).all()
    names = _ALWAYS + _FOR_SMALL_MODELS if rows and rows[0].weights else _ALWAYS
    if query.per == "step":
        items = [dict(zip(("step", *names), row, strict=False)) for row in rows[: query.limit]]
    else:
        items = [dict(zip(names, row[1:], strict=False)) for row in rows[: query.limit]]
    cursor = str(rows[query.limit - 1].number) if len(rows) > query.limit else None
    return {"items": items, "next_cursor": cursor}


def _stored_as(session: Session, job: Job) -> str:
    """Where an epoch is one step, the epochs are the steps."""
    kinds = sa.select(HistoryEntry.per).where(HistoryEntry.job_id == job.id)
    if session.scalar(kinds.where(HistoryEntry.per == "step").limit(1)):
        return "step"
    if isinstance(job.config["training"]["batch_size"], int) and job.epoch:
        raise InvalidInputError(
            "steps_not_recorded",
            f'Steps are recorded under "sgd" and "adam", for runs of up to {MAX_RECORDED_STEPS:,} '
            "of them. Read this history per epoch.",
        )
    return "epoch"


def metric_rows(job_id: str, metrics: Metrics) -> list[dict[str, Any]]:
    model = metrics.model_dump(mode="json")
    by_predictor = {"baseline": model.pop("baseline"), "model": model}
    return [
        {
            "job_id": job_id,
            "predictor": predictor,
            "split": split,
            "name": name,
            "value": None if isinstance(value, list) else value,
            "cells": value if isinstance(value, list) else None,
        }
        for predictor, splits in by_predictor.items()
        for split, scores in splits.items()
        for name, value in (scores or {}).items()
    ]


def metrics_from_rows(rows: Iterable[Metric]) -> Metrics | None:
    tree: dict[str, dict[str, dict[str, Any]]] = {}
    for row in rows:
        scores = tree.setdefault(row.predictor, {}).setdefault(row.split, {})
        scores[row.name] = row.cells or row.value
    return Metrics.model_validate({**tree["model"], "baseline": tree["baseline"]}) if tree else None
