"""A job's progress as server-sent events."""

import json
import os
import signal
from contextlib import closing

import pytest

from tests.support.api import problem
from tests.support.processes import eventually
from tests.support.tables import ENDLESS, homes


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(homes())


@pytest.fixture(scope="module")
def long_job(api, dataset):
    """A job whose history is too long for two events."""
    training = {"optimizer": "sgd", "epochs": 4_500, "learning_rate": 0.001}
    return api.train(dataset, "rent", training=training)


def events(api, job, after=None, **query):
    """The events of a job's stream as they arrive, each as a dict of its fields."""
    headers = {"Last-Event-ID": after} if after else {}
    with api.stream("GET", f"/jobs/{job['id']}/events", headers=headers, params=query) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        fields = {}
        for line in response.iter_lines():
            if line:
                name, _, value = line.partition(": ")
                fields[name] = value
            elif "data" in fields:
                yield {**fields, "data": json.loads(fields.pop("data"))}


def losses(received):
    return [item for event in received for item in event["data"].get("history", ())]


def stored_losses(api, job):
    names = ("epoch", "train_loss", "validation_loss")
    return [{name: item[name] for name in names} for item in api.history(job)]


def until(stream, condition):
    """The events up to and including the first whose data meets the condition."""
    received = []
    for event in stream:
        received.append(event)
        if condition(event["data"]):
            return received
    pytest.fail(f"the stream ended first: {received[-1:]}")


def test_every_epoch_comes_once_and_then_the_job(api, long_job):
    *progress, end = events(api, long_job)
    assert [event["id"] for event in progress] == ["2000", "4000", "4500"]
    assert losses(progress) == stored_losses(api, long_job)
    assert (end["event"], end["data"]) == ("end", long_job)

    assert losses(events(api, long_job, after="4321")) == losses(progress)[4321:]
    again = api.get(f"/jobs/{long_job['id']}/events", headers={"Last-Event-ID": end["id"]})
    assert (again.status_code, again.content) == (204, b"")


def test_a_long_history_can_be_thinned_and_keeps_both_ends(api, long_job):
    stored = stored_losses(api, long_job)
    assert losses(events(api, long_job, points=10)) == [*stored[::450], stored[-1]]
    assert losses(events(api, long_job, after="4051", points=10)) == stored[-1:]


def test_a_client_that_keeps_reconnecting_misses_nothing_of_a_running_job(api, dataset):
    job = api.submit(dataset, "rent", **ENDLESS)
    received = [{"id": None, "data": {}}]
    for _ in range(3):
        with closing(events(api, job, after=received[-1]["id"])) as stream:
            received += until(stream, lambda data: data["history"])
    stream = events(api, job, after=received[-1]["id"])
    received.append(next(stream))
    assert received[-1]["data"]["status"] == "running"
    api.post(f"/jobs/{job['id']}/cancel")
    received += stream
    assert received[-1]["data"]["status"] == "cancelled"
    assert losses(received) == stored_losses(api, job)


@pytest.mark.one_database
def test_the_history_restarts_when_auto_serves_a_model_other_than_the_one_followed(api, dataset):
    job = api.train(dataset, "rent", model={"type": "auto"}, training={"time_budget": 0.1})
    assert job["config"]["model"]["type"] == "linear"
    for after, restart in (("1", True), ("900", True), (None, False)):
        progress, _ = events(api, job, after)
        assert progress["data"]["restart"] is restart
        assert progress["data"]["history"] == stored_losses(api, job)


def test_a_fault_is_a_problem_rather_than_a_stream(api, long_job):
    problem(api.get("/jobs/job_none/events"), 404, "job_not_found")
    garbled = api.get(f"/jobs/{long_job['id']}/events", headers={"Last-Event-ID": "-1"})
    problem(garbled, 422, "invalid_request")


@pytest.mark.one_database
def test_a_job_that_rewinds_repeats_nothing(server, api, dataset):
    job = api.submit(dataset, "rent", **ENDLESS)
    stream = events(api, job)
    received = until(stream, lambda data: data["epoch"] > 20)
    (pid,) = (line["pid"] for line in server.log() if "pid" in line and job["id"] in line.values())
    os.kill(pid, signal.SIGKILL)
    reached = max(received[-1]["data"]["epoch"], api.job(job)["progress"]["epoch"])
    eventually(lambda: api.job(job)["attempts"] == 2)
    eventually(lambda: api.job(job)["progress"]["epoch"] > reached)
    api.post(f"/jobs/{job['id']}/cancel")
    assert losses([*received, *stream]) == stored_losses(api, job)
