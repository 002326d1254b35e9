"""Peak resident memory, from the kernel's own high-water marks. Linux only.

It is summed over a process and those under it, and counts the libraries and files that they map.
"""

import re
from contextlib import suppress
from pathlib import Path

import psutil

RESET_HIGH_WATER_MARK = "5"


def family(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def status_bytes(pid: int, name: str) -> int:
    """0 for a process that has gone."""
    with suppress(OSError, TypeError):
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    return 0


def reset_peak(pid: int) -> None:
    for member in family(pid):
        with suppress(OSError):
            Path(f"/proc/{member}/clear_refs").write_text(RESET_HIGH_WATER_MARK)


def peak_bytes(pid: int) -> int:
    return sum(status_bytes(member, "VmHWM") for member in family(pid))


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count else ""
