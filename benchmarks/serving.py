"""Predictions a second, from one server process each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.comparing import Contender, Verdict, compare, timed
from benchmarks.data import correlated, write_table
from benchmarks.load import after, latencies
from benchmarks.peers import servers
from benchmarks.peers.servers import Server
from tests.support.api import body
from tests.support.processes import serve

FEATURES, CONNECTIONS, SECONDS, BATCH = 20, 16, 1.0, 1000
INFER = "/v2/models/linear/infer"


def predict(folder: Path, scale: float) -> list[Verdict]:
    """Least squares on 20 features, asked in JSON over 16 connections."""
    write_table(path := folder / "table.csv", 2000, FEATURES)
    with (
        serve(folder) as gradfit,
        servers.mlserver(folder, path) as mlserver,
        servers.by_hand(folder) as by_hand,
    ):
        ours, dataset = Server(gradfit.api, gradfit.process.pid), gradfit.api.upload(path)
        ours.api.train(dataset, "y", name="linear")
        ours.api.train(dataset, "y", name="mlp", model={"type": "mlp"})
        by_hand.api.post("/train", content=path.read_bytes()).raise_for_status()
        run = partial(compare, repeats=7, tolerance=1e-9, per_second="rows")

        rows, columns, named, tensor = _layouts(1)
        way = partial(_way, 1, max(0.2, SECONDS * scale))
        others = [
            way("gradfit, v2, named tensors", ours, INFER, named, _outputs),
            way("gradfit, the default mlp", ours, "/predict", rows | {"model": "mlp"}, None),
            way("MLServer, one unnamed tensor", mlserver, INFER, tensor, _outputs, 4),
            way("FastAPI + pandas + scikit-learn", by_hand, "/predict", rows, _predictions),
            way("a constant FastAPI route", by_hand, "/constant", rows, None, 0.7),
        ]
        first = way("gradfit, `rows`", ours, "/predict", rows, _predictions)
        verdicts = run("One-row predictions", first, others)

        rows, columns, named, tensor = _layouts(BATCH)
        way = partial(_way, BATCH, max(0.2, SECONDS * scale))
        others = [
            way("gradfit, `rows`", ours, "/predict", rows, _predictions),
            way("gradfit, v2, named tensors", ours, INFER, named, _outputs),
            way("gradfit, the default mlp", ours, "/predict", columns | {"model": "mlp"}, None),
            way("MLServer, one unnamed tensor", mlserver, INFER, tensor, _outputs, 2),
            way("MLServer, named tensors", mlserver, INFER, named, _outputs, 2),
            way("FastAPI + pandas + scikit-learn, `rows`", by_hand, "/predict", rows, _predictions),
        ]
        first = way("gradfit, `columns`", ours, "/predict", columns, _predictions)
        return verdicts + run(f"{BATCH:,}-row batches", first, others)


def _layouts(count: int) -> list[dict[str, Any]]:
    """The same numbers as rows, as columns, as a tensor for each column, and as one tensor."""
    columns = {name: x.round(6).tolist() for name, x in correlated(count, FEATURES).items()}
    matrix = np.transpose(list(columns.values()))

    def tensor(name: str, data: list[float], width: int) -> dict[str, Any]:
        return {"name": name, "datatype": "FP64", "shape": [count, width], "data": data}

    named = [tensor(name, values, 1) for name, values in columns.items()]
    return [
        {"model": "linear", "rows": [dict(zip(columns, r, strict=True)) for r in matrix.tolist()]},
        {"model": "linear", "columns": columns},
        {"parameters": {"content_type": "pd"}, "inputs": named},
        {"inputs": [tensor("x", matrix.ravel().tolist(), FEATURES)]},
    ]


def _predictions(answer: Any) -> list[float]:
    return answer["predictions"]


def _outputs(answer: Any) -> list[float]:
    return answer["outputs"][0]["data"]


def _way(
    rows: int,
    seconds: float,
    name: str,
    server: Server,
    path: str,
    message: object,
    read: Callable[[Any], list[float]] | None,
    target: float | None = None,
) -> Contender:
    """`read` finds the predictions, and is None where they are not those of least squares."""

    def run() -> tuple[float, object]:
        answer = body(server.api.post(path, json=message))
        elapsed, answered = timed(
            lambda: latencies(server.api, path, message, after(seconds), CONNECTIONS)
        )
        return elapsed / (rows * len(answered)), read and read(answer)

    return Contender(name, run, server.pid, target)
