"""The options that several commands share, and their parsing."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from service.commands.failures import misuse
from service.commands.terminal import Json

Query = list[tuple[str, Any]]

AsJson = Annotated[bool, typer.Option("--json", help="Print the server's answer as JSON.")]
File = Annotated[
    Path | None,
    typer.Argument(metavar="FILE", help="A table in any format, or - for standard input."),
]
Dataset = Annotated[
    str | None, typer.Option(metavar="ID|NAME", help="A stored dataset, in place of FILE.")
]
Reading = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="NAME=VALUE",
        help="Override how FILE is read, as in decimal=, or type=zip:category. Repeatable.",
    ),
]


def check_source(file: Path | None, dataset: str | None, reading: list[str] | None) -> None:
    if (file is None) == (dataset is None):
        raise misuse("Give either a FILE or --dataset.")
    if reading and file is None:
        raise misuse("--read applies to a FILE. A stored dataset has been read already.")


def pairs(option: str, given: Iterable[str] | None) -> Query:
    parts = [text.partition("=") for text in given or ()]
    for name, sign, _ in parts:
        if not (name and sign):
            raise misuse(f"{option} takes NAME=VALUE, not {name + sign!r}.")
    return [(name, value) for name, _, value in parts]


def json_or_text(text: str) -> Any:
    """`0.1`, `true` and `[8, 8]` are JSON; `sgd` needs no quotes."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    return value


def settings(option: str, given: Iterable[str] | None) -> Query:
    return [(name, json_or_text(value)) for name, value in pairs(option, given)]


def nest(fields: Iterable[tuple[str, Any]]) -> Json:
    """A body from dotted names, such as `training.epochs`. Objects merge; else the later wins."""
    body: Json = {}
    for name, value in fields:
        for part in reversed(name.split(".")):
            value = {part: value}
        _merge(body, value)
    return body


def _merge(body: Json, more: Json) -> None:
    for name, value in more.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            _merge(body[name], value)
        else:
            body[name] = value


def given(fields: Json) -> Query:
    return [(name, value) for name, value in fields.items() if value is not None]
