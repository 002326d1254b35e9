"""A file of predictions is delivered whole, or not at all."""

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

from service.commands.failures import misuse
from service.commands.terminal import inert

JSON, CSV = "application/json", "text/csv"
_MEDIA_TYPES = {
    ".json": JSON,
    ".parquet": "application/vnd.apache.parquet",
    ".arrow": "application/vnd.apache.arrow.file",
    ".feather": "application/vnd.apache.arrow.file",
}
_NOT_WRITTEN = {".xlsx", ".xls", ".ods", ".tsv", ".jsonl", ".gz", ".zip"}


def media_type_of(path: Path | None) -> str:
    suffix = path.suffix.lower() if path else ""
    if suffix in _NOT_WRITTEN:
        raise misuse(f"Predictions are written as .csv, .parquet, .arrow or .json, not {suffix}.")
    return _MEDIA_TYPES.get(suffix, CSV)


def open_output(path: Path | None) -> AbstractContextManager[IO[bytes]]:
    """Fails at once if nothing can be written there. None is standard output."""
    if path is None or (path.exists() and _is_stdout(path)):
        return _held_back(sys.stdout.buffer)
    return _special(path) if path.exists() and not path.is_file() else _replacing(path)


def _is_stdout(path: Path) -> bool:
    """As /dev/stdout is. Replacing a file that the shell appends to would lose what it held."""
    return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))


@contextmanager
def _special(path: Path) -> Iterator[IO[bytes]]:
    with path.open("wb") as device, _held_back(device) as file:
        yield file


@contextmanager
def _held_back(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        if stream.isatty():
            lines = codecs.iterdecode(file, "utf-8", "replace")
            stream.writelines(inert(line.removesuffix("\n")).encode() + b"\n" for line in lines)
        else:
            shutil.copyfileobj(file, stream)
        stream.flush()


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    target = path.resolve()  # through a link, rather than over it
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        cause = "it is read-only" if target.parent.is_dir() else "its folder does not exist"
        raise misuse(f"Cannot write {path}: {cause}.")
    draft = target.with_name(f".gradfit-{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
