"""The shared memory through which a worker controls the jobs in its child processes."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawValue


class RunningJobs:
    """The count of a worker's running jobs, which share its cores evenly.

    Sharing matters: with more threads than cores, two jobs take five times as long as one, rather
    than twice.
    """

    def __init__(self) -> None:
        self.count = RawValue(ctypes.c_int, 0)
        self._lock = threading.Lock()

    @contextmanager
    def one_more(self) -> Iterator[None]:
        """Count a job for as long as the block runs."""
        with self._lock:
            self.count.value += 1
        try:
            yield
        finally:
            with self._lock:
                self.count.value -= 1


class SlotControl:
    """The values that a worker writes, and that one slot's training loop reads between steps.

    Only the worker writes them, so they need no lock that a killed child could leave held.
    """

    def __init__(self, running_jobs: RunningJobs) -> None:
        self.stop_requested = RawValue(ctypes.c_bool, False)
        self.running_jobs = running_jobs.count
