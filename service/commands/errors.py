"""The errors that end a command, with their messages and exit statuses."""

import io
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import typer

from service.commands.terminal import Json, print_error, print_json, print_note

MAX_SHOWN_ERRORS = 5


class ExitStatus(IntEnum):
    """The exit status of a command that did not succeed. `docs/cli.md` explains each."""

    FAILED = 1
    USAGE = 2
    REFUSED = 3
    NOT_FOUND = 4
    UNAUTHORIZED = 5
    UNAVAILABLE = 6
    INTERRUPTED = 128 + signal.SIGINT
    BROKEN_PIPE = 128 + signal.SIGPIPE


class CommandError(Exception):
    """An error that ends a command, whether the server or the command itself found it.

    `problem` is what `--json` prints. Like the server's errors, it has a `code` and a `detail`.
    `suggestions` are printed after the error, and say what the user can do next.
    """

    def __init__(self, status: ExitStatus, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.problem: Json = {"code": code, "detail": detail}
        self.suggestions: list[str] = []


def usage_error(detail: str) -> CommandError:
    return CommandError(ExitStatus.USAGE, "usage", detail)


def error_from_problem(problem: Json) -> CommandError:
    """The error for an `application/problem+json` response."""
    error = CommandError(_exit_status(problem["status"]), problem["code"], problem["detail"])
    error.problem = problem
    if problem["status"] == 401:
        error.suggestions.append("This command sends the key in GRADFIT_API_KEY.")
    if error.code.endswith("_not_found"):
        # The server's advice names a route, for which the user has a command.
        problem["detail"] = re.sub(
            r"GET /(\w+) lists", r"`gradfit list \1` shows", problem["detail"]
        )
    return error


def _exit_status(http_status: int) -> ExitStatus:
    if http_status in (401, 403):
        return ExitStatus.UNAUTHORIZED
    if http_status == 404:
        return ExitStatus.NOT_FOUND
    return ExitStatus.REFUSED if http_status < 500 else ExitStatus.UNAVAILABLE


@contextmanager
def exit_on_error(as_json: bool) -> Iterator[None]:
    """Turn whatever stops a command into a message and an exit status."""
    # SIGTERM is treated like Ctrl-C, so that the command cleans up after either.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise typer.Exit(ExitStatus.INTERRUPTED) from None
    except BrokenPipeError:
        _discard_stdout()
        raise typer.Exit(ExitStatus.BROKEN_PIPE) from None
    except OSError as error:
        if error.filename is None:
            _discard_stdout()
        detail = f"{error.filename or 'Cannot write the output'}: {error.strerror}."
        _report(CommandError(ExitStatus.USAGE, "file_error", detail), as_json)
        raise typer.Exit(ExitStatus.USAGE) from None
    except CommandError as error:
        _report(error, as_json)
        raise typer.Exit(error.status) from None


def _discard_stdout() -> None:
    """Point standard output at the null device, so that Python's flush at exit cannot fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report(error: CommandError, as_json: bool) -> None:
    detail = error.problem["detail"]
    print_error(detail)
    for entry in error.problem.get("errors", [])[:MAX_SHOWN_ERRORS]:
        message = entry["message"]
        if message in detail:
            continue
        if entry["column"]:
            message = f"{json.dumps(entry['column'], ensure_ascii=False)}: {message}"
        print_note(f"  {message}")
    for suggestion in error.suggestions:
        print_note(suggestion)
    if as_json:
        print_json(error.problem)
