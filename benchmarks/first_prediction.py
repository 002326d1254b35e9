"""The time from a CSV file to a first prediction: upload, fit least squares, and predict one row.

gradfit also profiles the table, validates the model and stores everything durably. The peers do
none of that.
"""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.peers import h2o, servers
from benchmarks.support.comparison import Contender, Verdict, compare
from benchmarks.support.context import LINEAR, BenchmarkContext
from benchmarks.support.subprocesses import timed_process
from benchmarks.support.synthetic_data import read_chunks, write_csv
from benchmarks.support.timing import timed


def large_file(context: BenchmarkContext) -> list[Verdict]:
    """From a large CSV, over HTTP, to a first prediction."""
    return _compare(context, context.scaled(1_000_000), 50, h2o_target=3, warm_ups=1, repeats=3)


def small_file(context: BenchmarkContext) -> list[Verdict]:
    """From a small CSV, over HTTP, to a first prediction, once H2O's JVM is warm."""
    warm_ups = max(2, round(40 * context.scale))
    return _compare(context, 1500, 10, h2o_target=2, warm_ups=warm_ups, repeats=15)


def _compare(
    context: BenchmarkContext,
    rows: int,
    features: int,
    h2o_target: float,
    warm_ups: int,
    repeats: int,
) -> list[Verdict]:
    path = context.folder / "table.csv"
    row = write_csv(path, rows, features)
    os.sync()  # otherwise the first upload would wait for this file to reach the disk
    with context.start("serve") as server, ExitStack() as stack:
        api = server.api

        def upload_train_predict() -> tuple[dict, list[float]]:
            dataset = api.upload(read_chunks(path))
            job = api.train(dataset, "y", model=LINEAR)
            return dataset, api.predict(job, [row])["predictions"]

        def run() -> tuple[float, list[float]]:
            seconds, (dataset, predictions) = timed(upload_train_predict)
            api.delete(f"/datasets/{dataset['id']}").raise_for_status()
            return seconds, predictions

        others = []
        if context.with_peers:
            others = [_start_h2o(stack, path, row, h2o_target), _start_pandas(stack, path, row)]
        work = f"CSV to prediction, {rows:,} × {features}, {path.stat().st_size / 1e6:.3g} MB"
        gradfit = Contender("gradfit", run, server.process.pid)
        return compare(work, gradfit, others, tolerance=1e-4, warm_ups=warm_ups, repeats=repeats)


def _start_h2o(stack: ExitStack, path: Path, row: dict[str, float], target: float) -> Contender:
    server = stack.enter_context(servers.h2o(path.parent))

    def run() -> tuple[float, list[float]]:
        result = timed(lambda: h2o.first_prediction(server.api, read_chunks(path), row))
        h2o.delete_all(server.api)
        return result

    return Contender("H2O-3", run, server.pid, target)


def _start_pandas(stack: ExitStack, path: Path, row: dict[str, float]) -> Contender:
    function = "benchmarks.peers.pandas_sklearn:first_prediction"
    process = stack.enter_context(timed_process(sys.executable, function, path, json.dumps(row)))
    return Contender("pandas + scikit-learn, in process", process.run, process.pid)
