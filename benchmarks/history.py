"""Storing and reading a long loss history on SQLite, beside MLflow.

gradfit stores losses only as a job trains, so each side runs gradient descent on a tiny table and
keeps every epoch's loss. gradfit is timed over HTTP, and also keeps each epoch's gradient and
weights. MLflow's client writes straight to its database, in the largest batches that it allows.
"""

from collections.abc import Callable
from contextlib import ExitStack

from benchmarks.peers.environments import NO_TELEMETRY, python_of
from benchmarks.support.comparison import Contender, Verdict, compare
from benchmarks.support.context import LINEAR, BenchmarkContext
from benchmarks.support.subprocesses import timed_process
from benchmarks.support.synthetic_data import write_csv
from benchmarks.support.timing import timed

EPOCHS = 10_000
LEARNING_RATE = 0.001
TARGET = 10
MLFLOW_VARIABLES = NO_TELEMETRY | {"MLFLOW_LOGGING_LEVEL": "ERROR"}


def history(context: BenchmarkContext) -> list[Verdict]:
    """A job of many tiny epochs, and a request for all of its losses."""
    epochs = context.scaled(EPOCHS)
    path = context.folder / "table.csv"
    write_csv(path, 100, 3)
    settings = {
        "model": LINEAR | {"init": 0},
        "preprocessing": {"scaling": "none"},
        "validation": {"fraction": 0},
        "training": {
            "optimizer": "sgd",
            "batch_size": "full",
            "epochs": epochs,
            "learning_rate": LEARNING_RATE,
        },
    }
    with context.start("serve") as server:
        api = server.api
        dataset = api.upload(path)
        jobs = []

        def store() -> tuple[float, None]:
            seconds, job = timed(lambda: api.train(dataset, "y", **settings))
            jobs.append(job)
            return seconds, None

        def read() -> tuple[float, list[float]]:
            seconds, items = timed(lambda: api.history(jobs[-1], limit=EPOCHS))
            return seconds, [item["train_loss"] for item in items]

        def measure(
            work: str, run: Callable, peer_function: str, *arguments: object
        ) -> list[Verdict]:
            with ExitStack() as stack:
                others = []
                if context.with_peers:
                    others.append(_start_mlflow(stack, peer_function, context.folder, *arguments))
                gradfit = Contender("gradfit", run, server.process.pid)
                return compare(
                    f"{work} {epochs:,} losses", gradfit, others, repeats=3, tolerance=1e-6
                )

        verdicts = measure("Training and storing", store, "store", epochs, LEARNING_RATE)
        return verdicts + measure("Reading", read, "read")


def _start_mlflow(stack: ExitStack, function: str, *arguments: object) -> Contender:
    name = f"benchmarks.peers.mlflow_history:{function}"
    process = stack.enter_context(
        timed_process(python_of("mlflow"), name, *arguments, variables=MLFLOW_VARIABLES)
    )
    return Contender("MLflow, in process", process.run, process.pid, TARGET)
