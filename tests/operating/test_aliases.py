"""Aliases that move while predictions are being served."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import Api, body, problem
from tests.support.processes import eventually, serve

REQUEST = {"model": "moving@production", "rows": [{"x": 10}]}


def test_an_alias_moves_under_load_in_two_api_processes(server, api, tmp_path):
    slopes = {}
    for slope in (1, 2, 3):
        job = api.train(
            api.upload({"x": [1, 2, 4], "y": [slope, 2 * slope, 4 * slope]}), "y", name="moving"
        )
        slopes[job["model_id"]] = slope

    def move(version):
        return body(api.put("/models/moving/aliases/production", json={"version": version}))

    def served_version(client):
        answer = body(client.post("/predict", json=REQUEST))
        assert round(answer["predictions"][0], 9) == 10 * slopes[answer["model_id"]]
        return slopes[answer["model_id"]]

    def load(url):
        with Api(url) as client:
            seen = set()
            deadline = time.monotonic() + 120
            while not done.is_set() and time.monotonic() < deadline:
                seen.add(served_version(client))
            return seen

    assert move(1)["aliases"] == ["production"]
    done = threading.Event()
    shared = {"data_dir": server.data_dir, "database_url": server.database_url}
    with serve(tmp_path, "--no-worker", **shared) as other, ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, url) for url in (server.url, other.url) * 2]
        try:
            for version in (2, 1) * 50:
                move(version)
                assert served_version(api) == version
                eventually(lambda version=version: served_version(other.api) == version)
        finally:
            done.set()
        assert [running.result() for running in loads] == [{1, 2}] * 4

    problem(api.delete("/models/moving:1"), 409, "alias_conflict")
    problem(api.put("/models/moving/aliases/production", json={"version": 9}), 404)
    assert api.delete("/models/moving/aliases/production").status_code == 204
    problem(api.post("/predict", json=REQUEST), 404, "model_not_found")
    assert api.delete("/models/moving:1").status_code == 204
