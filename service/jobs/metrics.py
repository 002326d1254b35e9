"""A job's metrics, stored as one row for each predictor, split and metric."""

from collections.abc import Iterable
from typing import Any

from models.evaluation.metrics import Metrics
from service.db.tables import Metric

# The folds of a cross-validation are stored as the splits `fold-01`, `fold-02` and so on.
_FOLD_PREFIX = "fold-"
_LABELS = {"positive_class", "group_column"}


def metric_rows(job_id: str, metrics: Metrics) -> list[dict[str, Any]]:
    """The rows of the `metrics` table that hold a job's metrics."""
    model = metrics.model_dump(mode="json")
    baseline = model.pop("baseline")
    folds = model.pop("folds") or []
    if group_column := model.pop("group_column"):
        model["new_groups"]["group_column"] = group_column
    for number, scores in enumerate(folds, start=1):
        model[f"{_FOLD_PREFIX}{number:02}"] = scores
    return [
        {
            "job_id": job_id,
            "predictor": predictor,
            "split": split,
            "name": name,
            **_stored_value(name, value),
        }
        for predictor, splits in (("baseline", baseline), ("model", model))
        for split, scores in splits.items()
        for name, value in (scores or {}).items()
    ]


def _stored_value(name: str, value: object) -> dict[str, object]:
    """A number goes in a row's `value`. A table goes in its `cells`, as does a label, alone."""
    if name in _LABELS:
        return {"value": None, "cells": [value]}
    if isinstance(value, list):
        return {"value": None, "cells": value}
    return {"value": value, "cells": None}


def _read_value(row: Metric) -> object:
    if row.cells and row.name in _LABELS:
        return row.cells[0]
    return row.cells or row.value


def metrics_from_rows(rows: Iterable[Metric]) -> Metrics | None:
    """The inverse of `metric_rows`. A job that has not succeeded has no rows, and gives None."""
    by_predictor: dict[str, dict[str, dict[str, Any]]] = {}
    for row in rows:
        splits = by_predictor.setdefault(row.predictor, {})
        scores = splits.setdefault(row.split, {})
        scores[row.name] = _read_value(row)
    if not by_predictor:
        return None
    model = by_predictor["model"]
    folds = [model[split] for split in sorted(model) if split.startswith(_FOLD_PREFIX)]
    group_column = model.get("new_groups", {}).pop("group_column", None)
    others = {"folds": folds or None, "baseline": by_predictor["baseline"]}
    return Metrics.model_validate({**model, **others, "group_column": group_column})
