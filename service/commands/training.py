"""`gradfit train`, and what `search` shares with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from service.commands import options, reports, sending, watching
from service.commands.connection import Server, connect, path_of
from service.commands.failures import CommandError, misuse
from service.commands.terminal import Json, note, print_json, say, warn


def _flag(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


COLUMNS, MODEL, DESCENT = "Rows and columns", "Model", "Descent"
# The field of a job that each parameter sets.
FIELDS = {
    "target": "target",
    "name": "name",
    "features": "features",
    "exclude": "exclude",
    "task": "task",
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

Target = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
Name = Annotated[str | None, typer.Option(help="The model's name. Using it again adds a version.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the id, and do not wait.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Any field of a job, as in training.momentum=0.9. Repeatable.",
    ),
]
Features = Annotated[
    list[str] | None, _flag(COLUMNS, "Use only these. Repeatable.", "--feature", metavar="COLUMN")
]
Exclude = Annotated[list[str] | None, _flag(COLUMNS, "Leave it out. Repeatable.", metavar="COLUMN")]
Task = Annotated[
    Literal["regression", "classification"] | None,
    _flag(COLUMNS, "regression or classification, if the target leaves it open.", metavar="TASK"),
]
Folds = Annotated[int | None, _flag(COLUMNS, "Cross-validate in this many folds.")]
Group = Annotated[
    str | None, _flag(COLUMNS, "Hold out rows with the same value together.", metavar="COLUMN")
]
Time = Annotated[str | None, _flag(COLUMNS, "Hold out the rows that come last.", metavar="COLUMN")]
Seed = Annotated[int | None, _flag(COLUMNS, "For the split and the starting weights.")]
ModelType = Annotated[
    str | None, _flag(MODEL, "linear, mlp, or auto for the better of them.", metavar="TYPE")
]


def train(
    context: typer.Context,
    target: Target,
    file: options.File = None,
    name: Name = None,
    features: Features = None,
    exclude: Exclude = None,
    task: Task = None,
    validation: Annotated[float | None, _flag(COLUMNS, "The share of rows to hold out.")] = None,
    folds: Folds = None,
    group: Group = None,
    time: Time = None,
    seed: Seed = None,
    model: ModelType = None,
    hidden: Annotated[
        str | None, _flag(MODEL, "An mlp's layers, as in 64,64.", metavar="WIDTHS")
    ] = None,
    l1: Annotated[float | None, _flag(MODEL, "The lasso penalty.")] = None,
    l2: Annotated[str | None, _flag(MODEL, "The ridge penalty.", metavar="NUMBER|auto")] = None,
    warm_start: Annotated[
        str | None, _flag(MODEL, "Continue from this model.", metavar="MODEL")
    ] = None,
    scaling: Annotated[str | None, _flag(DESCENT, "standard, minmax, robust or none.")] = None,
    optimizer: Annotated[str | None, _flag(DESCENT, "auto, sgd, adam or lbfgs.")] = None,
    learning_rate: Annotated[float | None, _flag(DESCENT, "For sgd and adam.")] = None,
    epochs: Annotated[int | None, _flag(DESCENT, "Passes over the rows.")] = None,
    batch_size: Annotated[str | None, _flag(DESCENT, "Rows a step.", metavar="ROWS|full")] = None,
    device: Annotated[str | None, _flag(DESCENT, "auto, cpu, cuda or mps.")] = None,
    time_budget: Annotated[
        float | None, _flag(DESCENT, "Shorten the run to fit this.", metavar="SECONDS")
    ] = None,
    time_limit: Annotated[
        float | None, _flag(DESCENT, "Fail after this long.", metavar="SECONDS")
    ] = None,
    settings: Settings = None,
    dataset: options.Dataset = None,
    read: options.Reading = None,
    detach: Detach = False,
    as_json: options.AsJson = False,
) -> None:
    """Upload a file and train a model on it. Ctrl-C cancels the job."""
    with connect(as_json) as server:
        body = job_body(context.params, settings)
        with dataset_from(server, file, dataset, read) as (dataset_id, told):
            job = server.post("/jobs", {"dataset_id": dataset_id, **body})
        if detach:
            return announce(job, as_json)
        with cancelled_on_interrupt(server, "jobs", job["id"]):
            job = watching.watch_job(server, job["id"])
        if not as_json:  # a job repeats the warnings of its columns
            job["warnings"] = [warning for warning in job["warnings"] if warning not in told]
        return watching.conclude(server, "jobs", job, as_json)


def job_body(parameters: Json, settings: list[str] | None) -> Json:
    """From a command's parameters. Those left out stay out, so the server's defaults apply."""
    flags = {name: parameters.get(name) for name in FIELDS}
    for name in ("features", "exclude"):
        flags[name] = flags[name] or None
    for name in ("l2", "batch_size"):  # a number or a word
        flags[name] = (text := flags[name]) and options.json_or_text(text)
    if hidden := flags["hidden"]:
        flags |= {"hidden": _widths(hidden), "model": flags["model"] or "mlp"}
    fields = [(FIELDS[name], value) for name, value in options.given(flags)]
    return options.nest([*fields, *options.settings("--set", settings)])


def _widths(text: str) -> list[int]:
    try:
        return [int(width) for width in text.split(",")]
    except ValueError:
        raise misuse(f"--hidden takes widths such as 64,64, not {text!r}.") from None


@contextmanager
def dataset_from(
    server: Server, file: Path | None, stored: str | None, read: list[str] | None
) -> Iterator[tuple[str | None, list[Json]]]:
    """Gives the dataset's reference, and the warnings that have been shown about it."""
    options.check_source(file, stored, read)
    if file is None:
        yield stored, []
        return
    with sending.open_input(file) as opened:
        dataset = sending.upload(
            server, opened, sending.name_of(file), options.pairs("--read", read)
        )
    note(reports.describe_dataset(dataset))
    warn(dataset["warnings"])
    try:
        yield dataset["id"], dataset["warnings"]
    except CommandError as error:
        error.hints.append(f"The file is stored: --dataset {dataset['id']} can take its place.")
        raise


def announce(started: Json, as_json: bool) -> None:
    if as_json:
        print_json(started)
    else:
        say(started["id"])
        note(f"Follow it with: gradfit show {started['id']} --wait")


@contextmanager
def cancelled_on_interrupt(server: Server, collection: str, own_id: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        try:
            server.request("POST", f"{path_of(collection, own_id)}/cancel", timeout=10)
            note(f"Cancelled {own_id}")
        except CommandError as error:
            note(f"{own_id} was not cancelled. {error}")
        raise
    except CommandError as error:
        error.hints.append(f"To look again: gradfit show {own_id} --wait")
        raise
