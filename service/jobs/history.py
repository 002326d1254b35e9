"""A job's losses and metrics, as rows."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.orm import Session

from models.errors import InvalidInputError
from models.history import MAX_RECORDED_STEPS, Record
from models.metrics import Metrics
from service.db.engine import is_sqlite
from service.db.tables import HistoryEntry, Job, Metric
from service.jobs.schemas import HistoryQuery

_ALWAYS = ("epoch", "train_loss", "validation_loss", "gradient_norm", "learning_rate")
_FOLD = "fold-"
_FOR_SMALL_MODELS = ("weights", "gradient")
_STORED = ("job_id", "per", "number", *_ALWAYS, *_FOR_SMALL_MODELS)


def add_records(session: Session, job_id: str, records: Sequence[Record]) -> None:
    """Straight to the driver: binding parameters by name would take twice as long as storing."""
    rows = [
        (
            job_id, "step" if step else "epoch", step or epoch, epoch, loss, validation, norm, rate,
            weights and orjson.dumps(weights).decode(), slope and orjson.dumps(slope).decode(),
        )
        for loss, norm, slope, weights, rate, validation, epoch, step in records
    ]  # fmt: skip
    marks = ", ".join(["?" if is_sqlite(session) else "%s"] * len(_STORED))
    # A commit whose answer was lost is sent again.
    insert = f"INSERT INTO history ({', '.join(_STORED)}) VALUES ({marks}) ON CONFLICT DO NOTHING"
    if rows:
        session.connection().exec_driver_sql(insert, rows)


def drop_records_after(session: Session, job_id: str, epoch: int) -> None:
    later = (HistoryEntry.job_id == job_id) & (HistoryEntry.epoch > epoch)
    session.execute(sa.delete(HistoryEntry).where(later))


def lowest_validation_loss(session: Session, job_id: str, by_epoch: int) -> float | None:
    lowest = sa.select(sa.func.min(HistoryEntry.validation_loss))
    epochs = lowest.filter_by(job_id=job_id, per="epoch").where(HistoryEntry.number <= by_epoch)
    return session.scalar(epochs)


def read_history(session: Session, job: Job, query: HistoryQuery) -> dict[str, Any]:
    """A page as plain data, since building 10,000 models costs more than reading their rows."""
    items = _read(session, job, query.per, HistoryEntry.number > query.cursor, query.limit + 1)
    cursor = str(items[query.limit - 1][query.per]) if len(items) > query.limit else None
    return {"items": items[: query.limit], "next_cursor": cursor}


def read_overview(session: Session, job: Job, per: str) -> list[dict[str, Any]]:
    """The whole history, thinned evenly if it is too long to draw."""
    every = 1 if per == "step" else job.epoch // MAX_RECORDED_STEPS + 1
    return _read(session, job, per, (HistoryEntry.number - 1) % every == 0, None)


def _read(
    session: Session, job: Job, per: str, wanted: sa.ColumnElement[bool], limit: int | None
) -> list[dict[str, Any]]:
    stored_as = _stored_as(session, job) if per == "step" else "epoch"
    own = (HistoryEntry.job_id == job.id) & (HistoryEntry.per == stored_as)
    columns = [getattr(HistoryEntry, name) for name in _ALWAYS]
    if per == "step":
        columns.insert(0, HistoryEntry.number.label("step"))
    if session.scalar(sa.select(HistoryEntry.weights).where(own).limit(1)):
        columns += [getattr(HistoryEntry, name) for name in _FOR_SMALL_MODELS]
    select = sa.select(*columns).where(own, wanted).order_by(HistoryEntry.number).limit(limit)
    rows = session.connection().execute(select)
    names = [column.key for column in columns]
    return list(map(dict, map(zip, repeat(names), rows.all())))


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
    model |= {f"{_FOLD}{n:02}": scores for n, scores in enumerate(model.pop("folds") or (), 1)}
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
    if not tree:
        return None
    model = tree["model"]
    folds = [model[split] for split in sorted(model) if split.startswith(_FOLD)]
    return Metrics.model_validate({**model, "folds": folds or None, "baseline": tree["baseline"]})
