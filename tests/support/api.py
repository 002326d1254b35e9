"""A client of the HTTP API, with the calls and checks that most tests make."""

from pathlib import Path

import httpx
import pandas as pd


def body(response, status=200):
    """The JSON of a response, which must have this status."""
    assert response.status_code == status, response.text
    return response.json()


def problem(response, status, code=None):
    """The JSON of a response, which must be a problem with this status and code."""
    found = body(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert found["status"] == status
    assert code in (None, found["code"]), found
    return found


def warning_codes(result):
    return [warning["code"] for warning in result["warnings"]]


def warning(result, code):
    """The messages of the warnings with this code, of which there must be at least one."""
    messages = [found["message"] for found in result["warnings"] if found["code"] == code]
    assert messages, result["warnings"]
    return "\n".join(messages)


def as_file(table):
    """The content to send for a dict of columns, a data frame, a path, or text or bytes."""
    if isinstance(table, dict):
        table = pd.DataFrame(table)
    if isinstance(table, pd.DataFrame):
        return table.to_csv(index=False)
    if isinstance(table, Path):
        return table.read_bytes()
    return table


def with_family(family="linear", **settings):
    """Settings that name a family. Most tests want the quick linear one; None leaves the choice."""
    if family is None or "warm_start" in settings:
        return settings
    return settings | {"model": {"type": family, **settings.get("model", {})}}


class ApiCalls:
    """A mixin for an HTTP client, with gradfit's common calls.

    The `request_` methods and `search` return the response. The others check it, and return JSON.
    """

    def read(self, path, **query):
        return body(self.get(path, params=query))

    def upload(self, table, **query):
        return body(self.post("/datasets", content=as_file(table), params=query), 201)

    def request_job(self, dataset, target, **settings):
        job = {"dataset_id": dataset["id"], "target": target, **with_family(**settings)}
        return self.post("/jobs", json=job)

    def submit(self, dataset, target, **settings):
        return body(self.request_job(dataset, target, **settings), 202)

    def wait(self, job, status="succeeded"):
        ended = self.read(f"/jobs/{job['id']}", wait=600)
        assert ended["status"] == status, (ended["status"], ended["error"])
        return ended

    def train(self, dataset, target, **settings):
        return self.wait(self.submit(dataset, target, **settings))

    def job(self, job):
        return self.read(f"/jobs/{job['id']}")

    def model(self, job):
        return self.read(f"/models/{job['model_id']}")

    def coefficients(self, job):
        return {entry["feature"]: entry["value"] for entry in self.model(job)["coefficients"]}

    def history(self, job, **query):
        items = []
        cursor = "0"
        while cursor:
            page = self.read(f"/jobs/{job['id']}/history", cursor=cursor, **query)
            items += page["items"]
            cursor = page["next_cursor"]
        return items

    def request_prediction(self, job, rows):
        return self.post("/predict", json={"model": job["model_id"], "rows": rows})

    def predict(self, job, rows):
        return body(self.request_prediction(job, rows))

    def predict_file(self, job, table, **query):
        query = {"model": job["model_id"], **query}
        return body(self.post("/predict", content=as_file(table), params=query))

    def search(self, dataset, target, job=None, **settings):
        job = {"dataset_id": dataset["id"], "target": target, **with_family(**job or {})}
        return self.post("/searches", json={"job": job, **settings})

    def wait_for_search(self, submitted, status="succeeded"):
        ended = self.read(f"/searches/{body(submitted, 202)['id']}", wait=600)
        assert ended["status"] == status, (ended["status"], ended["error"])
        return ended


class Api(ApiCalls, httpx.Client):
    """A client of a running server."""

    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, timeout=900, trust_env=False)
