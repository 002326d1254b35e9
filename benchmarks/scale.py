"""A very large table. Needs Linux, 10 GB of disk and 8 GB of memory."""

import os
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.comparing import timed
from benchmarks.data import in_chunks, scaled, write_table
from benchmarks.memory import family, status_bytes
from tests.support.processes import Gradfit, serve


@contextmanager
def peak_memory(server: Gradfit) -> Iterator[list[float]]:
    """Gives a list whose one item grows to the peak, in GB."""
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        pids = family(server.process.pid)
        while not done.wait(0.05):
            peak[0] = max(peak[0], *(status_bytes(pid, "RssAnon") / 1e9 for pid in pids))

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()


def measure(folder: Path, server: Gradfit, rows: int) -> float:
    write_table(path := folder / "table.csv", rows, 50)
    # Held in memory, or the client's own use of the disk would be counted against the server.
    chunks = list(in_chunks(path))
    path.unlink()
    os.sync()
    with peak_memory(server) as peak:
        upload, dataset = timed(lambda: server.api.upload(iter(chunks)))
        training, job = timed(lambda: server.api.train(dataset, "y"))
    assert abs(job["metrics"]["validation"]["rmse"] - 1) < 0.01
    size = f"{rows:,} × 50, {dataset['bytes'] / 1e9:.2f} GB:"
    print(
        f"  {size} upload {upload:.1f}, linear model {training:.1f}, {peak[0]:.2f} GB", flush=True
    )
    server.api.delete(f"/datasets/{dataset['id']}")
    return upload + training


def scale(folder: Path, share: float) -> None:
    """A 4.7 GB CSV against a tenth of it: seconds, and the most anonymous memory of a process."""
    with serve(folder) as server:
        server.api.upload("x\n1\n")  # waits for the server's assistant to start
        # The first upload is slowed by a cold server, which would flatter the ratio.
        tenth = statistics.median(measure(folder, server, scaled(10**6, share)) for _ in range(3))
        whole = measure(folder, server, scaled(10**7, share))
    print(f"  upload and linear model: {whole / tenth:.1f}× the time for 10× the rows")
