"""Timing gradfit and its peers in turns, and printing how they compare."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from benchmarks.memory import gigabytes, peak_bytes, reset_peak

Result = TypeVar("Result")
# Numerical libraries spin for a moment after their work, which would slow whoever goes next.
PAUSE = 0.15


class Verdict(NamedTuple):
    work: str
    against: str
    ratio: float
    target: float

    def __str__(self) -> str:
        met = "met" if self.ratio >= self.target else "SHORT"
        return f"{self.work:44}{self.against:40}{figure(self.ratio):>7}× of {self.target:g}×  {met}"


@dataclass
class Contender:
    name: str
    run: Callable[[], tuple[float, Any]]
    """Does the work once, and returns its seconds and its answer."""
    pid: int
    """The process whose memory counts, with all those under it."""
    target: float | None = None
    """How many times as fast as this gradfit aims to be."""
    seconds: list[float] = field(default_factory=list)
    peak: float = 0.0

    def take_turn(self) -> Any:
        time.sleep(min([PAUSE, *self.seconds]))
        reset_peak(self.pid)
        seconds, answer = self.run()
        self.seconds.append(seconds)
        self.peak = max(peak_bytes(self.pid), self.peak)
        return answer


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def spread(values: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def compare(
    work: str,
    ours: Contender,
    others: Sequence[Contender],
    *,
    repeats: int,
    tolerance: float,
    warm_ups: int = 1,
    per_second: str | None = None,
) -> list[Verdict]:
    """Answers must agree to `tolerance` of gradfit's largest. `per_second` prints rates of that."""
    for _ in range(warm_ups + repeats):
        expected = np.array(ours.take_turn())
        for other in others:
            if (answer := other.take_turn()) is not None:
                gap = np.abs(answer - expected).max() / np.abs(expected).max()
                assert gap <= tolerance, f"{other.name} differs from {ours.name} by {gap:.2g}"

    unit = f"{per_second} a second" if per_second else "seconds"
    print(f"  {work:46}{unit:32}{'memory':9}{'÷ gradfit’s time':26}target")
    verdicts: dict[float, Verdict] = {}
    for each in (ours, *others):
        seconds = np.array(each.seconds[warm_ups:])
        line = f"{each.name:44}{spread(1 / seconds if per_second else seconds):32}"
        line += f"{gigabytes(each.peak):9}"
        ratios = seconds / ours.seconds[warm_ups:]
        if each is not ours:
            line += f"{spread(ratios):26}"
        if each.target:
            line += f"{each.target:g}"
            verdict = Verdict(work, each.name, statistics.median(ratios), each.target)
            closest = verdicts.get(each.target, verdict)
            verdicts[each.target] = min(verdict, closest, key=lambda found: found.ratio)
        print(f"    {line}".rstrip(), flush=True)
    return list(verdicts.values())
