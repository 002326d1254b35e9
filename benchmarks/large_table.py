"""Time and memory on a very large table. Needs Linux, 10 GB of disk and 8 GB of memory."""

import os
import statistics

from benchmarks.support.context import LINEAR, BenchmarkContext
from benchmarks.support.memory import AnonymousMemoryMonitor
from benchmarks.support.synthetic_data import read_chunks, write_csv
from benchmarks.support.timing import timed
from tests.support.processes import Gradfit

FEATURES = 50
TARGET_TIME_RATIO = 12
TARGET_GIGABYTES = 1.5


def large_table(context: BenchmarkContext) -> None:
    """A 4.7 GB CSV against a tenth of it: seconds, and the most anonymous memory of a process."""
    with context.start("serve") as server:
        server.api.upload("x\n1\n")  # waits for the server's pool process to start
        # A cold server slows the first run, which would flatter the ratio, so the median is used.
        tenth = statistics.median(
            _measure(context, server, context.scaled(1_000_000)) for _ in range(3)
        )
        whole = _measure(context, server, context.scaled(10_000_000))
    print(f"  upload and linear model: {whole / tenth:.1f}× the time for 10× the rows")
    print(f"  targets: at most {TARGET_TIME_RATIO}× the time, and {TARGET_GIGABYTES} GB")


def _measure(context: BenchmarkContext, server: Gradfit, rows: int) -> float:
    """Upload a table and train on it. Print what that cost, and return its seconds."""
    path = context.folder / "table.csv"
    write_csv(path, rows, FEATURES)
    # The file is sent from memory, so that the client does not compete for the disk.
    chunks = list(read_chunks(path))
    path.unlink()
    os.sync()
    with AnonymousMemoryMonitor(server.process.pid) as memory:
        upload_seconds, dataset = timed(lambda: server.api.upload(iter(chunks)))
        job_seconds, job = timed(lambda: server.api.train(dataset, "y", model=LINEAR))
    # The noise has a standard deviation of 1, which is therefore the error of a correct fit.
    assert abs(job["metrics"]["validation"]["rmse"] - 1) < 10 / rows**0.5
    print(
        f"  {rows:,} × {FEATURES}, {dataset['bytes'] / 1e9:.2f} GB: upload {upload_seconds:.1f}, "
        f"linear model {job_seconds:.1f}, {memory.peak_bytes / 1e9:.2f} GB",
        flush=True,
    )
    server.api.delete(f"/datasets/{dataset['id']}")
    return upload_seconds + job_seconds
