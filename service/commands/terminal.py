"""Output for people. Results go to standard output, and everything else to standard error.

Names and values come from users' files, so all text is passed through `escape_controls`.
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

# Control characters, the marks that reorder or break a line, and the surrogates that stand for
# undecodable bytes in a file's name.
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Output to a file or a pipe is given this width, so that it is not wrapped.
_UNWRAPPED_WIDTH = 10_000
# These columns hold references that a user may copy, so a narrow terminal does not wrap them.
_UNWRAPPED_COLUMNS = {"id", "model", "job"}


class _Console(Console):
    """A console that leaves the handling of a closed pipe to its caller."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which here means a failed job


def _console(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED_WIDTH
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


stdout = _console(stderr=False)
stderr = _console(stderr=True)


def escape_controls(text: str) -> str:
    """The text, with an escape sequence for each character that a terminal would act on."""
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


def format_value(value: object) -> str:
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
    return escape_controls(str(value))


def count(amount: int, noun: str) -> str:
    """Such as "1 row" or "2,500 rows"."""
    return f"1 {noun}" if amount == 1 else f"{amount:,} {noun}s"


def make_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table without borders, whose numbers are aligned to the right."""
    rows = list(rows)
    columns = [
        Column(
            escape_controls(heading),
            justify="right" if any(_is_number(row[index]) for row in rows) else "left",
            no_wrap=heading in _UNWRAPPED_COLUMNS,
            overflow="fold",
        )
        for index, heading in enumerate(headings)
    ]
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*map(format_value, row))
    return table


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def print_line(text: str, style: str = "") -> None:
    stdout.print(Text(escape_controls(text), style), soft_wrap=True)


def print_block(block: RenderableType) -> None:
    """Print a table or the like, after a blank line."""
    stdout.line()
    stdout.print(block)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_note(text: str) -> None:
    """Print a line that is not part of the result, to standard error."""
    stderr.print(Text(escape_controls(text)), soft_wrap=True)


def print_warnings(warnings: Iterable[Json]) -> None:
    for warning in warnings:
        message = escape_controls(warning["message"])
        stderr.print(Text.assemble(("Warning: ", "yellow"), message), soft_wrap=True)


def print_error(detail: str) -> None:
    stderr.print(Text.assemble(("Error: ", "red"), escape_controls(detail)), soft_wrap=True)
