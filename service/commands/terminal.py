"""Writing for people. Results go to standard output, and all else to standard error.

Names and values come from users' files, so nothing is printed that has not been through `inert`.
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

Json = dict[str, Any]

# Controls, the marks that reorder or break a line, and the undecodable bytes of a file's name.
_ACTIVE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNWRAPPED = 10_000
_WHOLE = {"id", "model", "job"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with the status of a failed job


def _console(stderr: bool) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _UNWRAPPED
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


out, err = _console(stderr=False), _console(stderr=True)


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def spell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:,.5g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return inert(str(value))


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Numbers stand to the right. In a narrow terminal, references stay whole for copying."""
    cells = list(rows)
    columns = [
        Column(
            inert(heading),
            justify="right" if any(_is_number(row[place]) for row in cells) else "left",
            no_wrap=heading in _WHOLE,
            overflow="fold",
        )
        for place, heading in enumerate(headings)
    ]
    made = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in cells:
        made.add_row(*map(spell, row))
    return made


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def say(text: str, style: str = "") -> None:
    out.print(Text(inert(text), style), soft_wrap=True)


def show(block: RenderableType) -> None:
    out.line()
    out.print(block)


def print_json(answer: object) -> None:
    print(json.dumps(answer, indent=2), flush=True)


def note(text: str) -> None:
    err.print(Text(inert(text)), soft_wrap=True)


def warn(warnings: Iterable[Json]) -> None:
    for warning in warnings:
        err.print(Text.assemble(("Warning: ", "yellow"), inert(warning["message"])), soft_wrap=True)


def complain(detail: str) -> None:
    err.print(Text.assemble(("Error: ", "red"), inert(detail)), soft_wrap=True)
