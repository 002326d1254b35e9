"""Scratch folders: one for each process's temporary files, removed by another if it is killed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from service.settings import Settings

# A process holds this lock in its folder for as long as it lives.
OWNER_LOCK = "owner.lock"
# This lock keeps a sweep from finding a new folder before its owner has locked it.
SWEEP_LOCK = "sweep.lock"


def _root(settings: Settings) -> Path:
    return settings.data_dir / "scratch"


@contextmanager
def scratch_folder(settings: Settings, process_id: str) -> Iterator[None]:
    """Send the temporary files of this process and its children to the data folder.

    The system's own folder is often small, or held in memory.
    """
    folder = _root(settings) / process_id
    owner = FileLock(folder / OWNER_LOCK)
    with FileLock(_root(settings) / SWEEP_LOCK):
        owner.acquire()
    tempfile.tempdir = str(folder)
    os.environ["TMPDIR"] = str(folder)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        owner.release()


@contextmanager
def sweep(settings: Settings, id_prefix: str) -> Iterator[list[str]]:
    """Give the block the ids of this machine's dead processes, then remove their folders."""
    dead = []
    with FileLock(_root(settings) / SWEEP_LOCK):
        for folder in _root(settings).glob(f"{id_prefix}_*"):
            with suppress(Timeout), FileLock(folder / OWNER_LOCK, blocking=False):
                dead.append(folder)
    yield [folder.name for folder in dead]
    for folder in dead:
        shutil.rmtree(folder, ignore_errors=True)
