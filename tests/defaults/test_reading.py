"""With no settings, codes, markers of missing values and clocks are read as a person would."""

import io
import zipfile

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.api import body, problem, warning, warning_codes

pytestmark = pytest.mark.one_database

ROWS = 1000
TEN_O_CLOCK = ["2024-01-20 10:00:00", "2024-01-20T10:00:00-05:00", "2024-01-20T10:00:00Z"]


@pytest.fixture(scope="module")
def shops():
    """Sales that follow the store, twice `x`, and the hour in New York, where clocks change."""
    random = np.random.default_rng(0)
    store = random.integers(0, 30, ROWS)
    x = random.normal(size=ROWS)
    times = pd.date_range("2024-02-20", periods=ROWS, freq="h", tz="America/New_York")
    sales = random.normal(0, 5, 30)[store] + 2 * x + 10 * (times.hour == 10)
    sales += random.normal(0, 0.1, ROWS)
    x[random.random(ROWS) < 0.03] = -999
    return pd.DataFrame({"store_id": 1010 + store, "x": x, "t": times, "sales": sales})


@pytest.fixture(scope="module")
def job(api, shops):
    return api.train(api.upload(shops), "sales")


def predict_stored(api, job, dataset, **query):
    query = {"dataset_id": dataset["id"], **query}
    response = api.get(f"/models/{job['model_id']}/predictions", params=query)
    assert response.status_code == 200, response.text
    return pd.read_csv(io.StringIO(response.text))


def evaluate(api, job, dataset):
    return body(api.post(f"/models/{job['model_id']}/evaluate", json={"dataset_id": dataset["id"]}))


def test_the_store_the_slope_and_the_hour_are_learnt(api, job):
    assert job["metrics"]["validation"]["r2"] > 0.98
    assert api.coefficients(job)["x"] == pytest.approx(2, abs=0.05)
    assert "keep=-999" in warning(job, "missing_marker")

    times = ["2024-03-01 09:00:00", "2024-03-01 10:00:00"]
    rows = [{"store_id": 1031, "x": 0, "t": time} for time in times]
    nine, ten = api.predict(job, rows)["predictions"]
    assert ten - nine == pytest.approx(10, abs=0.5)


def test_every_route_reads_codes_markers_and_clocks_alike(api, job):
    [expected] = api.predict(job, [{"store_id": "1031", "x": None, "t": TEN_O_CLOCK[0]}])[
        "predictions"
    ]
    columns = {"store_id": [1031, 1031.0, "1031.0"], "x": [-999, -999.0, "-999"], "t": TEN_O_CLOCK}
    zoned = pd.DatetimeIndex([TEN_O_CLOCK[0]] * 3, tz="Asia/Tokyo")
    typed = pd.DataFrame({"store_id": 1031, "x": -999, "t": zoned}).to_parquet()
    tensors = [
        {"name": "store_id", "shape": [3], "datatype": "INT64", "data": [1031] * 3},
        {"name": "x", "shape": [3], "datatype": "FP64", "data": [-999] * 3},
        {"name": "t", "shape": [3], "datatype": "BYTES", "data": TEN_O_CLOCK},
    ]
    inferred = body(api.post(f"/v2/models/{job['name']}/infer", json={"inputs": tensors}))
    graph = api.get(f"/models/{job['model_id']}/export", params={"format": "onnx"}).content
    arrays = {
        "store_id": np.array(["1031", "1031.0"], object),
        "x": np.array([-999.0, np.nan]),
        "t": np.full(2, pd.Timestamp(TEN_O_CLOCK[0]).timestamp()),
    }
    answers = [
        body(api.post("/predict", json={"model": job["name"], "columns": columns}))["predictions"],
        body(api.post(f"/models/{job['name']}/invocations", json={"inputs": columns}))[
            "predictions"
        ],
        api.predict_file(job, columns)["predictions"],
        api.predict_file(job, typed)["predictions"],
        predict_stored(api, job, api.upload(columns)).prediction,
        predict_stored(api, job, api.upload(columns, type="*:text")).prediction,
        predict_stored(api, job, api.upload(typed)).prediction,
        inferred["outputs"][0]["data"],
        onnxruntime.InferenceSession(graph).run(None, arrays)[0],
    ]
    for answer in answers:
        assert_allclose(answer, expected)


def test_codes_come_back_as_integer_ids(api, job, shops):
    query = {"dataset_id": job["dataset_id"], "id_column": "store_id", "format": "parquet"}
    content = api.get(f"/models/{job['model_id']}/predictions", params=query).content
    assert pd.read_parquet(io.BytesIO(content)).store_id.tolist() == shops.store_id.tolist()


def test_a_model_that_kept_numbers_reads_a_later_upload_its_own_way(api, shops):
    kept = api.train(api.upload(shops, keep="-999", type="store_id:number"), "sales")
    assert "missing_marker" not in warning_codes(kept)
    assert "store_id" in api.coefficients(kept)
    stored = predict_stored(api, kept, api.upload(shops))
    assert_allclose(stored.prediction, api.predict_file(kept, shops)["predictions"])


def test_a_model_without_local_time_keeps_converting_to_utc(api, job, shops):
    exported = zipfile.ZipFile(io.BytesIO(api.get(f"/models/{job['model_id']}/export").content))
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        for name in exported.namelist():
            archive.writestr(name, exported.read(name).replace(b'"local_time":true,', b""))
    imported = body(api.post("/models", content=bundle.getvalue(), params={"name": "utc"}), 201)
    older = {"model_id": imported["id"]}

    in_utc = shops.assign(t=shops.t.dt.tz_convert(None))
    expected = api.predict_file(job, in_utc)["predictions"]
    assert_allclose(api.predict_file(older, shops)["predictions"], expected)
    assert_allclose(predict_stored(api, older, api.upload(shops)).prediction, expected)


def test_a_marker_in_the_target_leaves_a_row_without_one(api, job, shops):
    marked = api.upload(shops.assign(sales=shops.sales.mask(shops.index < 40, -999)))
    assert "40 of 1,000" in warning(api.train(marked, "sales"), "rows_without_target")
    assert evaluate(api, job, marked)["rows"] == 960


def test_a_target_named_like_a_code_needs_its_task_and_keeps_its_numbers(api):
    x = np.random.default_rng(0).normal(size=200)
    dataset = api.upload({"x": x, "status_code": np.where(x > 0, 200, 404)})
    assert api.predict(api.train(dataset, "status_code"), [{"x": 2}])["predictions"] == [200]

    dataset = api.upload({"x": x, "zip": (10_000 + 20 * x).round()})
    problem(api.request_job(dataset, "zip"), 422, "ambiguous_task")
    regression = api.train(dataset, "zip", task="regression")
    assert evaluate(api, regression, dataset)["metrics"]["r2"] > 0.99


@pytest.mark.parametrize(
    ("labels", "classes", "rows"),
    [(["bad", "good"], ["bad", "good"], 180), (["AS", "EU"], ["AS", "EU", "NA"], 200)],
)
def test_na_is_no_class_unless_the_others_are_such_codes(api, labels, classes, rows):
    x = np.random.default_rng(0).normal(size=200)
    y = np.where(np.arange(200) < 20, "NA", np.where(x > 0, *labels))
    dataset = api.upload({"x": x, "y": y})
    job = api.train(dataset, "y")
    assert api.predict(job, [{"x": 1}])["classes"] == classes
    assert ("rows_without_target" in warning_codes(job)) == (rows < 200)
    assert evaluate(api, job, dataset)["rows"] == rows
    for query in ({}, {"dataset_id": api.upload({"x": x, "y": y})["id"]}):
        plot = api.get(f"/models/{job['model_id']}/plots/confusion-matrix.svg", params=query)
        assert plot.status_code == 200, plot.text


def test_a_warm_start_keeps_na_as_the_class_that_it_was(api):
    x = np.random.default_rng(0).normal(size=90)
    regions = api.train(api.upload({"x": x, "y": ["Asia", "NA", "Other", "Rest", "NA"] * 18}), "y")
    later = api.upload({"x": x, "y": ["NA", "Other", "Rest"] * 30})
    continued = api.train(later, "y", warm_start=regions["model_id"])
    assert "rows_without_target" not in warning_codes(continued)
    assert evaluate(api, continued, later)["rows"] == 90


def test_the_dashboard_shows_a_dataset_with_codes(api, job):
    page = api.get(f"/ui/datasets/{job['dataset_id']}")
    assert page.status_code == 200
    assert "A number was read as missing" in page.text
