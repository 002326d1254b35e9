"""A folder of temporary files for each process, which a later process clears if need be."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from service.settings import Settings

OWNER_LOCK = "owner.lock"


def _root(settings: Settings) -> Path:
    return settings.data_dir / "scratch"


@contextmanager
def own_scratch(settings: Settings, process_id: str) -> Iterator[None]:
    """Send the temporary files of this process and its children to the data folder.

    The system's own folder is often small, or held in memory.
    """
    folder = _root(settings) / process_id
    owner = FileLock(folder / OWNER_LOCK)
    with FileLock(_root(settings) / "sweep.lock"):
        owner.acquire()
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        owner.release()


@contextmanager
def sweep(settings: Settings, id_prefix: str) -> Iterator[list[str]]:
    """Give the ids of dead processes, whose locks are free, and then remove their folders."""
    dead = []
    with FileLock(_root(settings) / "sweep.lock"):
        for folder in _root(settings).glob(f"{id_prefix}_*"):
            with suppress(Timeout), FileLock(folder / OWNER_LOCK, blocking=False):
                dead.append(folder)
    yield [folder.name for folder in dead]
    for folder in dead:
        shutil.rmtree(folder, ignore_errors=True)
