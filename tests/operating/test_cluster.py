"""An API and two workers that share Postgres and S3, and no folder."""

import shutil
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.operating.faults import (
    LONG,
    QUICK_RECOVERY,
    assert_same_as_undisturbed,
    undisturbed_history,
    wait_for_progress,
)
from tests.support.api import problem
from tests.support.postgres import PASSWORD, Postgres, find_postgres
from tests.support.processes import Gradfit, eventually, serve
from tests.support.requirements import require
from tests.support.s3 import SECRET, seaweed
from tests.support.tables import ENDLESS, homes


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require(find_postgres(), "Postgres is not installed")
    require(shutil.which("weed"), "SeaweedFS is not installed")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        s3, bucket = stack.enter_context(seaweed(tmp_path_factory.mktemp("s3")))
        shared = {"database_url": postgres.new_database(), **s3, **QUICK_RECOVERY}
        # All start at once on the empty database, and so race to migrate it.
        processes = [serve(tmp_path_factory.mktemp("api"), "--no-worker", **shared)]
        for _ in range(2):
            processes.append(
                Gradfit(tmp_path_factory.mktemp("w"), "worker", worker_slots=1, **shared)
            )
        for process in processes:
            stack.callback(process.kill)
        server, *workers = map(stack.enter_context, processes)
        yield SimpleNamespace(
            server=server,
            api=server.api,
            workers=workers,
            postgres=postgres,
            bucket=bucket,
            dataset=server.api.upload(homes()),
        )
        for process in processes:
            assert PASSWORD not in process.output
            assert SECRET not in process.output


@pytest.fixture(scope="module")
def undisturbed(cluster):
    return undisturbed_history(cluster.api)


def worker_of(cluster, job):
    return next(worker for worker in cluster.workers if job["worker_id"] in worker.output)


def test_both_workers_take_jobs_and_files_go_through_s3(cluster):
    api = cluster.api
    workers = api.read("/workers")["items"]
    assert [(worker["devices"], worker["slots"]) for worker in workers] == [(["cpu"], ["cpu"])] * 2
    dataset = api.upload(homes())
    blocker = api.submit(dataset, "rent", **ENDLESS)
    wait_for_progress(api, blocker)
    job = api.train(dataset, "rent")
    assert job["worker_id"] != api.job(blocker)["worker_id"]
    api.post(f"/jobs/{blocker['id']}/cancel")
    assert len(api.predict_file(job, homes())["predictions"]) == 200
    assert len(api.read(f"/datasets/{dataset['id']}/rows")["rows"]) == 100
    assert api.read("/health/ready") == {"status": "ok"}

    def stored():
        keys = cluster.bucket.find("gradfit/store")
        return [key for key in keys if dataset["id"] in key or job["model_id"] in key]

    assert len(stored()) == 4
    api.delete(f"/models/{job['model_id']}")
    api.delete(f"/datasets/{dataset['id']}")
    assert stored() == []


def test_a_frozen_worker_is_replaced_and_cannot_publish_when_it_wakes(cluster, undisturbed):
    job = cluster.api.submit(cluster.dataset, "rent", **LONG)
    first = wait_for_progress(cluster.api, job)
    frozen = worker_of(cluster, first)
    frozen.signal_all(signal.SIGSTOP)
    try:
        eventually(lambda: cluster.api.job(job)["attempts"] == 2)
    finally:
        frozen.signal_all(signal.SIGCONT)
    assert (
        assert_same_as_undisturbed(cluster.api, job, undisturbed)["worker_id"] != first["worker_id"]
    )
    eventually(lambda: len(cluster.api.read("/workers")["items"]) == 2)
    eventually(lambda: not cluster.bucket.find("gradfit/store/checkpoints"))


def test_jobs_ride_out_a_crash_of_postgres(cluster, undisturbed):
    api = cluster.api
    served = api.train(cluster.dataset, "rent")
    job = api.submit(cluster.dataset, "rent", **LONG)
    before = api.predict(served, homes(2).to_dict("records"))
    worker = worker_of(cluster, wait_for_progress(api, job))
    cluster.postgres.crash()
    try:
        refusal = problem(api.get("/health/ready"), 503, "database_unavailable")
        assert PASSWORD not in str(refusal)
        assert api.read("/health/live") == {"status": "ok"}
        assert "gradfit_database_up 0" in api.get("/metrics").text
        eventually(lambda: "the history waits for the database" in worker.output)
        time.sleep(0.5)  # until the model's reference has to be looked up again
        assert api.predict(served, homes(2).to_dict("records")) == before
        problem(api.get(f"/models/{served['model_id']}/export"), 503)
    finally:
        cluster.postgres.start()
    assert_same_as_undisturbed(api, job, undisturbed)
    api.train(cluster.dataset, "rent")


def test_a_worker_that_never_returns_is_replaced(cluster, undisturbed):
    eventually(lambda: len(cluster.api.read("/workers")["items"]) == 2)
    job = cluster.api.submit(cluster.dataset, "rent", **LONG)
    worker_of(cluster, wait_for_progress(cluster.api, job)).kill()
    assert assert_same_as_undisturbed(cluster.api, job, undisturbed)["attempts"] == 2
    assert len(cluster.api.read("/workers")["items"]) == 1
