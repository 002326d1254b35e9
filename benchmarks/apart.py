"""Timing a function in a process of its own, which may be in a peer's environment.

The function prepares, untimed, and returns the work to time. That work returns its answer.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]


class Apart:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process, self.pid = process, process.pid

    def run(self) -> tuple[float, object]:
        print(file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"{self._process.args} ended"
        return json.loads(line)


@contextmanager
def apart(
    python: str | Path, function: str, *arguments: object, variables: Mapping[str, str] = {}
) -> Iterator[Apart]:
    """`function` is `module:name`, and gets its arguments as text."""
    with subprocess.Popen(
        [python, "-m", __name__, function, *map(str, arguments)],
        cwd=ROOT,
        env={**variables, **os.environ},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield Apart(process)


def _serve(function: str, *arguments: str) -> None:
    module, name = function.split(":")
    answers, sys.stdout = sys.stdout, sys.stderr
    for _ in sys.stdin:
        work = getattr(importlib.import_module(module), name)(*arguments)
        started = time.perf_counter()
        answer = work()
        print(json.dumps([time.perf_counter() - started, answer]), file=answers, flush=True)
        del work


if __name__ == "__main__":
    _serve(*sys.argv[1:])
