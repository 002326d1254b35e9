"""MLflow's side of `history`: its client, straight on SQLite, with no server between."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric

LARGEST_BATCH = 1000


@cache
def _client(folder: str) -> MlflowClient:
    return MlflowClient(f"sqlite:///{folder}/mlflow.db")


def store(folder: str) -> Callable[[], object]:
    client, losses = _client(folder), json.loads(Path(folder, "losses.json").read_text())
    run = client.create_run("0").info.run_id
    metrics = [Metric("loss", loss, 0, epoch) for epoch, loss in enumerate(losses, 1)]

    def work() -> None:
        for start in range(0, len(metrics), LARGEST_BATCH):
            client.log_batch(run, metrics[start : start + LARGEST_BATCH])

    return work


def read(folder: str) -> Callable[[], object]:
    client = _client(folder)
    run = client.search_runs(["0"], max_results=1)[0].info.run_id
    return lambda: [metric.value for metric in client.get_metric_history(run, "loss")]
