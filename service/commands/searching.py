"""`gradfit search`."""

import re
from typing import Annotated

import typer

from service.commands import options, training, watching
from service.commands.connection import connect
from service.commands.terminal import Json

_RANGE = re.compile(r"([-+.\de]+):([-+.\de]+)(:log)?", re.IGNORECASE)


def search(
    context: typer.Context,
    target: training.Target,
    file: options.File = None,
    name: training.Name = None,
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
    features: training.Features = None,
    exclude: training.Exclude = None,
    task: training.Task = None,
    folds: training.Folds = None,
    group: training.Group = None,
    time: training.Time = None,
    seed: training.Seed = None,
    model: training.ModelType = None,
    settings: training.Settings = None,
    dataset: options.Dataset = None,
    read: options.Reading = None,
    detach: training.Detach = False,
    as_json: options.AsJson = False,
) -> None:
    """Try many settings, and keep the best model. Ctrl-C cancels the search."""
    with connect(as_json) as server:
        job = training.job_body(context.params, settings)
        varied = {field: dimension(text) for field, text in options.pairs("--space", space)}
        body = {
            "space": varied or None,
            "metric": metric,
            "budget": {"trials": trials, "seconds": seconds},
        }
        with training.dataset_from(server, file, dataset, read) as (dataset_id, _):
            started = server.post("/searches", {"job": {"dataset_id": dataset_id, **job}, **body})
        if detach:
            return training.announce(started, as_json)
        with training.cancelled_on_interrupt(server, "searches", started["id"]):
            ended = watching.watch_search(server, started["id"])
        return watching.conclude(server, "searches", ended, as_json)


def dimension(text: str) -> Json:
    if span := _RANGE.fullmatch(text):
        return {"low": span[1], "high": span[2], "log": bool(span[3])}
    if isinstance(listed := options.json_or_text(text), list):
        return {"choices": listed}
    return {"choices": [options.json_or_text(choice.strip()) for choice in text.split(",")]}
