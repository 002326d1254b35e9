"""Fitting in memory, with no HTTP, parsing or storage.

Every side starts from the same standardised numbers, in the layout and precision that it works in.
gradfit's time is that of `Fitter.fit` on encoded tensors, with its checks and standard errors.
`train` is all that a job does with an Arrow table: it also encodes, scores and ranks the features.
"""

import json
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.feather

from benchmarks.apart import apart
from benchmarks.comparing import Contender, Verdict, compare
from benchmarks.data import correlated, random, scaled
from benchmarks.peers import libraries
from benchmarks.peers.environments import python_of
from service.ingest import Limits, ReadOptions, ingest
from service.runtime.processes import CHILD_ENVIRONMENT

DESCENT_EPOCHS = 1000


class Peer(NamedTuple):
    name: str
    function: Callable[..., object]
    target: float | None
    share: float = 1.0
    """The part of the work that it is timed on."""


def least_squares(folder: Path, scale: float) -> list[Verdict]:
    """Least squares on 50 features."""
    size = _store(folder, scaled(1_000_000, scale), 50, _linear)
    peers = [
        Peer("scikit-learn Ridge, no penalty", libraries.ridge, 2),
        Peer("glum", libraries.glum_least_squares, 2),
    ]
    return _compare(f"Least squares, {size}", folder, {}, peers, repeats=5, tolerance=1e-8)


def logistic(folder: Path, scale: float) -> list[Verdict]:
    """Logistic regression on 50 features, with the same penalty and optimum."""
    size = _store(folder, scaled(1_000_000, scale), 50, lambda x: _linear(x) > 0)
    peers = [
        Peer("scikit-learn newton-cholesky", libraries.newton_cholesky, 5),
        Peer("scikit-learn lbfgs", libraries.lbfgs, 5),
        Peer("glum", libraries.glum_logistic, 5),
    ]
    return _compare(f"Logistic regression, {size}", folder, {}, peers, repeats=3, tolerance=1e-3)


def descent(folder: Path, scale: float) -> list[Verdict]:
    """Batch gradient descent. The torch loop runs a tenth of the epochs, and counts ten times."""
    size = _store(folder, scaled(1_000_000, scale), 50, _linear)
    training = {"optimizer": "sgd", "epochs": DESCENT_EPOCHS, "learning_rate": libraries.SGD_RATE}
    share = libraries.SGD_EPOCHS / DESCENT_EPOCHS
    peers = [Peer("a plain torch loop, float32", libraries.torch_descent, 100, share)]
    work = f"{DESCENT_EPOCHS:,} epochs of descent, {size}"
    return _compare(work, folder, {"training": training}, peers, repeats=3, tolerance=1e-3)


def mlp(folder: Path, scale: float) -> list[Verdict]:
    """Adam on a network of 2 × 128, in batches of 256. Each side has its own random start."""
    size = _store(folder, scaled(50_000, scale), 32, _curved)
    settings = {
        "model": {"type": "mlp", "hidden": libraries.HIDDEN},
        "training": {
            "optimizer": "adam",
            "epochs": libraries.MLP_EPOCHS,
            "batch_size": libraries.BATCH,
            "learning_rate": libraries.ADAM_RATE,
        },
    }
    peers = [
        Peer("scikit-learn", libraries.scikit_learn_mlp, 2.5),
        Peer("skorch", libraries.skorch_mlp, 2.5),
        Peer("a plain torch loop, with a DataLoader", libraries.torch_mlp, 2.5),
        Peer("a tuned torch loop: slices, fused Adam", libraries.tuned_torch_mlp, None),
    ]
    work = f"{libraries.MLP_EPOCHS} MLP epochs, {size}"
    return _compare(work, folder, settings, peers, repeats=5, tolerance=0.15)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / values.std(0)


def _linear(x: np.ndarray) -> np.ndarray:
    return 2 * _standardised(x @ random.normal(size=x.shape[1])) + random.normal(size=len(x))


def _curved(x: np.ndarray) -> np.ndarray:
    return _standardised(_linear(x) + np.abs(x[:, 0]) + x[:, 1] * np.tanh(x[:, 2]))


def _store(folder: Path, rows: int, features: int, target: Callable[..., np.ndarray]) -> str:
    """The same table as arrays for the peers, and as the service stores it."""
    columns = {name: _standardised(values) for name, values in correlated(rows, features).items()}
    x = np.array(list(columns.values())).T
    np.savez(folder / "arrays.npz", x=x, y=(y := target(x).astype(np.float64)))
    pyarrow.feather.write_feather(pa.table(columns | {"y": y}), folder / "upload", "uncompressed")
    summary = ingest(folder / "upload", folder / "table.arrow", ReadOptions(), Limits())
    (folder / "columns.pickle").write_bytes(pickle.dumps(summary.columns))
    return f"{rows:,} × {features}"


def _compare(
    work: str, folder: Path, settings: dict[str, Any], peers: Sequence[Peer], **options: Any
) -> list[Verdict]:
    with ExitStack() as stack:

        def ours(name: str, function: str) -> Contender:
            arguments = f"benchmarks.in_memory:{function}", folder, json.dumps(settings)
            process = apart(sys.executable, *arguments, variables=CHILD_ENVIRONMENT)
            running = stack.enter_context(process)
            return Contender(name, running.run, running.pid)

        def theirs(peer: Peer) -> Contender:
            function = f"{libraries.__name__}:{peer.function.__name__}"
            process = apart(python_of("libraries"), function, folder)
            running = stack.enter_context(process)

            def run() -> tuple[float, object]:
                seconds, answer = running.run()
                return seconds / peer.share, answer

            return Contender(peer.name, run, running.pid, peer.target)

        others = [ours("gradfit, all of `train`", "whole"), *map(theirs, peers)]
        return compare(work, ours("gradfit, `Fitter.fit`", "fit"), others, **options)
