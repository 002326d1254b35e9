"""Data, timing and the baseline server."""

import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.support.api import Api
from tests.support.processes import eventually

Result = TypeVar("Result")
CHUNK_ROWS = 100_000


def write_table(path: Path, rows: int, features: int) -> dict[str, float]:
    """Write fresh random rows with correlated features and a linear target `y`. Return one row."""
    random = np.random.default_rng()
    names, weights = [f"x{index}" for index in range(features)], random.normal(size=features)
    schema = pa.schema([(name, pa.float64()) for name in [*names, "y"]])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, CHUNK_ROWS):
            count = min(CHUNK_ROWS, rows - start)
            x = random.normal(size=(features, count)) + 0.7 * random.normal(size=count)
            y = weights @ x + random.normal(size=count)
            writer.write(pa.table([*x.round(6), y.round(6)], schema=schema))
    return dict(zip(names, x[:, 0].tolist(), strict=True))


def in_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(2**20), b"")


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def spread(values: list[float], digits: str = ".3g") -> str:
    """The median, and the range."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:{digits}} ({low:{digits}} to {high:{digits}})"


@contextmanager
def baseline_server() -> Iterator[Api]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--no-access-log"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    with subprocess.Popen(command) as process, Api(f"http://127.0.0.1:{port}") as client:

        def answers() -> bool:
            with suppress(httpx.TransportError):
                return client.post("/constant").is_success
            return False

        try:
            eventually(answers)
            yield client
        finally:
            process.terminate()
