"""The limits on uploads and predictions, and a disk that fills up."""

import gzip
import io
import itertools
import os
import subprocess

import pandas as pd
import pytest

from tests.support.api import problem
from tests.support.processes import serve
from tests.support.tables import homes

LIMITS = {
    "max_upload_bytes": 300_000,
    "max_decoded_bytes": 1_000_000,
    "max_columns": 50,
    "max_cell_bytes": 2000,
    "max_predict_bytes": 50_000,
    "max_predict_rows": 100,
    "model_cache_bytes": 1,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("small"), worker_slots=1, **LIMITS) as server:
        yield server


def compressed(write, rows):
    """A request with a file that is within the upload limit, but far larger once unpacked."""
    file = io.BytesIO()
    write(pd.DataFrame({"a": ["the same long words " * 9] * rows, "b": 1}), file)
    assert file.tell() < LIMITS["max_upload_bytes"]
    return {"content": file.getvalue()}


@pytest.mark.parametrize(
    ("make_request", "code"),
    [
        (lambda: {"content": b"1\n" * 150_001}, "body_too_large"),
        (lambda: {"files": {"file": b"1\n" * 150_001}}, "body_too_large"),
        (lambda: {"content": gzip.compress(b"a,b\n" + b"1,2\n" * 10**7)}, "decoded_too_large"),
        (lambda: compressed(pd.DataFrame.to_parquet, 10**6), "decoded_too_large"),
        (lambda: compressed(pd.DataFrame.to_excel, 12_000), "decoded_too_large"),
        (lambda: {"content": ("x," * 60 + "y\n") + ("1," * 60 + "2\n")}, "too_many_columns"),
        (lambda: {"content": f"a,b\n1,{'x' * 3000}\n"}, "cell_too_large"),
    ],
)
def test_an_upload_past_a_limit_is_refused_and_leaves_nothing(small, make_request, code):
    problem(small.api.post("/datasets", **make_request()), 413, code)
    assert list(small.data_dir.glob("scratch/api_*/*/*")) == []
    assert list(small.data_dir.glob("files/datasets/*")) == []


def test_a_chunked_body_is_cut_off_near_the_limit(small):
    chunks = itertools.repeat(b"1,2\n" * 16_384, 4000)
    problem(small.api.post("/datasets", content=chunks), 413, "body_too_large")
    assert len(list(chunks)) > 3000


def test_prediction_limits_and_a_cache_that_holds_one_model(small):
    api = small.api
    dataset = api.upload(homes())
    rent = api.train(dataset, "rent")
    area = api.train(dataset, "area")
    rows = homes(2000).to_dict("records")
    problem(api.request_prediction(rent, rows), 413, "body_too_large")
    problem(api.request_prediction(rent, rows[:101]), 413, "too_many_rows")
    results = [api.predict(job, rows[:100]) for job in (rent, area, rent, area)]
    assert results[0] == results[2] != results[1] == results[3]
    # Only a model that was dropped from the cache needs its files again.
    for job in (rent, area):
        (small.data_dir / "files/models" / job["model_id"] / "model.json").unlink()
    assert api.predict(area, rows[:100]) == results[1]
    problem(api.request_prediction(rent, rows[:1]), 409, "files_missing")


@pytest.fixture
def tiny_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_gives_clear_errors_and_corrupts_nothing(tmp_path, tiny_disk):
    with serve(tmp_path, data_dir=tiny_disk / "data", worker_slots=1) as server:
        api = server.api
        filler = tiny_disk / "filler"
        dataset = api.upload(homes())
        job = api.train(dataset, "rent")
        problem(api.post("/datasets", content=b"a,b\n" + b"1,2\n" * 5 * 10**6), 507, "storage_full")
        problem(api.post("/datasets", content=b"a,b\n" + b"1,2\n" * 10**6), 507, "storage_full")
        large = {
            "model": {"type": "mlp", "hidden": [2048, 2048]},
            "training": {"epochs": 1, "learning_rate": 1e-5},
        }
        failed = api.wait(api.submit(dataset, "rent", **large), "failed")
        assert failed["error"]["code"] == "storage_full"

        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2**24))
        problem(api.post("/datasets", content="a,b\n1,2\n"), 507, "storage_full")
        problem(api.request_job(dataset, "rent"), 507, "storage_full")
        assert api.predict(job, [{"area": 70, "district": "north", "rooms": 2}])["predictions"]

        filler.unlink()
        assert api.train(dataset, "rent")["metrics"] == job["metrics"]
        assert [item["id"] for item in api.read("/datasets")["items"]] == [dataset["id"]]
        assert len(list(server.data_dir.glob("files/*/*_*"))) == 3
