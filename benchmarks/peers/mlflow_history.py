"""MLflow's side of the `history` benchmark: its client on SQLite, with no server in between."""

from collections.abc import Callable
from functools import cache

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric

MAX_BATCH_SIZE = 1000
DEFAULT_EXPERIMENT = "0"


def store(folder: str, epochs: str, learning_rate: str) -> Callable[[], object]:
    """Fit least squares by gradient descent, and log the loss of every epoch."""
    client = _client(folder)
    table = np.loadtxt(f"{folder}/table.csv", delimiter=",", skiprows=1)

    def work() -> None:
        run_id = client.create_run(DEFAULT_EXPERIMENT).info.run_id
        losses = _descend(table[:, :-1], table[:, -1], int(epochs), float(learning_rate))
        metrics = [Metric("loss", loss, 0, epoch) for epoch, loss in enumerate(losses, 1)]
        for start in range(0, len(metrics), MAX_BATCH_SIZE):
            client.log_batch(run_id, metrics[start : start + MAX_BATCH_SIZE])

    return work


def read(folder: str) -> Callable[[], object]:
    """Read the losses of the latest run."""
    client = _client(folder)
    (run,) = client.search_runs([DEFAULT_EXPERIMENT], max_results=1)
    return lambda: [metric.value for metric in client.get_metric_history(run.info.run_id, "loss")]


@cache
def _client(folder: str) -> MlflowClient:
    return MlflowClient(f"sqlite:///{folder}/mlflow.db")


def _descend(x: np.ndarray, y: np.ndarray, epochs: int, learning_rate: float) -> list[float]:
    """The mean squared error before each step of batch gradient descent."""
    design = np.column_stack([x, np.ones(len(x))])
    weights = np.zeros(design.shape[1])
    losses = []
    for _ in range(epochs):
        residuals = design @ weights - y
        losses.append(float(residuals @ residuals) / len(y))
        gradient = 2 * (residuals @ design) / len(y)
        weights -= learning_rate * gradient
    return losses
