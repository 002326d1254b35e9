"""How a command ends when it does not succeed."""

import io
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import typer

from service.commands.terminal import Json, complain, note, print_json

SHOWN_FAULTS = 5


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    REFUSED = 3
    NOT_FOUND = 4
    UNAUTHORIZED = 5
    UNAVAILABLE = 6
    INTERRUPTED = 128 + signal.SIGINT
    BROKEN_PIPE = 128 + signal.SIGPIPE


_EXIT_OF = {401: Exit.UNAUTHORIZED, 403: Exit.UNAUTHORIZED, 404: Exit.NOT_FOUND}


class CommandError(Exception):
    """`problem` has the `code` and `detail` of the server's errors, whoever found the fault."""

    def __init__(self, status: Exit, code: str, detail: str, **rest: Any) -> None:
        super().__init__(detail)
        self.status, self.code = status, code
        self.problem = {"code": code, "detail": detail, **rest}
        self.hints: list[str] = []


def refusal(problem: Json) -> CommandError:
    status = problem["status"]
    ending = _EXIT_OF.get(status, Exit.REFUSED if status < 500 else Exit.UNAVAILABLE)
    error = CommandError(ending, problem["code"], problem["detail"])
    error.problem = problem
    if status == 401:
        error.hints.append("This command sends the key in GRADFIT_API_KEY.")
    if error.code.endswith("_not_found"):
        problem["detail"] = re.sub(
            r"GET /(\w+) lists", r"`gradfit list \1` shows", problem["detail"]
        )
    return error


def misuse(detail: str) -> CommandError:
    return CommandError(Exit.USAGE, "usage", detail)


@contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    """Turn whatever stops a command into a message and an exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up too
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise typer.Exit(Exit.INTERRUPTED) from None
    except BrokenPipeError:
        _abandon_output()
        raise typer.Exit(Exit.BROKEN_PIPE) from None
    except OSError as error:
        detail = f"{error.filename or 'Cannot write the output'}: {error.strerror}."
        if error.filename is None:
            _abandon_output()
        raise _report(CommandError(Exit.USAGE, "file_error", detail), as_json) from None
    except CommandError as error:
        raise _report(error, as_json) from None


def _abandon_output() -> None:
    """Or Python would fail to flush it once more as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report(error: CommandError, as_json: bool) -> typer.Exit:
    detail = error.problem["detail"]
    complain(detail)
    for fault in error.problem.get("errors", [])[:SHOWN_FAULTS]:
        if fault["message"] not in detail:
            column = f"{json.dumps(fault['column'], ensure_ascii=False)}: " * bool(fault["column"])
            note(f"  {column}{fault['message']}")
    for hint in error.hints:
        note(hint)
    if as_json:
        print_json(error.problem)
    return typer.Exit(error.status)
