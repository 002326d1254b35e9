"""Printed reports on jobs, searches, models and datasets, singly and in lists."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

import typer
from rich.table import Table

from service.commands.client import Client, resource_path
from service.commands.errors import CommandError, ExitStatus
from service.commands.terminal import (
    Json,
    count,
    escape_controls,
    format_value,
    make_table,
    print_block,
    print_error,
    print_json,
    print_line,
    print_warnings,
    stdout,
)

# With two classes, these are of the positive one.
CLASS_METRICS = ("precision", "recall", "f1")
SHOWN_METRICS = ("rmse", "mae", "r2", "accuracy", *CLASS_METRICS, "roc_auc", "log_loss")
MAX_SHOWN_COEFFICIENTS = 20
MAX_SHOWN_TRIALS = 10
MAX_SHOWN_VALUES = 3
MAX_VALUE_LENGTH = 20


def report(client: Client, collection: str, resource: Json, as_json: bool) -> None:
    """Print one resource and, for a job or a search, how to use the model that it made."""
    if as_json:
        print_json(resource)
        return
    _PRINTERS[collection](resource)
    if collection == "searches" and resource["job_id"]:
        with suppress(CommandError):  # the winner's job may have been deleted
            winner = client.get(resource_path("jobs", resource["job_id"]))
            if winner["metrics"]:
                _print_winner_validation(winner, resource)
            print_warnings(winner["warnings"])
    if resource.get("model_id"):
        _print_model_usage(client, resource["model_id"])


def _print_winner_validation(winner: Json, search: Json) -> None:
    """Print what a search's estimate does not hold: its method, and the metrics for new groups."""
    if summary := winner["outcome"]["validation_summary"]:
        print_line(summary)
    if columns := _new_groups_column(winner["metrics"]):
        print_block(_metrics_table(columns, _estimated_metrics(search), search["positive_class"]))


def report_outcome(client: Client, collection: str, ended: Json, as_json: bool) -> None:
    """Print a job or a search that has ended, and fail the command unless it succeeded."""
    report(client, collection, ended, as_json)
    if ended["status"] != "succeeded":
        raise typer.Exit(ExitStatus.FAILED)


def _print_model_usage(client: Client, model_id: str) -> None:
    stdout.line()
    try:
        model = client.get(resource_path("models", model_id))
    except CommandError as error:
        if error.status != ExitStatus.NOT_FOUND:
            raise
        print_line(f"Its model, {model_id}, has been deleted.")
    else:
        print_line(f"Model {_versioned_name(model)}", "bold")
        print_line(f"Use it with: gradfit predict {_versioned_name(model)} FILE")


def _versioned_name(model: Json) -> str:
    return f"{model['name']}:{model['version']}"


def _print_job(job: Json) -> None:
    config = job["config"]
    facts = [
        f"{config['model']['type']} {config['task']} of {config['target']}",
        count(job["progress"]["epoch"], "epoch"),
    ]
    if job["started_at"] and job["finished_at"]:
        started = datetime.fromisoformat(job["started_at"])
        finished = datetime.fromisoformat(job["finished_at"])
        facts.append(f"{(finished - started).total_seconds():,.1f} s")
    print_line(f"Job {job['id']}: {job['status']}", "bold")
    print_line(", ".join(facts))
    if job["metrics"]:
        _print_metrics(job["metrics"], job["outcome"])
    print_warnings(job["warnings"])
    if job["error"]:
        print_error(job["error"]["detail"])


def _print_metrics(metrics: Json, outcome: Json) -> None:
    """Print the metrics beside those of the baseline, which always predicts the best constant.

    `outcome` is a job's outcome, or a model's card.
    """
    columns = {"train": metrics["train"]}
    if metrics["folds"]:
        columns[f"mean of {len(metrics['folds'])} folds"] = metrics["validation"]
        columns["spread"] = metrics["spread"]
    elif metrics["validation"]:
        columns["validation"] = metrics["validation"]
    columns |= _new_groups_column(metrics)
    columns["baseline"] = metrics["baseline"]["validation"] or metrics["baseline"]["train"]
    names = [name for name in SHOWN_METRICS if name in metrics["train"]]
    positive_class = metrics["train"].get("positive_class")
    print_block(_metrics_table(columns, names, positive_class))
    if summary := outcome["validation_summary"]:
        print_line(summary)
    if comparison := outcome["comparison"]:
        # With the metrics of a class too, the table would be wider than a terminal.
        overall_names = [name for name in names if name not in CLASS_METRICS]
        print_block(_comparison_table(comparison, overall_names))


def _new_groups_column(metrics: Json) -> dict[str, Json]:
    """The metrics for entities that training never saw, under their heading, if there are any."""
    if not metrics["new_groups"]:
        return {}
    return {f"new {escape_controls(metrics['group_column'])}": metrics["new_groups"]}


def _metric_title(name: str, positive_class: object) -> str:
    """Such as "rmse", or "recall of fraud"."""
    if name in CLASS_METRICS and positive_class is not None:
        return f"{name} of {_format_label(positive_class)}"
    return name


def _format_label(label: object) -> str:
    return escape_controls(label) if isinstance(label, str) else json.dumps(label)


def _metrics_table(columns: dict[str, Json], names: Sequence[str], positive_class: object) -> Table:
    """A row for each metric in `names`, and a column for each set of scores."""
    rows = [
        [_metric_title(name, positive_class), *(scores[name] for scores in columns.values())]
        for name in names
    ]
    return make_table(["", *columns], rows)


def _comparison_table(candidates: list[Json], names: Sequence[str]) -> Table:
    rows = []
    for candidate in candidates:
        scores = [candidate["validation"].get(name) for name in names]
        seconds = round(candidate["seconds"], 1)
        rows.append([candidate["type"], *scores, seconds, candidate["served"]])
    return make_table(["compared", *names, "seconds", "served"], rows)


def _print_search(search: Json) -> None:
    trials = search["leaderboard"]
    by_status = Counter(trial["status"] for trial in trials)
    totals = [f"{number:,} {status}" for status, number in by_status.items()]
    print_line(f"Search {search['id']}: {search['status']}", "bold")
    print_line(", ".join([count(len(trials), "trial"), *totals]))
    if trials:
        print_block(leaderboard_table(search))
    if winner := search["winner"]:
        stdout.line()
        print_line(f"Trial {winner['trial']} won. {winner['reason']}")
    estimate = search["estimate"]
    if estimate:
        columns = {"winner, estimated for new data": estimate}
        print_block(_metrics_table(columns, _estimated_metrics(search), search["positive_class"]))
    if search["error"]:
        print_error(search["error"]["detail"])


def _estimated_metrics(search: Json) -> list[str]:
    wanted = dict.fromkeys([*SHOWN_METRICS, search["metric"]])
    return [name for name in wanted if name in (search["estimate"] or ())]


def leaderboard_table(search: Json) -> Table:
    """A search's best trials."""
    rows = [
        (trial["number"], trial["status"], trial["score"], _format_settings(trial["parameters"]))
        for trial in search["leaderboard"][:MAX_SHOWN_TRIALS]
    ]
    metric = _metric_title(search["metric"], search["positive_class"])
    return make_table(["trial", "status", metric, "settings"], rows)


def _format_settings(parameters: Json) -> str:
    settings = []
    for field, value in parameters.items():
        name = field.rpartition(".")[2]
        text = f"{value:.3g}" if isinstance(value, float) else str(value).replace(" ", "")
        settings.append(f"{name}={text}")
    return " ".join(settings) or "the defaults"


def _print_model(model: Json) -> None:
    aliases = "".join(f", @{alias}" for alias in model["aliases"])
    dataset = model["lineage"]["dataset"]["name"]
    print_line(f"Model {_versioned_name(model)} ({model['id']}{aliases})", "bold")
    print_line(f"{model['type']} {model['task']} of {model['target']}, trained on {dataset}")
    _print_metrics(model["metrics"], model)
    print_block(_inputs_table(model))
    if model["coefficients"]:
        _print_coefficients(model)
    print_warnings(model["warnings"])


def _inputs_table(model: Json) -> Table:
    """A model's input columns, the most important first."""
    importance = {column["name"]: 0.0 for column in model["inputs"]}
    importance |= {entry["feature"]: entry["value"] for entry in model["importance"]}
    inputs = sorted(model["inputs"], key=lambda column: -importance[column["name"]])
    rows = [
        (column["name"], column["type"], round(importance[column["name"]], 3)) for column in inputs
    ]
    return make_table(["input", "type", "importance"], rows)


def _print_coefficients(model: Json) -> None:
    coefficients = model["coefficients"]
    heading = "coefficient"
    if model["positive_class"] is not None:
        heading += f", for the logit of {_format_label(model['positive_class'])}"
    shown = [(entry["feature"], entry["value"]) for entry in coefficients[:MAX_SHOWN_COEFFICIENTS]]
    print_block(make_table(["feature", heading], [("(intercept)", model["intercept"]), *shown]))
    if len(coefficients) > len(shown):
        print_line(f"and {len(coefficients) - len(shown):,} more, which --json shows", "dim")


def describe_dataset(dataset: Json) -> str:
    """One line with a dataset's name, id and size."""
    size = f"{count(dataset['rows'], 'row')}, {count(dataset['column_count'], 'column')}"
    return f"Dataset {dataset['name']} ({dataset['id']}): {size}"


def _print_dataset(dataset: Json) -> None:
    print_line(describe_dataset(dataset), "bold")
    rows = [
        (column["name"], column["type"], column["missing"], column["distinct"], _summary(column))
        for column in dataset["columns"]
    ]
    print_block(make_table(["column", "type", "missing", "distinct", "values"], rows))
    print_warnings(dataset["warnings"])


def _summary(column: Json) -> str:
    """A column's range, or its commonest values if it has no range."""
    if column["min"] is not None:
        return f"{format_value(column['min'])} to {format_value(column['max'])}"
    values = [format_value(entry["value"])[:MAX_VALUE_LENGTH] for entry in column["top"]]
    if len(values) > MAX_SHOWN_VALUES:
        values = [*values[:MAX_SHOWN_VALUES], "..."]
    return ", ".join(values)


_PRINTERS = {
    "models": _print_model,
    "jobs": _print_job,
    "searches": _print_search,
    "datasets": _print_dataset,
}


def list_table(collection: str, items: Sequence[Json]) -> Table:
    """A row for each of a collection's items."""
    columns = _LIST_COLUMNS[collection]
    rows = [[cell(item) for cell in columns.values()] for item in items]
    return make_table(list(columns), rows)


def _created(resource: Json) -> datetime:
    return datetime.fromisoformat(resource["created_at"])


def _validation_score(job: Json) -> str | None:
    metrics = job["metrics"]
    if not metrics or not metrics["validation"]:
        return None
    name = "rmse" if "rmse" in metrics["validation"] else "accuracy"
    text = _named_score(metrics["validation"], name)
    for heading, scores in _new_groups_column(metrics).items():
        text = f"{text}; {heading}: {format_value(scores[name])}"
    return text


def _named_score(scores: Json | None, metric: str, positive_class: object = None) -> str | None:
    if not scores or metric not in scores:
        return None
    return f"{_metric_title(metric, positive_class)} {format_value(scores[metric])}"


_LIST_COLUMNS: dict[str, dict[str, Callable[[Json], object]]] = {
    "models": {
        "model": _versioned_name,
        "type": lambda model: model["type"],
        "target": lambda model: model["target"],
        "aliases": lambda model: ", ".join(model["aliases"]) or None,
        "created": _created,
    },
    "jobs": {
        "id": lambda job: job["id"],
        "name": lambda job: job["name"],
        "status": lambda job: job["status"],
        "validation": _validation_score,
    },
    "searches": {
        "id": lambda search: search["id"],
        "name": lambda search: search["name"],
        "status": lambda search: search["status"],
        "estimate": lambda search: _named_score(
            search["estimate"], search["metric"], search["positive_class"]
        ),
    },
    "datasets": {
        "id": lambda dataset: dataset["id"],
        "name": lambda dataset: dataset["name"],
        "rows": lambda dataset: dataset["rows"],
        "columns": lambda dataset: dataset["column_count"],
        "created": _created,
    },
}
