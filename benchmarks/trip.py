"""From a CSV file to a first prediction: upload, fit least squares, and predict one row.

gradfit has its default settings, so it also profiles the table, stores everything durably, and
validates the model. The others do none of that.
"""

import json
import os
import sys
from pathlib import Path

from benchmarks.apart import apart
from benchmarks.comparing import Contender, Verdict, compare, timed
from benchmarks.data import in_chunks, scaled, write_table
from benchmarks.peers import h2o, servers
from tests.support.processes import serve


def large_trip(folder: Path, scale: float) -> list[Verdict]:
    """From a large CSV, over HTTP, to a first prediction."""
    return _trip(folder, scaled(1_000_000, scale), 50, 4, 1, warm_ups=1, repeats=3)


def small_trip(folder: Path, scale: float) -> list[Verdict]:
    """From a small CSV, over HTTP, to a first prediction, once H2O's JVM is warm."""
    return _trip(folder, 1500, 10, 2, None, warm_ups=max(2, round(40 * scale)), repeats=15)


def _trip(
    folder: Path,
    rows: int,
    features: int,
    h2o_target: float,
    pandas_target: float | None,
    **turns: int,
) -> list[Verdict]:
    row = write_table(path := folder / "table.csv", rows, features)
    os.sync()  # or writing the file out would be counted against an upload
    by_hand = "benchmarks.peers.by_hand:trip"
    with (
        serve(folder) as server,
        servers.h2o(folder) as peer,
        apart(sys.executable, by_hand, path, json.dumps(row)) as pandas,
    ):
        api = server.api

        def through_gradfit() -> tuple[float, list[float]]:
            uploading, dataset = timed(lambda: api.upload(in_chunks(path)))
            rest, answer = timed(lambda: api.predict(api.train(dataset, "y"), [row]))
            api.delete(f"/datasets/{dataset['id']}").raise_for_status()
            return uploading + rest, answer["predictions"]

        def through_h2o() -> tuple[float, list[float]]:
            result = timed(lambda: h2o.trip(peer.api, in_chunks(path), row))
            h2o.forget(peer.api)
            return result

        others = [
            Contender("H2O-3", through_h2o, peer.pid, h2o_target),
            Contender("pandas + scikit-learn, in process", pandas.run, pandas.pid, pandas_target),
        ]
        work = f"CSV to prediction, {rows:,} × {features}, {path.stat().st_size / 1e6:.3g} MB"
        ours = Contender("gradfit", through_gradfit, server.process.pid)
        return compare(work, ours, others, tolerance=1e-4, **turns)
