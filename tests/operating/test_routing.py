"""Jobs for GPUs, with a worker that only claims to have one."""

import pytest
import torch

from service.db.engine import Database
from service.jobs.workers import forget, heartbeat
from service.settings import Settings
from tests.support.api import problem
from tests.support.tables import homes


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real worker has a GPU")
def test_a_gpu_job_waits_for_a_gpu_unless_it_left_the_choice_open(server, api):
    database = Database(Settings(data_dir=server.data_dir, database_url=server.database_url))
    dataset = api.upload(homes(5000))
    network = {"model": {"type": "mlp", "hidden": [4]}}
    with database.begin() as session:
        heartbeat(session, "wrk_claims_a_gpu", ["cpu", "cuda:0", "cuda:1"], timeout=60)
    try:
        assert ["cpu", "cuda"] in [worker["devices"] for worker in api.read("/workers")["items"]]
        insistent = api.submit(dataset, "rent", training={"device": "cuda"})
        flexible = api.submit(dataset, "rent", training={"epochs": 1}, **network)
        assert api.train(dataset, "rent")["device"] == "cpu"
        for job in (insistent, flexible):
            assert (api.job(job)["status"], job["device"]) == ("queued", "cuda")
    finally:
        with database.begin() as session:
            forget(session, ["wrk_claims_a_gpu"])
        database.engine.dispose()

    assert (api.wait(flexible)["device"], api.job(insistent)["status"]) == ("cpu", "queued")
    problem(
        api.request_job(dataset, "rent", training={"device": "cuda"}), 422, "device_unavailable"
    )
    api.post(f"/jobs/{insistent['id']}/cancel")
