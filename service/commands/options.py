"""The options that several commands share, and the parsing of their values."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from service.commands.errors import usage_error
from service.commands.terminal import Json

# Names with their values, in order. A name may be repeated, as in a query string.
Pairs = list[tuple[str, Any]]

AsJsonOption = Annotated[bool, typer.Option("--json", help="Print the server's answer as JSON.")]
FileArgument = Annotated[
    Path | None,
    typer.Argument(metavar="FILE", help="A table in any format, or - for standard input."),
]
DatasetOption = Annotated[
    str | None, typer.Option(metavar="ID|NAME", help="A stored dataset, in place of FILE.")
]
ReadOption = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="NAME=VALUE",
        help="Override how FILE is read, as in decimal=, or type=zip:category. Repeatable.",
    ),
]


def check_source(file: Path | None, dataset: str | None, read: list[str] | None) -> None:
    """Require exactly one of FILE and `--dataset`, and allow `--read` only with a FILE."""
    if (file is None) == (dataset is None):
        raise usage_error("Give either a FILE or --dataset.")
    if read and file is None:
        raise usage_error("--read applies to a FILE. A stored dataset has been read already.")


def parse_pairs(option: str, texts: Iterable[str] | None) -> Pairs:
    """The values of a repeatable `NAME=VALUE` option."""
    pairs = []
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise usage_error(f"{option} takes NAME=VALUE, not {name + equals!r}.")
        pairs.append((name, value))
    return pairs


def json_or_text(text: str) -> Any:
    """The value of JSON such as `0.1`, `true` or `[8, 8]`. Other text, such as `sgd`, is kept."""
    try:
        value = json.loads(text)
        # Python accepts `NaN` and `Infinity`, which are not JSON. This call refuses them.
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    return value


def nest(fields: Pairs) -> Json:
    """A request body from dotted names, such as `training.epochs`.

    Where a name is given twice, two objects are merged, and otherwise the later value wins.
    """
    body: Json = {}
    for name, value in fields:
        for part in reversed(name.split(".")):
            value = {part: value}
        _merge(body, value)
    return body


def _merge(body: Json, update: Json) -> None:
    for name, value in update.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            _merge(body[name], value)
        else:
            body[name] = value


def without_none(fields: Json) -> Json:
    """The options that the user gave."""
    return {name: value for name, value in fields.items() if value is not None}
