"""From a CSV file to a first prediction, in seconds."""

import math
import statistics
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LinearRegression

from benchmarks.common import baseline_server, in_chunks, spread, timed, write_table
from tests.support.api import Api
from tests.support.processes import serve

# Rows, features, and repeats after one to warm up.
SIZES = [(1500, 10, 20), (1_000_000, 50, 3)]


def through_gradfit(api: Api, path: Path, row: dict[str, float]) -> float:
    job = api.train(api.upload(in_chunks(path)), "y")
    return api.predict(job, [row])["predictions"][0]


def through_fastapi(api: Api, path: Path, row: dict[str, float]) -> float:
    api.post("/train", content=in_chunks(path)).raise_for_status()
    return api.post("/predict", json={"rows": [row]}).json()["predictions"][0]


def in_process(path: Path, row: dict[str, float]) -> float:
    table = pd.read_csv(path)
    model = LinearRegression().fit(table.drop(columns="y"), table["y"])
    return model.predict(pd.DataFrame([row]))[0]


def run(folder: Path) -> None:
    with serve(folder) as server, baseline_server() as baseline:
        ways = {
            "gradfit": partial(through_gradfit, server.api),
            "pandas + scikit-learn, in process": in_process,
            "the same behind FastAPI": partial(through_fastapi, baseline),
        }
        for rows, features, repeats in SIZES:
            row = write_table(path := folder / "table.csv", rows, features)
            times: dict[str, list[float]] = {name: [] for name in ways}
            for _ in range(1 + repeats):
                results = {name: timed(partial(way, path, row)) for name, way in ways.items()}
                for name, (seconds, answer) in results.items():
                    assert math.isclose(answer, results["gradfit"][1], abs_tol=1e-6), results
                    times[name].append(seconds)
                server.api.delete(f"/datasets/{server.api.read('/datasets')['items'][0]['id']}")
            print(f"  {rows:,} × {features}, {path.stat().st_size / 1e6:.3g} MB")
            ours = statistics.median(times["gradfit"][1:])
            for name, (_, *warm) in times.items():
                print(
                    f"    {name:36}{spread(warm):32}{statistics.median(warm) / ours:.2f}× gradfit's"
                )
