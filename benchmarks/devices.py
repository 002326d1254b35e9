"""The same jobs on the CPU and on the first CUDA card."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.support.context import DEFAULT_MLP, LINEAR, BenchmarkContext
from benchmarks.support.public_data import print_error_ratios, public_tables
from benchmarks.support.synthetic_data import (
    as_arrow_file,
    mixed_table,
    multiclass_table,
    numeric_table,
)
from benchmarks.support.timing import print_row, timed_median
from tests.support.api import Api

MAX_REPEATS = 3
ENOUGH_SECONDS = 2.0
LINEAR_JOB = {"model": LINEAR}
DEFAULT_MLP_JOB = {"model": DEFAULT_MLP}
PLAIN_MLP_JOB = {
    "model": {"type": "mlp", "hidden": [128, 128]},
    "training": {"optimizer": "adam", "epochs": 5, "batch_size": 256},
}


class Workload(NamedTuple):
    """A kind of job, and the sizes of table at which it is timed."""

    name: str
    make_table: Callable[[int], pd.DataFrame]
    sizes: list[int]
    settings: dict[str, Any]


def _binary_table(rows: int) -> pd.DataFrame:
    table = numeric_table(rows, 50)
    return table.assign(y=table.y > 0)


WORKLOADS = [
    Workload("default mlp", mixed_table, [300, 3000, 30_000, 300_000], DEFAULT_MLP_JOB),
    Workload("plain mlp", partial(numeric_table, features=32), [5000, 50_000], PLAIN_MLP_JOB),
    Workload("least squares", partial(numeric_table, features=50), [20_000, 1_000_000], LINEAR_JOB),
    Workload("with levels", mixed_table, [100_000, 1_000_000], LINEAR_JOB),
    Workload("logistic", _binary_table, [100_000, 1_000_000], LINEAR_JOB),
    Workload("100 classes", partial(multiclass_table, classes=100), [10_000, 100_000], LINEAR_JOB),
]


def devices(context: BenchmarkContext) -> None:
    """Seconds from submission to a finished job, and the card's error over the CPU's."""
    with context.start("serve", CUDA_VISIBLE_DEVICES=0) as server:
        api = server.api
        assert "cuda" in api.read("/workers")["items"][0]["devices"], "there is no CUDA card"
        print_row("job", "rows", "cpu", "cuda", "ratio", "auto", "error")
        for name, make_table, sizes, settings in WORKLOADS:
            for rows in sizes:
                dataset = api.upload(as_arrow_file(make_table(context.scaled(rows))))
                _compare_devices(api, name, dataset, "y", settings, _validation_error)
        if "GRADFIT_TEST_DATA" in os.environ:
            _compare_on_public_tables(api)


def _compare_on_public_tables(api: Api) -> None:
    ratios = []
    for table in public_tables():
        dataset = api.upload(table.train)
        settings = table.job_settings("mlp")
        error_of = partial(table.model_error, api)
        ratios.append(_compare_devices(api, table.name, dataset, table.target, settings, error_of))
    print_error_ratios(ratios)


def _compare_devices(
    api: Api,
    name: str,
    dataset: dict[str, Any],
    target: str,
    settings: dict[str, Any],
    error_of: Callable[[dict[str, Any]], float],
) -> float:
    """Print one job's row of the table, and return the card's error as a share of the CPU's."""

    def measure(device: str) -> tuple[float, float]:
        training = settings.get("training", {}) | {"device": device}
        on_device = settings | {"training": training}
        train = partial(api.train, dataset, target, **on_device)
        seconds, job = timed_median(train, MAX_REPEATS, ENOUGH_SECONDS)
        return seconds, error_of(job)

    cpu_seconds, cpu_error = measure("cpu")
    cuda_seconds, cuda_error = measure("cuda")
    # This job is submitted only to see which device the server chooses for it.
    automatic = api.submit(dataset, target, **settings)
    api.post(f"/jobs/{automatic['id']}/cancel")
    speedup = cpu_seconds / cuda_seconds
    error_ratio = cuda_error / cpu_error
    rows = f"{dataset['rows']:,}"
    print_row(name, rows, cpu_seconds, cuda_seconds, speedup, automatic["device"], error_ratio)
    return error_ratio


def _validation_error(job: dict[str, Any]) -> float:
    scores = job["metrics"]["validation"]
    return scores.get("rmse") or scores["log_loss"]
