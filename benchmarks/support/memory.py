"""The memory of a process and its descendants, as the Linux kernel counts it."""

import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

RESET_HIGH_WATER_MARK = "5"  # a command of /proc/PID/clear_refs
SAMPLE_SECONDS = 0.05


def reset_peak(pid: int) -> None:
    for member in _process_tree(pid):
        with suppress(OSError):
            Path(f"/proc/{member}/clear_refs").write_text(RESET_HIGH_WATER_MARK)


def peak_bytes(pid: int) -> int:
    """The sum of each process's resident peak since `reset_peak`, mapped files included."""
    return sum(_status_bytes(member, "VmHWM") for member in _process_tree(pid))


class AnonymousMemoryMonitor:
    """A `with` block that samples the most anonymous memory held by any process of a tree."""

    def __init__(self, pid: int) -> None:
        self.peak_bytes = 0
        self._pid = pid
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            for member in _process_tree(self._pid):
                self.peak_bytes = max(self.peak_bytes, _status_bytes(member, "RssAnon"))


def _process_tree(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def _status_bytes(pid: int, field: str) -> int:
    """A size from /proc/PID/status, or 0 if the process has ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return 0
    kibibytes = re.search(rf"{field}:\s+(\d+)", status)
    return 1024 * int(kibibytes[1]) if kibibytes else 0
