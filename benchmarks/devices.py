"""The same jobs on this machine's CPU and on its first CUDA card, through HTTP."""

import io
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.comparing import timed
from benchmarks.data import scaled
from benchmarks.public import public_tables, show_ratios, show_row
from benchmarks.wide import shapes
from tests.support.api import Api
from tests.support.processes import serve

DEVICES = ("cpu", "cuda")
# A job is repeated until one of these is reached.
MOST_REPEATS, ENOUGH_SECONDS = 3, 2.0
NETWORK = {"model": {"type": "mlp"}}
PLAIN = {
    "model": {"type": "mlp", "hidden": [128, 128]},
    "training": {"optimizer": "adam", "epochs": 5, "batch_size": 256},
}
NUMBERS = partial(shapes.numbers, features=50)
CASES: list[tuple[str, Callable[[int], pd.DataFrame], list[int], dict[str, Any]]] = [
    ("default mlp", shapes.mixed, [300, 3000, 30_000, 300_000], NETWORK),
    ("plain mlp", partial(shapes.numbers, features=32), [5000, 50_000], PLAIN),
    ("least squares", NUMBERS, [20_000, 1_000_000], {}),
    ("with levels", shapes.mixed, [100_000, 1_000_000], {}),
    ("logistic", lambda rows: NUMBERS(rows).eval("y = y > 0"), [100_000, 1_000_000], {}),
    ("100 classes", partial(shapes.classes, count=100), [10_000, 100_000], {}),
]


def devices(folder: Path, scale: float) -> None:
    """Seconds from submission to a finished job, with each device's validation or test error."""
    with serve(folder, CUDA_VISIBLE_DEVICES=0) as server:
        api = server.api
        assert "cuda" in api.read("/workers")["items"][0]["devices"], "there is no CUDA card"
        show_row("job", "rows", *DEVICES, "ratio", "auto", "error")
        for name, make, sizes, settings in CASES:
            for rows in sizes:
                make(scaled(rows, scale)).to_feather(content := io.BytesIO())
                _compare(api, name, api.upload(content.getvalue()), "y", settings, _validation_loss)
        if "GRADFIT_TEST_DATA" in os.environ:
            ratios = []
            for table in public_tables():
                job, error = table.job("mlp"), partial(table.error_of, api)
                dataset = api.upload(table.train)
                ratios.append(_compare(api, table.name, dataset, table.target, job, error))
            show_ratios(ratios)


def _compare(
    api: Api,
    name: str,
    dataset: dict[str, Any],
    target: str,
    settings: dict[str, Any],
    error_of: Callable[[dict[str, Any]], float],
) -> float:
    """Return the card's error as a share of the CPU's."""

    def measure(device: str) -> tuple[float, float]:
        training, runs = settings.get("training", {}) | {"device": device}, []
        while len(runs) < MOST_REPEATS and sum(runs) < ENOUGH_SECONDS:
            seconds, job = timed(
                lambda: api.train(dataset, target, **settings | {"training": training})
            )
            runs.append(seconds)
        return statistics.median(runs), error_of(job)

    (cpu, cpu_error), (cuda, cuda_error) = map(measure, DEVICES)
    automatic = api.submit(dataset, target, **settings)
    api.post(f"/jobs/{automatic['id']}/cancel")
    ratio = cuda_error / cpu_error
    show_row(name, f"{dataset['rows']:,}", cpu, cuda, cpu / cuda, automatic["device"], ratio)
    return ratio


def _validation_loss(job: dict[str, Any]) -> float:
    scores = job["metrics"]["validation"]
    return scores.get("rmse") or scores["log_loss"]
