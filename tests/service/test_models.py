"""The model registry: coefficients, names, versions and lineage."""

import json

import pandas as pd
import pytest

from tests.support.api import body, problem
from tests.support.tables import homes

ROW = {"area": 70, "district": "north", "rooms": 2}


def served_by(api, reference):
    return body(api.post("/predict", json={"model": reference, "rows": [ROW]}))["model_id"]


def test_coefficients_are_in_the_columns_own_units_and_order(api):
    job = api.train(api.upload(homes()), "rent")
    weights = api.coefficients(job)
    model = api.model(job)
    assert list(weights) == ["area", "district=centre", "district=north", "district=south", "rooms"]
    assert [(c["name"], c["type"]) for c in model["inputs"]] == [
        ("area", "number"),
        ("district", "category"),
        ("rooms", "number"),
    ]
    by_hand = (
        model["intercept"] + 70 * weights["area"] + weights["district=north"] + 2 * weights["rooms"]
    )
    assert api.predict(job, [ROW])["predictions"] == pytest.approx([by_hand])


def test_a_multiclass_model_has_an_equation_for_each_class(api):
    model = api.model(api.train(api.upload(homes()), "district"))
    assert [equation["label"] for equation in model["equations"]] == model["classes"]
    problem(api.get(f"/models/{model['id']}/loss-landscape"), 422, "not_linear")


def test_names_and_versions(server, api):
    dataset = api.upload(homes())
    ids = []
    for _ in range(3):
        ids.append(api.train(dataset, "rent", name="rent.v")["model_id"])
        assert served_by(api, "rent.v") == ids[-1]
    assert [served_by(api, f"rent.v:{version}") for version in (1, 2, 3)] == ids
    assert [model["id"] for model in api.read("/models", name="rent.v")["items"]] == ids[::-1]

    problem(api.delete("/models/rent.v"), 409, "ambiguous_model")
    assert api.delete("/models/rent.v:3").status_code == 204
    assert served_by(api, "rent.v") == ids[1]
    problem(api.post("/predict", json={"model": ids[2], "rows": [ROW]}), 404, "model_not_found")
    assert not (server.data_dir / "files/models" / ids[2]).exists()
    assert api.model(api.train(dataset, "rent", name="rent.v"))["version"] == 4


def test_a_model_outlives_its_dataset(api):
    dataset = api.upload(homes())
    job = api.train(dataset, "rent")
    assert api.delete(f"/datasets/{dataset['id']}").status_code == 204
    assert served_by(api, job["model_id"]) == job["model_id"]
    problem(api.get(f"/models/{job['model_id']}/loss-landscape"), 409, "dataset_deleted")


def test_targets_in_other_scripts_do_not_share_a_name(api):
    dataset = api.upload(homes().rename(columns={"rent": "家賃", "area": "面積"}))
    assert api.train(dataset, "家賃")["name"] != api.train(dataset, "面積")["name"]


def test_a_newer_format_is_refused(server, api):
    job = api.train(api.upload(homes()), "rent")
    manifest = server.data_dir / "files/models" / job["model_id"] / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "Upgrade" in problem(api.request_prediction(job, [ROW]), 415, "newer_format")["detail"]


@pytest.mark.parametrize("name", [r"$\frac$", "<script>alert(1)</script>"])
def test_a_columns_name_is_plain_text_in_a_plot(api, name):
    job = api.train(api.upload(homes().rename(columns={"area": name})), "rent")
    plot = api.get(f"/models/{job['model_id']}/plots/loss-landscape.svg", params={"feature": name})
    assert f"weight of {name}".replace("<", "&lt;").replace(">", "&gt;") in plot.text


def test_a_model_shows_its_lineage_and_an_example_that_works(api):
    table = homes().assign(day=pd.date_range("2024-01-01", periods=200), lift=[True, False] * 100)
    dataset = api.upload(table, name="homes.csv")
    job = api.train(dataset, "rent")
    api.delete(f"/datasets/{dataset['id']}")
    model = api.model(job)
    assert (model["lineage"]["job_id"], model["config"]) == (job["id"], job["config"])
    assert model["lineage"]["dataset"].items() <= dataset.items()
    result = body(api.post("/predict", json=model["example"]))
    assert (result["model_id"], result["warnings"]) == (model["id"], [])
