"""Uploads of a file or of standard input, with a progress bar."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

from service.commands.client import Client
from service.commands.errors import CommandError, ExitStatus
from service.commands.options import Pairs
from service.commands.terminal import Json, escape_controls, stderr

CHUNK_BYTES = 2**20
MAX_NAME_LENGTH = 255
STDIN = Path("-")


def open_input(path: Path) -> IO[bytes]:
    if path == STDIN:
        # A duplicate can be closed like any other file, while standard input stays open.
        return os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    return path.open("rb")


def dataset_name(path: Path) -> str:
    """The name under which a file is stored."""
    return "stdin" if path == STDIN else escape_controls(path.name)[:MAX_NAME_LENGTH]


def upload_dataset(client: Client, file: IO[bytes], name: str, overrides: Pairs) -> Json:
    """Store a file as a dataset, and return that dataset."""
    try:
        with file_body(file, label_once_sent="Reading") as body:
            return client.request("POST", "/datasets", params=[("name", name), *overrides], **body)
    except CommandError as error:
        suggest_read_option(error)
        raise


def suggest_read_option(error: CommandError) -> None:
    """Say how to give an override, if the server's error recommends one such as `decimal=,`."""
    if error.status == ExitStatus.REFUSED and "=" in error.problem["detail"]:
        error.suggestions.append("Give an override as --read NAME=VALUE.")


@contextmanager
def file_body(
    file: IO[bytes], label_once_sent: str, accept: str = "application/json"
) -> Iterator[dict[str, Any]]:
    """The httpx arguments that send the rest of `file`. A progress bar shows during the block."""
    headers = {"Content-Type": "application/octet-stream", "Accept": accept}
    size = _remaining_bytes(file)
    if size is not None:
        # Knowing the size, the server can refuse a file that is too large before receiving it.
        headers["Content-Length"] = str(size)
    with Progress(
        "{task.description}",
        BarColumn(),
        DownloadColumn(),
        TimeElapsedColumn(),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=not stderr.is_interactive,
    ) as bar:
        task = bar.add_task("Uploading", total=size)

        def content() -> Iterator[bytes]:
            for chunk in _read_chunks(file, size):
                yield chunk
                bar.advance(task, len(chunk))
            bar.update(task, description=label_once_sent)

        yield {"content": content(), "headers": headers}


def _remaining_bytes(file: IO[bytes]) -> int | None:
    """How much is left to read, or None if that is unknown, as it is for a pipe."""
    status = os.fstat(file.fileno())
    return status.st_size - file.tell() if stat.S_ISREG(status.st_mode) else None


def _read_chunks(file: IO[bytes], expected_size: int | None) -> Iterator[bytes]:
    """The file's content. Raises if it turns out longer or shorter than `expected_size`."""
    size = 0
    while chunk := file.read(CHUNK_BYTES):
        size += len(chunk)
        if expected_size is not None and size > expected_size:
            break
        yield chunk
    if expected_size is not None and size != expected_size:
        detail = "The file changed while it was sent. Try again once it is complete."
        raise CommandError(ExitStatus.USAGE, "file_error", detail)
