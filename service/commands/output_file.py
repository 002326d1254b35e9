"""The destination of predictions, which receives either all of them or nothing."""

import codecs
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from service.commands.errors import usage_error
from service.commands.terminal import escape_controls

JSON = "application/json"
CSV = "text/csv"
_MEDIA_TYPES = {
    ".json": JSON,
    ".parquet": "application/vnd.apache.parquet",
    ".arrow": "application/vnd.apache.arrow.file",
    ".feather": "application/vnd.apache.arrow.file",
}
# CSV under one of these names would mislead the program that opens it.
_UNSUPPORTED_SUFFIXES = {".xlsx", ".xls", ".ods", ".tsv", ".jsonl", ".gz", ".zip"}


def media_type_of(path: Path | None) -> str:
    """The format that a file's name asks for, which is CSV unless it names another."""
    suffix = path.suffix.lower() if path else ""
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise usage_error(
            f"Predictions are written as .csv, .parquet, .arrow or .json, not {suffix}."
        )
    return _MEDIA_TYPES.get(suffix, CSV)


def open_output(path: Path | None) -> AbstractContextManager[IO[bytes]]:
    """A file whose content reaches `path`, or standard output, only if the block succeeds.

    A path that cannot be written is refused on entry, before any work is done.
    """
    # A path such as /dev/stdout may lead to a file that the shell is appending to, and replacing
    # that file would lose what it held.
    if path is None or _is_stdout(path):
        return _buffered(sys.stdout.buffer)
    if path.exists() and not path.is_file():
        return _buffered_device(path)
    return _atomic_file(path)


def _is_stdout(path: Path) -> bool:
    return path.exists() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))


@contextmanager
def _buffered(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A temporary file that is copied to `stream` once it is complete."""
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        if stream.isatty():
            for line in codecs.iterdecode(file, "utf-8", "replace"):
                stream.write(escape_controls(line.removesuffix("\n")).encode() + b"\n")
        else:
            shutil.copyfileobj(file, stream)
        stream.flush()


@contextmanager
def _buffered_device(path: Path) -> Iterator[IO[bytes]]:
    """The same for a device or a named pipe, which cannot be replaced as a file can."""
    with path.open("wb") as device, _buffered(device) as file:
        yield file


@contextmanager
def _atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A temporary file that is renamed to `path` once it is complete."""
    target = path.resolve()  # a symbolic link is kept, and the file that it points to is replaced
    is_read_only = target.exists() and not os.access(target, os.W_OK)
    if is_read_only or not os.access(target.parent, os.W_OK):
        cause = "it is read-only" if target.parent.is_dir() else "its folder does not exist"
        raise usage_error(f"Cannot write {path}: {cause}.")
    temporary = target.with_name(f".gradfit-{secrets.token_hex(4)}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
