"""Seconds for named steps, side by side for two cases."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from benchmarks.comparing import figure, timed

Result = TypeVar("Result")
# A quick step is repeated until one of these is reached.
MOST_REPEATS, ENOUGH_SECONDS = 9, 0.15
SUSPICIOUS_GROWTH = 15


class Sheet:
    def __init__(self) -> None:
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def time(self, step: str, work: Callable[[], Result], most: int = MOST_REPEATS) -> Result:
        runs: list[float] = []
        while len(runs) < most and sum(runs) < ENOUGH_SECONDS:
            seconds, result = timed(work)
            runs.append(seconds)
        self._seconds[step].append(statistics.median(runs))
        return result

    def show(self, first: str, second: str) -> None:
        print(f"    {'seconds':44}{first:>16}{second:>16}{'ratio':>8}")
        for step, (before, after) in self._seconds.items():
            flag = "  grows faster than its input" if after / before > SUSPICIOUS_GROWTH else ""
            figures = f"{figure(before):>16}{figure(after):>16}{after / before:8.1f}"
            print(f"    {step:44}{figures}{flag}", flush=True)
