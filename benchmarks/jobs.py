"""Whole training jobs, beside libraries that do the same work in memory.

gradfit is timed over HTTP, from submitting a job on an uploaded dataset until the job has ended, so
its time includes queueing, reading the table, metrics, feature importance and storing the model.
Each peer starts from arrays in the layout and precision that suit it, and stores nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.peers import libraries
from benchmarks.peers.environments import python_of
from benchmarks.support.comparison import Contender, Verdict, compare
from benchmarks.support.context import LINEAR, BenchmarkContext
from benchmarks.support.subprocesses import timed_process
from benchmarks.support.synthetic_data import as_arrow_file, correlated_columns, random
from benchmarks.support.timing import timed
from tests.support.api import Api

DESCENT_EPOCHS = 1000
VALIDATED_LINEAR_JOB = {
    "model": LINEAR,
    "validation": {"fraction": libraries.VALIDATION_FRACTION, "refit": True},
}


class LibraryPeer(NamedTuple):
    """A function of `peers.libraries`, and how many times as fast as it gradfit aims to be."""

    name: str
    function: Callable[..., object]
    target: float | None
    share_of_work: float = 1.0
    """A slow peer does only this part of the work, and its time is scaled up to the whole."""


def least_squares(context: BenchmarkContext) -> list[Verdict]:
    """Least squares on 50 features: scale, validate on a fifth, refit and score."""
    table = _make_table(context.scaled(1_000_000), 50, _linear_target)
    peers = [
        LibraryPeer("scikit-learn Ridge, no penalty", libraries.ridge, 2),
        LibraryPeer("glum", libraries.glum_least_squares, 2),
    ]
    return _compare(
        context,
        "Least squares",
        table,
        VALIDATED_LINEAR_JOB,
        _coefficients,
        peers,
        repeats=5,
        tolerance=1e-8,
    )


def logistic(context: BenchmarkContext) -> list[Verdict]:
    """The same for logistic regression, with the same penalty and optimum on every side."""
    table = _make_table(context.scaled(1_000_000), 50, _binary_target)
    peers = [
        LibraryPeer("scikit-learn newton-cholesky", libraries.newton_cholesky, 5),
        LibraryPeer("scikit-learn lbfgs", libraries.lbfgs, 5),
        LibraryPeer("glum", libraries.glum_logistic, 5),
    ]
    return _compare(
        context,
        "Logistic regression",
        table,
        VALIDATED_LINEAR_JOB,
        _coefficients,
        peers,
        repeats=3,
        tolerance=1e-3,
    )


def descent(context: BenchmarkContext) -> list[Verdict]:
    """Batch gradient descent. The torch loop runs a tenth of the epochs, and counts ten times."""
    table = _make_table(context.scaled(1_000_000), 50, _linear_target)
    settings = {
        "model": LINEAR | {"init": 0},
        "validation": {"fraction": 0},
        "training": {
            "optimizer": "sgd",
            "batch_size": "full",
            "epochs": DESCENT_EPOCHS,
            "learning_rate": libraries.SGD_LEARNING_RATE,
        },
    }
    share = libraries.SGD_EPOCHS / DESCENT_EPOCHS
    peers = [LibraryPeer("a plain torch loop, float32", libraries.torch_descent, 100, share)]
    work = f"{DESCENT_EPOCHS:,} epochs of descent"
    return _compare(context, work, table, settings, _first_losses, peers, repeats=3, tolerance=1e-3)


def mlp(context: BenchmarkContext) -> list[Verdict]:
    """Adam on a network of 2 × 128, in batches of 256. Each side has its own random start."""
    table = _make_table(context.scaled(50_000), 32, _nonlinear_target)
    settings = {
        "model": {"type": "mlp", "hidden": libraries.HIDDEN_WIDTHS},
        "validation": {"fraction": 0},
        "training": {
            "optimizer": "adam",
            "epochs": libraries.MLP_EPOCHS,
            "batch_size": libraries.BATCH_SIZE,
            "learning_rate": libraries.ADAM_LEARNING_RATE,
        },
    }
    peers = [
        LibraryPeer("scikit-learn", libraries.scikit_learn_mlp, 1),
        LibraryPeer("a plain torch loop, with a DataLoader", libraries.torch_mlp, 1),
        LibraryPeer("skorch", libraries.skorch_mlp, None),
        LibraryPeer("a tuned torch loop: slices, fused Adam", libraries.tuned_torch_mlp, None),
    ]
    work = f"{libraries.MLP_EPOCHS} MLP epochs"
    return _compare(context, work, table, settings, _final_loss, peers, repeats=5, tolerance=0.15)


def _compare(
    context: BenchmarkContext,
    work: str,
    table: pd.DataFrame,
    settings: dict[str, Any],
    read_answer: Callable[[Api, dict[str, Any]], object],
    peers: Sequence[LibraryPeer],
    *,
    repeats: int,
    tolerance: float,
) -> list[Verdict]:
    """Time a job beside its peers. `read_answer` fetches what their answers must agree with."""
    x = table.drop(columns="y")
    with context.start("serve") as server, ExitStack() as stack:
        api = server.api
        dataset = api.upload(as_arrow_file(table))

        def run_job() -> tuple[float, object]:
            seconds, job = timed(lambda: api.train(dataset, "y", **settings))
            return seconds, read_answer(api, job)

        others = []
        if context.with_peers:
            np.savez(context.folder / "arrays.npz", x=x, y=table.y)
            others = [_start_peer(context, peer, stack) for peer in peers]
        return compare(
            f"{work}, {len(x):,} × {len(x.columns)}",
            Contender("gradfit", run_job, server.process.pid),
            others,
            repeats=repeats,
            tolerance=tolerance,
        )


def _start_peer(context: BenchmarkContext, peer: LibraryPeer, stack: ExitStack) -> Contender:
    function = f"{libraries.__name__}:{peer.function.__name__}"
    process = stack.enter_context(timed_process(python_of("libraries"), function, context.folder))

    def run() -> tuple[float, object]:
        seconds, answer = process.run()
        return seconds / peer.share_of_work, answer

    return Contender(peer.name, run, process.pid, peer.target)


def _coefficients(api: Api, job: dict[str, Any]) -> list[float]:
    return list(api.coefficients(job).values())


def _first_losses(api: Api, job: dict[str, Any]) -> list[float]:
    """The losses of the epochs that the torch loop runs too."""
    return [item["train_loss"] for item in api.history(job)[: libraries.SGD_EPOCHS]]


def _final_loss(api: Api, job: dict[str, Any]) -> float:
    return api.history(job)[-1]["train_loss"]


def _make_table(
    rows: int, features: int, make_target: Callable[[np.ndarray], np.ndarray]
) -> pd.DataFrame:
    """A table whose features are standardised, so that descent takes one path on every side."""
    columns = correlated_columns(rows, features)
    table = pd.DataFrame({name: _standardised(values) for name, values in columns.items()})
    return table.assign(y=make_target(table.to_numpy()))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _linear_target(x: np.ndarray) -> np.ndarray:
    signal = _standardised(x @ random.normal(size=x.shape[1]))
    return 2 * signal + random.normal(size=len(x))


def _binary_target(x: np.ndarray) -> np.ndarray:
    return _linear_target(x) > 0


def _nonlinear_target(x: np.ndarray) -> np.ndarray:
    return _standardised(_linear_target(x) + np.abs(x[:, 0]) + x[:, 1] * np.tanh(x[:, 2]))
