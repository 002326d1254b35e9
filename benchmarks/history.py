"""Storing and reading a loss history on SQLite. Each side calls its own storage code in process."""

import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.apart import apart
from benchmarks.comparing import Contender, Verdict, compare, timed
from benchmarks.data import random, scaled, write_table
from benchmarks.peers.environments import NO_TELEMETRY, python_of
from models.history import Record
from service.db.engine import Database
from service.db.tables import Job
from service.jobs.history import add_records, drop_records_after, read_history
from service.settings import Settings
from tests.support.processes import serve

LOSSES = 10_000
MLFLOW_VARIABLES = NO_TELEMETRY | {"MLFLOW_LOGGING_LEVEL": "ERROR"}


def history(folder: Path, scale: float) -> list[Verdict]:
    """A loss history on SQLite. gradfit keeps a gradient norm and a rate with each loss."""
    losses = random.exponential(size=scaled(LOSSES, scale)).tolist()
    (folder / "losses.json").write_text(json.dumps(losses))
    write_table(path := folder / "table.csv", 100, 3)
    with serve(folder) as server:
        job = server.api.train(server.api.upload(path), "y")

        def over_http() -> tuple[float, list[float]]:
            seconds, items = timed(lambda: server.api.history(job, limit=LOSSES))
            return seconds, [item["train_loss"] for item in items]

        def measure(work: str, function: str, *beside: Contender) -> list[Verdict]:
            peer = python_of("mlflow"), f"benchmarks.peers.tracking:{function}", folder
            with (
                apart(sys.executable, f"{__name__}:{function}", folder, job["id"]) as ours,
                apart(*peer, variables=MLFLOW_VARIABLES) as theirs,
            ):
                return compare(
                    f"{work} {len(losses):,} losses",
                    Contender("gradfit", ours.run, ours.pid),
                    [*beside, Contender("MLflow", theirs.run, theirs.pid, 10)],
                    repeats=3,
                    tolerance=0,
                )

        http = Contender("gradfit, over HTTP", over_http, server.process.pid)
        return measure("Storing", "store") + measure("Reading", "read", http)


@cache
def _database(folder: str) -> Database:
    return Database(Settings(data_dir=Path(folder, "data")))


def store(folder: str, job_id: str) -> Callable[[], object]:
    losses = json.loads(Path(folder, "losses.json").read_text())
    records = [
        Record(loss, loss / 3, epoch=epoch, learning_rate=0.01)
        for epoch, loss in enumerate(losses, 1)
    ]
    with _database(folder).begin() as session:
        drop_records_after(session, job_id, 0)

    def work() -> None:
        with _database(folder).begin() as session:
            add_records(session, job_id, records)

    return work


def read(folder: str, job_id: str) -> Callable[[], object]:
    def work() -> list[float]:
        with _database(folder).begin() as session:
            page = read_history(session, session.get_one(Job, job_id), "epoch", 0, LOSSES)
        return [item["train_loss"] for item in page["items"]]

    return work
