"""Jobs, searches, models and datasets, as people read them."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from rich.table import Table

from service.commands.terminal import Json, complain, count, say, show, spell, table, warn

METRICS = ("rmse", "mae", "r2", "accuracy", "f1", "roc_auc", "log_loss")
SHOWN_WEIGHTS = 20
SHOWN_TRIALS = 10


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
        report_metrics(job["metrics"], job["outcome"]["comparison"])
    warn(job["warnings"])
    if job["error"]:
        complain(job["error"]["detail"])


def report_metrics(metrics: Json, comparison: list[Json] | None) -> None:
    """The baseline, which is the best constant, stands beside the figures for the same rows."""
    columns = {"train": metrics["train"]}
    if metrics["folds"]:
        columns[f"mean of {len(metrics['folds'])} folds"] = metrics["validation"]
        columns["spread"] = metrics["spread"]
    elif metrics["validation"]:
        columns["validation"] = metrics["validation"]
    columns["baseline"] = metrics["baseline"]["validation"] or metrics["baseline"]["train"]
    names = [name for name in METRICS if name in metrics["train"]]
    show(_figures(columns, names))
    if comparison:
        rows = [
            [
                tried["type"],
                *map(tried["validation"].get, names),
                round(tried["seconds"], 1),
                tried["served"],
            ]
            for tried in comparison
        ]
        show(table(["compared", *names, "seconds", "served"], rows))


def _figures(columns: dict[str, Json], names: Sequence[str]) -> Table:
    rows = ([name, *(scores[name] for scores in columns.values())] for name in names)
    return table(["", *columns], rows)


def report_search(search: Json) -> None:
    trials = search["leaderboard"]
    say(f"Search {search['id']}: {search['status']}", "bold")
    tally = Counter(trial["status"] for trial in trials)
    say(", ".join([count(len(trials), "trial"), *(f"{n:,} {what}" for what, n in tally.items())]))
    if trials:
        show(leaderboard(search))
    if estimate := search["estimate"]:
        names = [name for name in dict.fromkeys([*METRICS, search["metric"]]) if name in estimate]
        show(_figures({"winner, on rows that no trial saw": estimate}, names))
    if search["error"]:
        complain(search["error"]["detail"])


def leaderboard(search: Json) -> Table:
    rows = [
        (trial["number"], trial["status"], trial["score"], _settings(trial["parameters"]))
        for trial in search["leaderboard"][:SHOWN_TRIALS]
    ]
    return table(["trial", "status", search["metric"], "settings"], rows)


def _settings(parameters: Json) -> str:
    def brief(value: object) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value).replace(" ", "")

    spelt = (f"{name.rpartition('.')[2]}={brief(value)}" for name, value in parameters.items())
    return " ".join(spelt) or "the defaults"


def report_model(model: Json) -> None:
    aliases = "".join(f", @{alias}" for alias in model["aliases"])
    say(f"Model {reference(model)} ({model['id']}{aliases})", "bold")
    source = model["lineage"]["dataset"]["name"]
    say(f"{model['type']} {model['task']} of {model['target']}, trained on {source}")
    report_metrics(model["metrics"], model["comparison"])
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


def _score(scores: Json | None, names: Sequence[str] = ("rmse", "accuracy")) -> str | None:
    return next((f"{n} {spell(scores[n])}" for n in names if scores and n in scores), None)


REPORTS = {
    "models": report_model,
    "jobs": report_job,
    "searches": report_search,
    "datasets": report_dataset,
}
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
        "validation": lambda job: _score(job["metrics"] and job["metrics"]["validation"]),
    },
    "searches": {
        "id": lambda search: search["id"],
        "name": lambda search: search["name"],
        "status": lambda search: search["status"],
        "estimate": lambda search: _score(search["estimate"], [search["metric"]]),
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
