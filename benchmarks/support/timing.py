"""Timers, and a table that sets the times of two cases side by side."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

DEFAULT_MAX_REPEATS = 9
DEFAULT_ENOUGH_SECONDS = 0.15
# The second case is at most ten times the size of the first, so a greater ratio is flagged.
MAX_EXPECTED_RATIO = 15


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """The seconds that `work` takes, and its result."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def timed_median(
    work: Callable[[], Result], max_repeats: int, enough_seconds: float = DEFAULT_ENOUGH_SECONDS
) -> tuple[float, Result]:
    """The median seconds and the last result of `work`, repeated until either limit is reached."""
    times: list[float] = []
    while len(times) < max_repeats and sum(times) < enough_seconds:
        seconds, result = timed(work)
        times.append(seconds)
    return statistics.median(times), result


def format_number(value: float) -> str:
    """A positive number to at least three significant digits, and never with an exponent."""
    magnitude = math.floor(math.log10(value)) if value else 0
    decimals = max(0, 2 - magnitude)
    return f"{value:,.{decimals}f}"


class TimingTable:
    """The seconds of named steps. Each step is timed twice, once for each of two cases."""

    def __init__(self) -> None:
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def time(
        self, step: str, work: Callable[[], Result], max_repeats: int = DEFAULT_MAX_REPEATS
    ) -> Result:
        seconds, result = timed_median(work, max_repeats)
        self._seconds[step].append(seconds)
        return result

    def print(self, first_case: str, second_case: str) -> None:
        print(f"    {'seconds':44}{first_case:>16}{second_case:>16}{'ratio':>8}")
        for step, (first, second) in self._seconds.items():
            ratio = second / first
            line = f"    {step:44}{format_number(first):>16}{format_number(second):>16}{ratio:8.1f}"
            if ratio > MAX_EXPECTED_RATIO:
                line += "  grows faster than its input"
            print(line, flush=True)


def print_row(name: str, *cells: float | str) -> None:
    """Print one row of a table with fixed-width columns."""
    texts = [cell if isinstance(cell, str) else f"{cell:.4g}" for cell in cells]
    print(f"    {name:18}{''.join(text.rjust(11) for text in texts)}", flush=True)
