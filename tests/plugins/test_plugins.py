"""Another package adds a family, a feature kind and a loss, and changes no file of gradfit's."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsRegressor

from tests.plugins import toy
from tests.support.api import body, problem, warning
from tests.support.processes import serve

NEIGHBOURS = {"type": "neighbours"}


def notes(rows, seed):
    """The fee is 2 for each word of the note, plus 5 times the weight."""
    random = np.random.default_rng(seed)
    words, weight = random.integers(5, 25, rows), random.uniform(0, 1, rows)
    note = [" ".join(f"w{n}" for n in random.integers(1000, size=count)) for count in words]
    return pd.DataFrame(
        {"note": note, "weight": weight, "words": words, "fee": 2 * words + 5 * weight}
    )


def upload(api):
    return api.upload(notes(300, seed=0).drop(columns="words"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variable that shows Python the toy package, laid out as pip would install it."""
    site = tmp_path_factory.mktemp("site-packages")
    shutil.copytree(Path(toy.__file__).parent, site / "toy")
    metadata = site / "toy-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(toy.ENTRY_POINTS)
    return {"PYTHONPATH": os.pathsep.join([str(site), *os.environ.get("PYTHONPATH", "").split()])}


@pytest.fixture(scope="module")
def toy_api(installed, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), worker_slots=1, **installed) as server:
        yield server.api


def test_a_new_family_trains_on_a_new_feature_kind_and_is_stored_and_served(toy_api):
    job = toy_api.train(upload(toy_api), "fee", model=NEIGHBOURS | {"neighbours": 2})
    assert job["config"]["features"] == ["note", "weight"]
    assert job["metrics"]["validation"]["r2"] > 0.98

    training, new = notes(300, seed=0), notes(20, seed=1)

    def features(frame):
        return np.column_stack([frame.words, frame.weight / training.weight.std(ddof=0)])

    expected = KNeighborsRegressor(2).fit(features(training), training.fee).predict(features(new))
    exported = toy_api.get(f"/models/{job['model_id']}/export").content
    imported = {"model_id": body(toy_api.post("/models", content=exported), 201)["id"]}
    for answer in (
        toy_api.predict(job, new.to_dict("records")),
        toy_api.predict_file(job, new, interval=0.9),
        toy_api.predict_file(imported, new),
    ):
        assert_allclose(answer["predictions"], expected, rtol=1e-5)


def test_the_built_in_families_use_the_new_feature_kind_and_loss(toy_api):
    job = toy_api.train(
        upload(toy_api), "fee", model={"type": "linear", "loss": "log_cosh", "l2": 0}
    )
    assert toy_api.coefficients(job) == pytest.approx({"note.words": 2, "weight": 5}, abs=1e-4)
    job = toy_api.train(upload(toy_api), "fee", model={"type": "mlp"})
    assert job["metrics"]["validation"]["r2"] > 0.95
    assert toy_api.model(job)["importance"][0]["feature"] == "note"


def test_the_new_familys_settings_are_checked_documented_and_searchable(toy_api):
    dataset = upload(toy_api)
    problem(toy_api.request_job(dataset, "fee", model=NEIGHBOURS | {"neighbours": 0}), 422)
    assert toy_api.submit(dataset, "fee", model=NEIGHBOURS)["config"]["model"]["neighbours"] == 3
    linear = toy_api.submit(dataset, "fee", model={"type": "linear", "neighbours": 2})
    assert "neighbours" in warning(linear, "unused_setting")

    documented = toy_api.read("/openapi.json")["components"]["schemas"]["ModelSpec"]["properties"]
    assert "neighbours" in documented.keys() & documented["type"]["enum"]
    assert "Nearest neighbours" in toy_api.get(f"/ui/datasets/{dataset['id']}").text

    space = {"model.neighbours": {"choices": [2, 100]}}
    search = toy_api.wait_for_search(
        toy_api.search(dataset, "fee", {"model": NEIGHBOURS}, space=space)
    )
    assert search["leaderboard"][0]["parameters"] == {"model.neighbours": 2}


def test_what_the_new_parts_leave_out_is_refused_with_the_reason(toy_api):
    job = toy_api.train(upload(toy_api), "fee", model=NEIGHBOURS)
    request = toy_api.model(job)["example"] | {"explain": True}
    problem(toy_api.post("/predict", json=request), 422, "explanation_unavailable")
    export = toy_api.get(f"/models/{job['model_id']}/export", params={"format": "onnx"})
    assert "word_count" in problem(export, 422, "onnx_unavailable")["detail"]
    problem(toy_api.get(f"/models/{job['model_id']}/plots/importance.svg"), 422, "plot_unavailable")
    page = toy_api.post(f"/ui/models/{job['model_id']}", data={"c0": "two words", "c1": "0.5"})
    assert page.status_code == 200
    assert "What moved it" not in page.text


@pytest.mark.one_database
def test_a_server_without_the_package_opens_only_the_models_that_do_not_need_it(toy_api, api):
    def move(**settings):
        job = toy_api.train(upload(toy_api), "fee", **settings)
        return api.post("/models", content=toy_api.get(f"/models/{job['model_id']}/export").content)

    body(move(model={"type": "linear"}, features=["weight"]), 201)
    refusal = problem(move(model=NEIGHBOURS, features=["weight"]), 415, "unknown_plugin")
    assert "model family 'neighbours'" in refusal["detail"]
    assert "feature kind 'word_count'" in problem(move(model={"type": "linear"}), 415)["detail"]
    problem(api.request_job(upload(api), "fee", model=NEIGHBOURS), 422)
