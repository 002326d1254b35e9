"""Comparisons of gradfit with its peers, which alternate on the same work."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchmarks.support.memory import peak_bytes, reset_peak
from benchmarks.support.timing import format_number

# Numerical libraries' threads spin for a moment after their work, which would slow the next run.
MAX_PAUSE_SECONDS = 0.15


class Verdict(NamedTuple):
    """How many times as fast as a peer gradfit was, beside its target."""

    work: str
    peer: str
    speedup: float
    target: float

    def __str__(self) -> str:
        outcome = "met" if self.speedup >= self.target else "SHORT"
        speedup = format_number(self.speedup)
        return f"{self.work:44}{self.peer:40}{speedup:>7}× of {self.target:g}×  {outcome}"


@dataclass
class Contender:
    """One side of a comparison, with the times and the peak memory of its runs so far."""

    name: str
    run: Callable[[], tuple[float, Any]]
    """Does the work once, and returns its seconds and its answer."""
    pid: int
    """The process whose memory is measured, together with its descendants."""
    target: float | None = None
    """How many times as fast as this contender gradfit aims to be."""
    seconds: list[float] = field(default_factory=list)
    peak: int = 0

    def measure(self) -> Any:
        """Do the work once, record its cost, and return its answer."""
        time.sleep(min([MAX_PAUSE_SECONDS, *self.seconds]))
        reset_peak(self.pid)
        seconds, answer = self.run()
        self.seconds.append(seconds)
        self.peak = max(self.peak, peak_bytes(self.pid))
        return answer


def compare(
    work: str,
    gradfit: Contender,
    others: Sequence[Contender],
    *,
    repeats: int,
    tolerance: float,
    warm_ups: int = 1,
    per_second: str | None = None,
) -> list[Verdict]:
    """Run the contenders alternately, print a table, and return the hardest verdict, if any.

    An answer other than None must match gradfit's, to within `tolerance` times its largest value.
    `per_second` names a unit of work, to print rates of in place of seconds.
    """
    for _ in range(warm_ups + repeats):
        expected = gradfit.measure()
        for other in others:
            answer = other.measure()
            if answer is not None:
                gap = np.abs(np.subtract(answer, expected)).max() / np.abs(expected).max()
                assert gap <= tolerance, f"{other.name} differs from {gradfit.name} by {gap:.2g}"

    unit = f"{per_second} a second" if per_second else "seconds"
    print(f"  {work:46}{unit:32}{'memory':9}{'÷ gradfit’s time':26}target")
    verdicts = []
    for contender in (gradfit, *others):
        seconds = np.array(contender.seconds[warm_ups:])
        speedups = seconds / gradfit.seconds[warm_ups:]
        shown = 1 / seconds if per_second else seconds
        memory = f"{contender.peak / 1e9:.2f} GB" if contender.peak else ""
        line = f"    {contender.name:44}{_median_and_range(shown):32}{memory:9}"
        if contender is not gradfit:
            line += f"{_median_and_range(speedups):26}"
        if contender.target:
            line += f"{contender.target:g}"
            speedup = statistics.median(speedups)
            verdicts.append(Verdict(work, contender.name, speedup, contender.target))
        print(line.rstrip(), flush=True)
    if not verdicts:
        return []
    return [min(verdicts, key=lambda verdict: verdict.speedup / verdict.target)]


def _median_and_range(values: Sequence[float]) -> str:
    median = format_number(statistics.median(values))
    return f"{median} ({format_number(min(values))} to {format_number(max(values))})"
