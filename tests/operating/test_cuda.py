"""A server with a CUDA card."""

import pytest
import torch

from tests.operating.faults import trainer_of, wait_for_progress
from tests.support.processes import eventually, serve
from tests.support.requirements import needs_cuda
from tests.support.tables import homes

pytestmark = needs_cuda

ON_CUDA = {"device": "cuda"}
NETWORK = {"model": {"type": "mlp"}, "training": ON_CUDA | {"epochs": 600, "batch_size": 64}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    with serve(folder, CUDA_VISIBLE_DEVICES=0, checkpoint_interval=0.1) as server:
        yield server


@pytest.fixture(scope="module")
def dataset(server):
    return server.api.upload(homes())


def test_a_model_from_the_card_is_served_as_one_from_the_cpu(server, dataset):
    api = server.api
    row = [{"area": 70, "district": "north", "rooms": 2}]
    small = api.train(dataset, "rent")
    asked = api.train(dataset, "rent", training=ON_CUDA)
    assert (small["device"], asked["device"]) == ("cpu", "cuda")
    assert api.coefficients(asked) == pytest.approx(api.coefficients(small), rel=1e-9)
    expected = api.predict(small, row)["predictions"]
    assert api.predict(asked, row)["predictions"] == pytest.approx(expected, rel=1e-9)


def test_a_killed_job_resumes_to_the_very_same_history(server, dataset):
    api = server.api
    undisturbed = api.history(api.train(dataset, "rent", **NETWORK))
    job = api.submit(dataset, "rent", **NETWORK)
    wait_for_progress(api, job)
    trainer_of(server, job).kill()
    assert api.wait(job)["attempts"] == 2
    assert any(line["event"] == "job resumes" for line in server.log())
    assert api.history(job) == undisturbed


def test_a_cancelled_job_leaves_the_card_fit_for_the_next(server, dataset):
    api = server.api
    job = api.submit(dataset, "rent", model={"type": "mlp"}, training=ON_CUDA | {"epochs": 10**6})
    wait_for_progress(api, job)
    api.post(f"/jobs/{job['id']}/cancel")
    assert api.train(dataset, "rent", model={"type": "mlp"}, training=ON_CUDA)["attempts"] == 1


def test_a_job_that_the_card_has_no_room_for_says_so_and_leaves_it_free(server, dataset):
    api = server.api
    training = ON_CUDA | {"optimizer": "adam", "epochs": 1}
    api.train(dataset, "rent", training=ON_CUDA)
    wide = {"model": {"type": "mlp", "hidden": [4096] * 6}, "training": training}
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2**29, dtype=torch.uint8, device="cuda")
    failed = api.wait(api.submit(dataset, "rent", **wide), "failed")
    assert failed["error"]["code"] == "out_of_memory"
    del ballast
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    api.train(dataset, "rent", **wide)
    eventually(lambda: torch.cuda.mem_get_info()[0] > free - 2**29, timeout=5)
