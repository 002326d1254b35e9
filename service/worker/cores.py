"""A worker's running jobs share its cores evenly: a job alone has them all.

With more threads than cores, two jobs take five times as long as one, rather than twice. So the
worker keeps the count of running jobs in a file, and signals its children when it changes.
"""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from service.runtime.children import Child

# Ignored by default, so it cannot hurt a child that is still starting.
NUDGE = signal.SIGURG


def _count_file() -> Path:
    """The count is the file's size, which changes in one step and needs no free disk."""
    return Path(tempfile.gettempdir(), "running-jobs")


class Cores:
    def __init__(self) -> None:
        self._busy: set[Child] = set()
        self._lock = threading.Lock()
        _count_file().touch()

    @contextmanager
    def shared_with(self, child: Child) -> Iterator[None]:
        self._change(self._busy.add, child)
        try:
            yield
        finally:
            self._change(self._busy.remove, child)

    def _change(self, change: Callable[[Child], None], child: Child) -> None:
        with self._lock:
            change(child)
            os.truncate(_count_file(), len(self._busy))
            for running in self._busy:
                running.send_signal(NUDGE)


def follow_share(cores: int, set_threads: Callable[[int], None]) -> None:
    """In a child: keep to this process's share from now on."""

    def adjust(*_: object) -> None:
        set_threads(max(1, cores // max(1, _count_file().stat().st_size)))

    signal.signal(NUDGE, adjust)
    adjust()
