"""Jobs, models and datasets, as people read them."""

from collections.abc import Callable, Sequence
from datetime import datetime

from rich.table import Table

from service.client.terminal import Json, complain, count, say, show, spell, table, warn

METRICS = ("rmse", "mae", "r2", "accuracy", "f1", "roc_auc", "log_loss")
SHOWN_WEIGHTS = 20


def reference(model: Json) -> str:
    return f"{model['name']}:{model['version']}"


def report_job(job: Json) -> None:
    config, facts = job["config"], [count(job["progress"]["epoch"], "epoch")]
    if job["started_at"] and job["finished_at"]:
        took = _time(job["finished_at"]) - _time(job["started_at"])
        facts.append(f"{took.total_seconds():,.1f} s")
    say(f"Job {job['id']}: {job['status']}", "bold")
    say(", ".join([f"{config['model']['type']} {config['task']} of {config['target']}", *facts]))
    if job["metrics"]:
        report_metrics(job["metrics"])
    warn(job["warnings"])
    if job["error"]:
        complain(job["error"]["detail"])


def report_metrics(metrics: Json) -> None:
    """The baseline, which is the best constant, stands beside the figures for the same rows."""
    splits = ["train", "validation"] if metrics["validation"] else ["train"]
    columns = [*(metrics[split] for split in splits), metrics["baseline"][splits[-1]]]
    rows = [[name, *(c[name] for c in columns)] for name in METRICS if name in metrics["train"]]
    show(table(["", *splits, "baseline"], rows))


def report_model(model: Json) -> None:
    aliases = "".join(f", @{alias}" for alias in model["aliases"])
    say(f"Model {reference(model)} ({model['id']}{aliases})", "bold")
    source = model["lineage"]["dataset"]["name"]
    say(f"{model['type']} {model['task']} of {model['target']}, trained on {source}")
    report_metrics(model["metrics"])
    shares = {entry["feature"]: entry["value"] for entry in model["importance"]}
    inputs = sorted(model["inputs"], key=lambda column: -shares.get(column["name"], 0))
    rows = [(c["name"], c["type"], round(shares.get(c["name"], 0.0), 3)) for c in inputs]
    show(table(["input", "type", "importance"], rows))
    if weights := model["coefficients"]:
        shown = [(weight["feature"], weight["value"]) for weight in weights[:SHOWN_WEIGHTS]]
        show(table(["feature", "coefficient"], [("(intercept)", model["intercept"]), *shown]))
        if len(weights) > SHOWN_WEIGHTS:
            say(f"and {len(weights) - SHOWN_WEIGHTS:,} more, which --json shows", "dim")
    warn(model["warnings"])


def describe_dataset(dataset: Json) -> str:
    size = f"{count(dataset['rows'], 'row')}, {count(dataset['column_count'], 'column')}"
    return f"Dataset {dataset['name']} ({dataset['id']}): {size}"


def report_dataset(dataset: Json) -> None:
    say(describe_dataset(dataset), "bold")
    rows = [
        (column["name"], column["type"], column["missing"], column["distinct"], _values(column))
        for column in dataset["columns"]
    ]
    show(table(["column", "type", "missing", "distinct", "values"], rows))
    warn(dataset["warnings"])


def _values(column: Json) -> str:
    if column["min"] is not None:
        return f"{spell(column['min'])} to {spell(column['max'])}"
    commonest = [spell(entry["value"])[:20] for entry in column["top"]]
    return ", ".join(commonest[:3] + ["..."] * (len(commonest) > 3))


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text)


def _score(metrics: Json | None) -> str | None:
    """Only on held-out rows, since a list invites comparing."""
    scores = (metrics or {}).get("validation") or {}
    return next((f"{n} {spell(scores[n])}" for n in ("rmse", "accuracy") if n in scores), None)


_LISTED: dict[str, dict[str, Callable[[Json], object]]] = {
    "models": {
        "model": reference,
        "type": lambda model: model["type"],
        "target": lambda model: model["target"],
        "aliases": lambda model: ", ".join(model["aliases"]) or None,
        "created": lambda model: _time(model["created_at"]),
    },
    "jobs": {
        "id": lambda job: job["id"],
        "name": lambda job: job["name"],
        "status": lambda job: job["status"],
        "validation": lambda job: _score(job["metrics"]),
    },
    "datasets": {
        "id": lambda dataset: dataset["id"],
        "name": lambda dataset: dataset["name"],
        "rows": lambda dataset: dataset["rows"],
        "columns": lambda dataset: dataset["column_count"],
        "created": lambda dataset: _time(dataset["created_at"]),
    },
}


def list_of(collection: str, items: Sequence[Json]) -> Table:
    columns = _LISTED[collection]
    return table(list(columns), ([cell(item) for cell in columns.values()] for item in items))
