"""The commands that train models: `train` and `search`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from service.commands import options, progress, reports, uploads
from service.commands.client import Client, connect, resource_path
from service.commands.errors import CommandError, usage_error
from service.commands.terminal import Json, print_json, print_line, print_note, print_warnings

_RANGE = re.compile(r"(?P<low>[-+.\de]+):(?P<high>[-+.\de]+)(?P<log>:log)?", re.IGNORECASE)

# The panels into which `--help` sorts the options.
COLUMNS = "Rows and columns"
MODEL = "Model"
DESCENT = "Descent"

# The field of a job that each parameter sets. `_job_body` reads the parameters by these names.
JOB_FIELDS = {
    "target": "target",
    "name": "name",
    "features": "features",
    "exclude": "exclude",
    "task": "task",
    "positive_class": "positive_class",
    "seed": "seed",
    "warm_start": "warm_start",
    "time_limit": "time_limit",
    "validation": "validation.fraction",
    "folds": "validation.folds",
    "group": "validation.group",
    "time": "validation.time",
    "model": "model.type",
    "hidden": "model.hidden",
    "l1": "model.l1",
    "l2": "model.l2",
    "scaling": "preprocessing.scaling",
    "optimizer": "training.optimizer",
    "learning_rate": "training.learning_rate",
    "epochs": "training.epochs",
    "batch_size": "training.batch_size",
    "device": "training.device",
    "time_budget": "training.time_budget",
}


def _option(panel: str, description: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=description, metavar=metavar, rich_help_panel=panel)


TargetOption = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
NameOption = Annotated[
    str | None, typer.Option(help="The model's name. Using it again adds a version.")
]
DetachOption = Annotated[bool, typer.Option("--detach", help="Print the id, and do not wait.")]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Any field of a job, as in training.momentum=0.9. Repeatable.",
    ),
]
FeaturesOption = Annotated[
    list[str] | None, _option(COLUMNS, "Use only these. Repeatable.", "--feature", metavar="COLUMN")
]
ExcludeOption = Annotated[
    list[str] | None, _option(COLUMNS, "Leave it out. Repeatable.", metavar="COLUMN")
]
TaskOption = Annotated[
    Literal["regression", "classification"] | None,
    _option(COLUMNS, "regression or classification, if the target leaves it open.", metavar="TASK"),
]
PositiveClassOption = Annotated[
    str | None,
    _option(COLUMNS, "Of two classes, the one that precision and recall are of.", metavar="LABEL"),
]
FoldsOption = Annotated[int | None, _option(COLUMNS, "Cross-validate in this many folds.")]
GroupOption = Annotated[
    str | None, _option(COLUMNS, "Hold out rows with the same value together.", metavar="COLUMN")
]
TimeOption = Annotated[
    str | None, _option(COLUMNS, "Hold out the rows that come last.", metavar="COLUMN")
]
SeedOption = Annotated[int | None, _option(COLUMNS, "For the split and the starting weights.")]
ModelTypeOption = Annotated[
    str | None,
    _option(MODEL, "auto, the default, picks the best. Or linear or mlp.", metavar="TYPE"),
]


def train(
    context: typer.Context,
    target: TargetOption,
    file: options.FileArgument = None,
    name: NameOption = None,
    features: FeaturesOption = None,
    exclude: ExcludeOption = None,
    task: TaskOption = None,
    positive_class: PositiveClassOption = None,
    validation: Annotated[float | None, _option(COLUMNS, "The share of rows to hold out.")] = None,
    folds: FoldsOption = None,
    group: GroupOption = None,
    time: TimeOption = None,
    seed: SeedOption = None,
    model: ModelTypeOption = None,
    hidden: Annotated[
        str | None, _option(MODEL, "An mlp's layers, as in 64,64.", metavar="WIDTHS")
    ] = None,
    l1: Annotated[float | None, _option(MODEL, "The lasso penalty.")] = None,
    l2: Annotated[str | None, _option(MODEL, "The ridge penalty.", metavar="NUMBER|auto")] = None,
    warm_start: Annotated[
        str | None, _option(MODEL, "Continue from this model.", metavar="MODEL")
    ] = None,
    scaling: Annotated[str | None, _option(DESCENT, "standard, minmax, robust or none.")] = None,
    optimizer: Annotated[str | None, _option(DESCENT, "auto, sgd, adam or lbfgs.")] = None,
    learning_rate: Annotated[float | None, _option(DESCENT, "For sgd and adam.")] = None,
    epochs: Annotated[int | None, _option(DESCENT, "Passes over the rows.")] = None,
    batch_size: Annotated[str | None, _option(DESCENT, "Rows a step.", metavar="ROWS|full")] = None,
    device: Annotated[str | None, _option(DESCENT, "auto, cpu, cuda or mps.")] = None,
    time_budget: Annotated[
        float | None, _option(DESCENT, "Shorten the run to fit this.", metavar="SECONDS")
    ] = None,
    time_limit: Annotated[
        float | None, _option(DESCENT, "Fail after this long.", metavar="SECONDS")
    ] = None,
    settings: SettingsOption = None,
    dataset: options.DatasetOption = None,
    read: options.ReadOption = None,
    detach: DetachOption = False,
    as_json: options.AsJsonOption = False,
) -> None:
    """Upload a file and train a model on it. Ctrl-C cancels the job."""
    with connect(as_json) as client:
        body = _job_body(context.params, settings)
        with _training_dataset(client, file, dataset, read) as (dataset_id, shown_warnings):
            job = client.post("/jobs", {"dataset_id": dataset_id, **body})
        if detach:
            _print_detached(job, as_json)
            return
        with _cancel_on_interrupt(client, "jobs", job["id"]):
            job = progress.follow_job(client, job["id"])
        if not as_json:
            # A job repeats its dataset's warnings, which were printed after the upload.
            job["warnings"] = [found for found in job["warnings"] if found not in shown_warnings]
        reports.report_outcome(client, "jobs", job, as_json)


def search(
    context: typer.Context,
    target: TargetOption,
    file: options.FileArgument = None,
    name: NameOption = None,
    trials: Annotated[int | None, typer.Option(help="The most trials to run.")] = None,
    seconds: Annotated[float | None, typer.Option(help="The time that trials may take.")] = None,
    metric: Annotated[str | None, typer.Option(help="What to rank them by, such as mae.")] = None,
    space: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=VALUES",
            help="What to vary, over LOW:HIGH, LOW:HIGH:log, A,B,C or a JSON list. Repeatable.",
        ),
    ] = None,
    features: FeaturesOption = None,
    exclude: ExcludeOption = None,
    task: TaskOption = None,
    positive_class: PositiveClassOption = None,
    folds: FoldsOption = None,
    group: GroupOption = None,
    time: TimeOption = None,
    seed: SeedOption = None,
    model: ModelTypeOption = None,
    settings: SettingsOption = None,
    dataset: options.DatasetOption = None,
    read: options.ReadOption = None,
    detach: DetachOption = False,
    as_json: options.AsJsonOption = False,
) -> None:
    """Try many settings, and keep the best model. Ctrl-C cancels the search."""
    with connect(as_json) as client:
        job = _job_body(context.params, settings)
        dimensions = {
            field: _parse_dimension(text) for field, text in options.parse_pairs("--space", space)
        }
        with _training_dataset(client, file, dataset, read) as (dataset_id, _):
            body = {
                "job": {"dataset_id": dataset_id, **job},
                "space": dimensions or None,
                "metric": metric,
                "budget": {"trials": trials, "seconds": seconds},
            }
            submitted = client.post("/searches", body)
        if detach:
            _print_detached(submitted, as_json)
            return
        with _cancel_on_interrupt(client, "searches", submitted["id"]):
            ended = progress.follow_search(client, submitted["id"])
        reports.report_outcome(client, "searches", ended, as_json)


def _job_body(parameters: Json, settings: list[str] | None) -> Json:
    """A job's request, with only the fields that were given, so that the server's defaults apply.

    `settings` holds the values of `--set`, which override the other parameters.
    """
    values = {name: parameters.get(name) for name in JOB_FIELDS}
    for name in ("features", "exclude"):  # a repeatable option is empty when it is left out
        values[name] = values[name] or None
    for name in ("l2", "batch_size"):  # these take either a number or a word
        text = values[name]
        if text:
            values[name] = options.json_or_text(text)
    hidden = values["hidden"]
    if hidden:
        values["hidden"] = _parse_widths(hidden)
        values["model"] = values["model"] or "mlp"
    fields = [(JOB_FIELDS[name], value) for name, value in options.without_none(values).items()]
    for field, text in options.parse_pairs("--set", settings):
        fields.append((field, options.json_or_text(text)))
    return options.nest(fields)


def _parse_widths(text: str) -> list[int]:
    try:
        return [int(width) for width in text.split(",")]
    except ValueError:
        raise usage_error(f"--hidden takes widths such as 64,64, not {text!r}.") from None


def _parse_dimension(text: str) -> Json:
    """One dimension of a search space, from `LOW:HIGH`, `LOW:HIGH:log`, `A,B,C` or a JSON list."""
    if match := _RANGE.fullmatch(text):
        return {"low": match["low"], "high": match["high"], "log": bool(match["log"])}
    value = options.json_or_text(text)
    if isinstance(value, list):
        return {"choices": value}
    return {"choices": [options.json_or_text(choice.strip()) for choice in text.split(",")]}


@contextmanager
def _training_dataset(
    client: Client, file: Path | None, stored: str | None, read: list[str] | None
) -> Iterator[tuple[str | None, list[Json]]]:
    """The id or name of the dataset to train on, and the warnings about it that were printed.

    A file is uploaded first. If the block then fails, its error says how to reuse the upload.
    """
    options.check_source(file, stored, read)
    if file is None:
        yield stored, []
        return
    with uploads.open_input(file) as opened:
        overrides = options.parse_pairs("--read", read)
        dataset = uploads.upload_dataset(client, opened, uploads.dataset_name(file), overrides)
    print_note(reports.describe_dataset(dataset))
    print_warnings(dataset["warnings"])
    try:
        yield dataset["id"], dataset["warnings"]
    except CommandError as error:
        error.suggestions.append(
            f"The file is stored: --dataset {dataset['id']} can take its place."
        )
        raise


def _print_detached(submitted: Json, as_json: bool) -> None:
    if as_json:
        print_json(submitted)
    else:
        print_line(submitted["id"])
        print_note(f"Follow it with: gradfit show {submitted['id']} --wait")


@contextmanager
def _cancel_on_interrupt(client: Client, collection: str, resource_id: str) -> Iterator[None]:
    """Cancel a job or a search at Ctrl-C. After any other error, say how to follow it again."""
    try:
        yield
    except KeyboardInterrupt:
        try:
            client.request("POST", f"{resource_path(collection, resource_id)}/cancel", timeout=10)
            print_note(f"Cancelled {resource_id}")
        except CommandError as error:
            print_note(f"{resource_id} was not cancelled. {error}")
        raise
    except CommandError as error:
        error.suggestions.append(f"To look again: gradfit show {resource_id} --wait")
        raise
