"""The throughput of predictions, from one server process on each side."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import servers
from benchmarks.peers.servers import RunningServer
from benchmarks.support.comparison import Contender, Verdict, compare
from benchmarks.support.context import DEFAULT_MLP, LINEAR, BenchmarkContext
from benchmarks.support.load import after, latencies
from benchmarks.support.synthetic_data import correlated_columns, write_csv
from benchmarks.support.timing import timed
from tests.support.api import body

FEATURES = 20
CONNECTIONS = 16
BATCH_ROWS = 1000
SECONDS_PER_RUN = 1.0
MIN_SECONDS_PER_RUN = 0.2
# One-row predictions aim for these shares of the throughput of a route that returns a constant.
LINEAR_TARGET = 0.7
MLP_TARGET = 0.5
V2_PATH = "/v2/models/linear/infer"


class LoadCase(NamedTuple):
    """A request that is sent to one server over and over."""

    name: str
    server: RunningServer
    path: str
    message: object
    read_predictions: Callable[[Any], list[float]] | None = None
    """Finds the predictions in a response. It is None where there are none to cross-check."""
    target: float | None = None


class RequestBodies(NamedTuple):
    """The same rows, in each layout that a request can have."""

    rows: dict[str, Any]
    columns: dict[str, Any]
    named_tensors: dict[str, Any]
    one_tensor: dict[str, Any]


class Servers(NamedTuple):
    """The servers under load. The FastAPI app always runs, for its constant route."""

    gradfit: RunningServer
    fastapi: RunningServer
    mlserver: RunningServer | None


def predict(context: BenchmarkContext) -> list[Verdict]:
    """Least squares and the default mlp on 20 features, asked in JSON over 16 connections."""
    path = context.folder / "table.csv"
    write_csv(path, 2000, FEATURES)
    with ExitStack() as stack:
        server = stack.enter_context(context.start("serve"))
        dataset = server.api.upload(path)
        server.api.train(dataset, "y", name="linear", model=LINEAR)
        server.api.train(dataset, "y", name="mlp", model=DEFAULT_MLP)
        fastapi = stack.enter_context(servers.fastapi_app(context.folder))
        mlserver = None
        if context.with_peers:
            fastapi.api.post("/train", content=path.read_bytes()).raise_for_status()
            mlserver = stack.enter_context(servers.mlserver(context.folder, path))
        running = Servers(RunningServer(server.api, server.process.pid), fastapi, mlserver)
        return [*_one_row(context, running), *_batches(context, running)]


def _one_row(context: BenchmarkContext, running: Servers) -> list[Verdict]:
    gradfit, fastapi, mlserver = running
    rows, _, named_tensors, one_tensor = _request_bodies(1)
    constant = partial(LoadCase, "a constant FastAPI route", fastapi, "/constant", rows)
    linear_cases = [
        LoadCase("gradfit, `rows`", gradfit, "/predict", rows, _native),
        LoadCase("gradfit, v2, named tensors", gradfit, V2_PATH, named_tensors, _v2),
        constant(target=LINEAR_TARGET),
    ]
    if context.with_peers:
        linear_cases += [
            LoadCase("MLServer, one unnamed tensor", mlserver, V2_PATH, one_tensor, _v2),
            LoadCase("FastAPI + pandas + scikit-learn", fastapi, "/predict", rows, _native),
        ]
    mlp_cases = [
        LoadCase("gradfit, `rows`", gradfit, "/predict", rows | {"model": "mlp"}),
        constant(target=MLP_TARGET),
    ]
    verdicts = _compare(context, "One-row predictions, linear", 1, linear_cases)
    return verdicts + _compare(context, "One-row predictions, the default mlp", 1, mlp_cases)


def _batches(context: BenchmarkContext, running: Servers) -> list[Verdict]:
    gradfit, fastapi, mlserver = running
    rows, columns, named_tensors, one_tensor = _request_bodies(BATCH_ROWS)
    cases = [
        LoadCase("gradfit, `columns`", gradfit, "/predict", columns, _native),
        LoadCase("gradfit, `rows`", gradfit, "/predict", rows, _native),
        LoadCase("gradfit, v2, named tensors", gradfit, V2_PATH, named_tensors, _v2),
        LoadCase("gradfit, the default mlp", gradfit, "/predict", columns | {"model": "mlp"}),
    ]
    if context.with_peers:
        cases += [
            LoadCase("MLServer, one unnamed tensor", mlserver, V2_PATH, one_tensor, _v2),
            LoadCase("MLServer, named tensors", mlserver, V2_PATH, named_tensors, _v2),
            LoadCase("FastAPI + pandas + scikit-learn, `rows`", fastapi, "/predict", rows, _native),
        ]
    return _compare(context, f"{BATCH_ROWS:,}-row batches", BATCH_ROWS, cases)


def _compare(
    context: BenchmarkContext, work: str, rows_per_request: int, cases: list[LoadCase]
) -> list[Verdict]:
    """Compare the first case with the others."""
    seconds = max(MIN_SECONDS_PER_RUN, SECONDS_PER_RUN * context.scale)
    contenders = []
    for case in cases:
        run = partial(_apply_load, case, rows_per_request, seconds)
        contenders.append(Contender(case.name, run, case.server.pid, case.target))
    first, *others = contenders
    return compare(work, first, others, repeats=7, tolerance=1e-9, per_second="rows")


def _apply_load(case: LoadCase, rows_per_request: int, seconds: float) -> tuple[float, object]:
    """The seconds for each row under full load, and the predictions of one response."""
    api = case.server.api
    response = body(api.post(case.path, json=case.message))
    predictions = case.read_predictions(response) if case.read_predictions else None
    elapsed, requests = timed(
        lambda: latencies(api, case.path, case.message, after(seconds), CONNECTIONS)
    )
    return elapsed / (rows_per_request * len(requests)), predictions


def _request_bodies(row_count: int) -> RequestBodies:
    arrays = correlated_columns(row_count, FEATURES)
    columns = {name: values.round(6).tolist() for name, values in arrays.items()}
    matrix = np.transpose(list(columns.values()))
    rows = [dict(zip(columns, values, strict=True)) for values in matrix.tolist()]

    def tensor(name: str, data: list[float], width: int) -> dict[str, Any]:
        return {"name": name, "datatype": "FP64", "shape": [row_count, width], "data": data}

    tensors = [tensor(name, values, 1) for name, values in columns.items()]
    return RequestBodies(
        rows={"model": "linear", "rows": rows},
        columns={"model": "linear", "columns": columns},
        named_tensors={"parameters": {"content_type": "pd"}, "inputs": tensors},
        one_tensor={"inputs": [tensor("x", matrix.ravel().tolist(), FEATURES)]},
    )


def _native(response: Any) -> list[float]:
    return response["predictions"]


def _v2(response: Any) -> list[float]:
    return response["outputs"][0]["data"]
