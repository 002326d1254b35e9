"""Sending a file, with a progress bar."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rich import progress

from service.commands.connection import Server
from service.commands.failures import CommandError, Exit
from service.commands.options import Query
from service.commands.terminal import Json, err, inert

CHUNK_BYTES = 2**20
MAX_NAME_LENGTH = 255
STDIN = Path("-")


def open_input(path: Path) -> IO[bytes]:
    return os.fdopen(os.dup(sys.stdin.fileno()), "rb") if path == STDIN else path.open("rb")


def name_of(path: Path) -> str:
    return "stdin" if path == STDIN else inert(path.name)[:MAX_NAME_LENGTH]


@contextmanager
def body_of(file: IO[bytes], then: str, accept: str = "application/json") -> Iterator[Json]:
    """The arguments of a request that sends `file`. `then` is what the server does with it."""
    headers = {"Content-Type": "application/octet-stream", "Accept": accept}
    facts, size = os.fstat(file.fileno()), None
    if stat.S_ISREG(facts.st_mode):
        size = facts.st_size - file.tell()
        headers["Content-Length"] = str(size)  # lets the server refuse it at once
    columns: list[Any] = ["{task.description}", progress.BarColumn()]
    columns += [progress.DownloadColumn(), progress.TimeElapsedColumn()]
    with progress.Progress(
        *columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_interactive
    ) as bar:
        task = bar.add_task("Uploading", total=size)

        def chunks() -> Iterator[bytes]:
            sent = 0
            while chunk := file.read(CHUNK_BYTES):
                if size is not None and (sent := sent + len(chunk)) > size:
                    break
                yield chunk
                bar.advance(task, len(chunk))
            if size is not None and sent != size:
                detail = "The file changed while it was sent. Try again once it is complete."
                raise CommandError(Exit.USAGE, "file_error", detail)
            bar.update(task, description=then)

        yield {"content": chunks(), "headers": headers}


def upload(server: Server, file: IO[bytes], name: str, reading: Query) -> Json:
    try:
        with body_of(file, then="Reading") as body:
            return server.request("POST", "/datasets", params=[("name", name), *reading], **body)
    except CommandError as error:
        suggest_overrides(error)
        raise


def suggest_overrides(error: CommandError) -> None:
    """The server's advice names query parameters, such as `decimal=,`."""
    if error.status == Exit.REFUSED and "=" in error.problem["detail"]:
        error.hints.append("Give an override as --read NAME=VALUE.")
