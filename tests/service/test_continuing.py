"""Jobs that reach beyond their dataset: a validation dataset, a warm start, and `auto`."""

from string import ascii_letters

import numpy as np
import pandas as pd
import pytest

from tests.ingest.uploads import workbook
from tests.support.api import body, problem, warning_codes
from tests.support.tables import ENDLESS, homes

pytestmark = pytest.mark.one_database

SGD = {"optimizer": "sgd", "learning_rate": 0.01}


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(homes())


def test_folds_are_shown_by_the_job_and_its_model(api, dataset):
    job = api.train(dataset, "rent", validation={"folds": 12})
    errors = [fold["rmse"] for fold in job["metrics"]["folds"]]
    assert job["metrics"]["validation"]["rmse"] == pytest.approx(np.mean(errors))
    assert job["metrics"]["spread"]["rmse"] == pytest.approx(np.std(errors))
    assert job["metrics"] == api.model(job)["metrics"]
    assert (job["progress"]["fit"], job["progress"]["fits"]) == (13, 13)
    assert (job["outcome"]["training_rows"], job["outcome"]["validation_rows"]) == (200, 200)
    both = api.request_job(dataset, "rent", validation={"folds": 2, "fraction": 0.1})
    assert "only one of" in problem(both, 422)["detail"]


def test_a_validation_dataset_is_read_in_the_training_types(api):
    table = homes(300).assign(code=["7", "8", "x"] * 100)
    later = table[200:].query("code != 'x'")[::-1]
    dataset, other = api.upload(table[:200]), api.upload(later[later.columns[::-1]], name="later")
    job = api.train(dataset, "rent", validation={"dataset_id": "later"})
    measured = body(api.post(f"/models/{job['model_id']}/evaluate", json={"dataset_id": "later"}))
    assert job["metrics"]["validation"] == pytest.approx(measured["metrics"])
    assert job["outcome"]["training_rows"] == 200
    assert job["config"]["validation"]["dataset_id"] == other["id"]
    assert api.history(job)[-1]["validation_loss"] == pytest.approx(measured["metrics"]["mse"])
    narrow = api.upload(later.drop(columns="area"))
    for wrong, code in ((narrow, "unknown_column"), (dataset, "conflicting_settings")):
        problem(api.request_job(dataset, "rent", validation={"dataset_id": wrong["id"]}), 422, code)


def test_a_marker_of_the_first_upload_is_no_target_in_a_later_one(api):
    table = homes()
    table.loc[::5, "rent"] = -200
    marked, plain = api.upload(table, missing="-200"), api.upload(table[:100])
    first = api.train(marked, "rent", validation={"dataset_id": plain["id"]})
    assert first["outcome"]["validation_rows"] == 80
    second = api.train(plain, "rent", warm_start=first["model_id"])
    assert second["outcome"]["training_rows"] == 80


def test_a_validation_dataset_is_held_while_its_job_needs_it(api, dataset):
    other = api.upload(homes(20))
    job = api.submit(dataset, "rent", validation={"dataset_id": other["id"]}, **ENDLESS)
    problem(api.delete(f"/datasets/{other['id']}"), 409, "dataset_in_use")
    api.post(f"/jobs/{job['id']}/cancel")


def test_a_warm_start_keeps_its_time_order_and_needs_rows_for_its_members(api, dataset):
    job = {"model": {"type": "mlp"}, "training": {"epochs": 1}}
    start = {
        "warm_start": api.train(dataset, "rent", validation={"time": "area"}, **job)["model_id"]
    }
    second = api.train(api.upload(homes(60)), "rent", training={"epochs": 1}, **start)
    assert second["config"]["validation"]["time"] == "area"
    problem(api.request_job(api.upload(homes(6)), "rent", **start), 422, "too_few_to_split")


def test_a_class_that_only_the_validation_dataset_has_is_not_served(api):
    table = homes()
    dataset = api.upload(table.query("district != 'south'"))
    job = api.train(dataset, "district", validation={"dataset_id": api.upload(table)["id"]})
    assert api.model(job)["classes"] == ["centre", "north"]
    assert job["outcome"]["validation_rows"] == dataset["rows"]


def test_two_halves_of_a_descent_make_the_whole(api, dataset):
    whole = api.train(dataset, "rent", training=SGD | {"epochs": 40})
    first = api.train(dataset, "rent", training=SGD | {"epochs": 20}, name="halves")
    second = api.train(dataset, "rent", warm_start="halves")
    assert second["config"]["warm_start"] == first["model_id"]
    assert second["metrics"]["validation"] == pytest.approx(whole["metrics"]["validation"])
    assert [item["train_loss"] for item in api.history(first) + api.history(second)] == (
        pytest.approx([item["train_loss"] for item in api.history(whole)])
    )


@pytest.mark.parametrize("model", [{"type": "mlp"}, {"type": "mlp", "hidden": [8]}], ids=str)
def test_a_network_continues_on_new_rows_from_where_it_was(api, dataset, model):
    first = api.train(dataset, "rent", model=model, training={"epochs": 10})
    new_rows = homes(80).assign(rooms=lambda table: table.rooms + 1)
    barely = {"epochs": 1, "learning_rate": 1e-9}
    second = api.train(api.upload(new_rows), "rent", warm_start=first["model_id"], training=barely)
    before, after = (api.predict_file(job, new_rows)["predictions"] for job in (first, second))
    assert after == pytest.approx(before, rel=1e-4)
    assert "unknown_overlap" in warning_codes(second)


@pytest.mark.parametrize("imported", [False, True])
def test_a_warm_start_is_not_validated_on_rows_that_its_model_has_seen(api, dataset, imported):
    model_id = api.train(dataset, "rent")["model_id"]
    if imported:
        bundle = api.get(f"/models/{model_id}/export").content
        model_id = body(api.post("/models", content=bundle), 201)["id"]
    start = {"warm_start": model_id, "training": SGD | {"epochs": 2}}
    assert api.train(dataset, "rent", **start)["metrics"]["validation"] is None
    refusal = api.request_job(dataset, "rent", **start, validation={"fraction": 0.3})
    assert "learnt from the rows" in problem(refusal, 422, "conflicting_settings")["detail"]


def test_a_warm_start_that_is_validated_on_its_models_dataset_says_so(api, dataset):
    start = {"warm_start": api.train(dataset, "rent")["model_id"], "training": SGD | {"epochs": 1}}
    later, unseen = api.upload(homes(20)), api.upload(homes(10))
    for held, warns in ((dataset, True), (unseen, False)):
        job = api.train(later, "rent", **start, validation={"dataset_id": held["id"]})
        assert ("unknown_overlap" in warning_codes(job)) == warns
    third = start | {"warm_start": job["model_id"], "validation": {"dataset_id": dataset["id"]}}
    assert "unknown_overlap" in warning_codes(api.train(api.upload(homes(30)), "rent", **third))


def test_a_target_with_a_class_for_each_row_is_named_as_the_fault(api):
    dataset = api.upload(
        {"x": [1, 5, 2, 7] * 6, "y": [f"name {letter}" for letter in ascii_letters[:24]]}
    )
    refusal = problem(api.request_job(dataset, "y"), 422, "invalid_target")
    assert "24 different values in 24 rows" in refusal["detail"]


def test_a_warm_start_keeps_its_classes_and_its_shape(api):
    table = homes()
    first = api.train(api.upload(table), "district")
    start, fewer = (
        {"warm_start": first["model_id"]},
        api.upload(table.query("district != 'centre'")),
    )
    second = api.train(fewer, "district", **start)
    assert api.model(second)["classes"] == ["centre", "north", "south"]
    assert "centre" in api.predict_file(second, table)["predictions"]
    forgetful = api.train(fewer, "district", **start, model={"prior_rows": 0})
    assert "centre" not in api.predict_file(forgetful, table)["predictions"]
    more = api.upload(table.replace("south", "west"))
    assert (
        api.wait(api.submit(more, "district", **start), "failed")["error"]["code"]
        == "unknown_class"
    )
    refusal = api.request_job(fewer, "district", **start, model={"type": "mlp"}, features=["area"])
    assert "features, model.type" in problem(refusal, 422, "conflicting_settings")["detail"]
    problem(api.request_job(fewer, "district", warm_start="absent"), 404, "model_not_found")


def test_auto_keeps_the_history_of_the_model_that_it_serves(api, dataset):
    job = api.train(dataset, "rent", model={"type": "auto"}, training={"epochs": 20})
    compared = job["outcome"]["comparison"]
    assert [(entry["type"], entry["served"]) for entry in compared] == [
        ("linear", True),
        ("mlp", False),
    ]
    assert api.model(job)["comparison"] == compared
    assert api.model(job)["type"] == "linear"
    history = api.history(job)
    assert len(history) == job["progress"]["epoch"] < 20
    assert history[-1]["validation_loss"] == pytest.approx(job["metrics"]["folds"][0]["mse"])


def test_auto_finds_nothing_in_noise(api):
    random = np.random.default_rng(1)
    noise = pd.DataFrame(random.normal(size=(400, 9)), columns=list("abcdefghy"))
    job = api.train(api.upload(noise), "y", model={"type": "auto"})
    assert job["metrics"]["validation"]["r2"] < 0.01


def test_a_dataset_in_other_units_is_not_scored(api):
    def table(unit):
        return api.upload({"mass": [f"{mass} {unit}" for mass in (1.5, 2, 4)], "y": [2.5, 3, 7]})

    path = f"/models/{api.train(table('kg'), 'y')['model_id']}/evaluate"
    assert body(api.post(path, json={"dataset_id": table("kg")["id"]}))["rows"] == 3
    problem(api.post(path, json={"dataset_id": table("lbs")["id"]}), 409, "type_conflict")
    path = f"/models/{api.train(table(''), 'y')['model_id']}/evaluate"
    problem(api.post(path, json={"dataset_id": table("%")["id"]}), 409, "type_conflict")
    path = f"/models/{api.train(table('%'), 'y')['model_id']}/evaluate"
    fractions = api.upload(workbook(data=[["mass", "y"], [0.015, 2.5], [0.02, 3]]))
    problem(api.post(path, json={"dataset_id": fractions["id"]}), 422, "ambiguous_numbers")
