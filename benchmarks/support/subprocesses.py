"""Timing of a peer's function in a process of its own, which may be in another environment.

The function does its untimed preparation, and returns the work to time. That work returns its
answer, which must be JSON. The child imports this module, so it uses the standard library alone.
"""

import json
import os
import pkgutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


class TimedProcess:
    """A child process that does its work once each time that it is asked."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.pid = process.pid

    def run(self) -> tuple[float, object]:
        """Do the work, and return its seconds and its answer."""
        print(file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"{self._process.args} ended"
        seconds, answer = json.loads(line)
        return seconds, answer


@contextmanager
def timed_process(
    python: str | Path, function: str, *arguments: object, variables: Mapping[str, str] = {}
) -> Iterator[TimedProcess]:
    """Start a child for `function`, which is `module:name` and gets its arguments as text."""
    with subprocess.Popen(
        [python, "-m", __name__, function, *map(str, arguments)],
        cwd=ROOT,
        env={**variables, **os.environ},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield TimedProcess(process)


def _run_child(function: str, *arguments: str) -> None:
    """Do the work once for each line of standard input."""
    results = sys.stdout
    sys.stdout = sys.stderr  # so that nothing which a peer prints is taken for a result
    for _ in sys.stdin:
        prepare = pkgutil.resolve_name(function)
        work = prepare(*arguments)
        started = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - started
        print(json.dumps([seconds, answer]), file=results, flush=True)
        del work  # so that this run's memory is not counted in the next run's peak


if __name__ == "__main__":
    _run_child(*sys.argv[1:])
