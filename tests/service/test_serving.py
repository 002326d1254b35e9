"""Batches, explanations, intervals and thresholds."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.metrics import f1_score, root_mean_squared_error

from tests.support.api import body, problem, warning
from tests.support.tables import homes

pytestmark = pytest.mark.one_database

READERS = {
    "text/csv": pd.read_csv,
    "application/vnd.apache.parquet": pd.read_parquet,
    "application/vnd.apache.arrow.stream": lambda file: pa.ipc.open_stream(file).read_pandas(),
    "application/vnd.apache.arrow.file": pd.read_feather,
}
ROWS = [
    {"area": 70, "district": "centre", "rooms": 2, "rent": 900},
    {"area": None, "district": "moon", "rooms": 5, "rent": 400},
]


def as_frame(response):
    assert response.status_code == 200, response.text
    media_type = response.headers["content-type"].partition(";")[0]
    return READERS[media_type](io.BytesIO(response.content))


def post_rows(api, job, rows=ROWS, **options):
    return api.post("/predict", json={"model": job["model_id"], "rows": rows, **options})


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(homes(400))


@pytest.fixture(scope="module")
def rent(api, dataset):
    return api.train(dataset, "rent")


@pytest.fixture(scope="module")
def district(api, dataset):
    return api.train(dataset, "district")


@pytest.mark.parametrize("media_type", READERS)
def test_the_response_takes_the_format_that_is_asked_for(api, district, media_type):
    table = homes(50).assign(key=np.arange(50)[::-1] * 7)
    expected = api.predict_file(district, table, id_column="key")
    assert expected["ids"] == table.key.tolist()
    headers = {"Accept": f"application/json;q=0.5, {media_type}"}
    query = {"model": district["model_id"], "id_column": "key"}
    for response in (
        api.post("/predict", content=table.to_csv(index=False), params=query, headers=headers),
        api.post("/predict", json={**query, "columns": table.to_dict("list")}, headers=headers),
    ):
        result = as_frame(response)
        assert list(result) == [
            "key",
            "prediction",
            *(f"probability_{c}" for c in expected["classes"]),
        ]
        assert (result.key.tolist(), result.prediction.tolist()) == (
            expected["ids"],
            expected["predictions"],
        )
        assert_allclose(result.iloc[:, 2:], expected["probabilities"], atol=1e-12)
        assert response.headers["gradfit-model-id"] == district["model_id"]


def test_a_format_that_is_not_offered(api, rent):
    request = {"model": rent["model_id"], "rows": ROWS}
    problem(api.post("/predict", json=request, headers={"Accept": "image/png"}), 406)
    assert api.post("/predict", json=request, headers={"Accept": "text/html, */*;q=0.8"}).json()


def test_csv_holds_no_formula_and_headers_no_raw_text(api, rent):
    ids = ["=1+1", "@a", "-5", "007", "+x"]
    rows = [ROWS[0] | {"=id": text, "district": 'mö\x7fon"'} for text in ids]
    request = {"model": rent["model_id"], "rows": rows, "id_column": "=id"}
    response = api.post("/predict", json=request, headers={"Accept": "text/csv"})
    cells = [row[0] for row in csv.reader(response.text.splitlines())]
    assert cells == ["'=id", "'=1+1", "'@a", "-5", "007", "'+x"]
    assert "mö" in json.loads(response.headers["gradfit-warnings"])[0]["message"]
    assert body(api.post("/predict", json=request))["ids"] == ids


def test_a_stored_dataset_is_scored_as_a_stream(api, rent):
    table = homes(40_000).assign(key=np.arange(40_000))
    table.loc[39_000, "district"] = "moon"
    table.loc[20_000, "area"] = None
    stored = api.upload(table)
    expected = api.predict_file(rent, table)
    address = f"/models/{rent['model_id']}/predictions"
    query = {"dataset_id": stored["id"], "id_column": "key"}
    # With explanations, the table is sent in more parts.
    for options in (
        {},
        {"format": "parquet", "explain": True},
        {"format": "arrow", "explain": True},
    ):
        response = api.get(address, params=query | options)
        assert response.headers["transfer-encoding"] == "chunked"
        assert json.loads(response.headers["gradfit-warnings"]) == expected["warnings"] != []
        result = as_frame(response)
        assert result.key.equals(table.key)
        assert_allclose(result.prediction, expected["predictions"], rtol=1e-12)


def test_a_stored_dataset_takes_its_types_from_the_model(api):
    job = api.train(
        api.upload(
            {"zip": ["0742", "12", "7"] * 2, "sold": ["yes", "no", "?!"] * 2, "y": [1.5, 4, 9] * 2}
        ),
        "y",
    )
    rows = pd.DataFrame({"zip": [12, 7], "sold": ["yes", "no"]})
    response = api.get(
        f"/models/{job['model_id']}/predictions", params={"dataset_id": api.upload(rows)["id"]}
    )
    assert as_frame(response).prediction.tolist() == pytest.approx(
        api.predict_file(job, rows)["predictions"]
    )
    assert response.headers["gradfit-warnings"] == "[]"


def test_faults_late_in_a_stored_dataset_are_found_before_the_download(api, rent):
    table = homes(20_000).astype({"rooms": str})
    table.loc[19_000, "rooms"] = "many"
    address = f"/models/{rent['model_id']}/predictions"
    stored = api.upload(table, type="rooms:category")
    response = api.get(address, params={"dataset_id": stored["id"]})
    (error,) = problem(response, 422, "invalid_values")["errors"]
    assert (error["row"], error["column"], error["value"]) == (19_000, "rooms", "many")
    lacking = api.upload(table[["area"]][:9])
    problem(api.get(address, params={"dataset_id": lacking["id"]}), 422, "missing_features")


def test_evaluating_on_another_dataset(api, rent, district):
    table = homes(20_000)
    table.loc[[3, 17_000], "rent"] = None
    table.loc[5, "district"] = "moon"
    request = {"dataset_id": api.upload(table)["id"]}

    known = table.dropna()
    result = body(api.post(f"/models/{rent['model_id']}/evaluate", json=request))
    expected = root_mean_squared_error(known.rent, api.predict_file(rent, known)["predictions"])
    assert (result["rows"], result["metrics"]["rmse"]) == (19_998, pytest.approx(expected))
    assert result["baseline"]["rmse"] == pytest.approx(known.rent.std(ddof=0))

    known = table.drop(index=5)
    result = body(api.post(f"/models/{district['model_id']}/evaluate", json=request))
    expected = f1_score(
        known.district, api.predict_file(district, known)["predictions"], average="macro"
    )
    assert result["metrics"]["f1"] == pytest.approx(expected)
    assert "1 of 20,000" in warning(result, "rows_without_target")


def totals(result):
    """Each row's base value plus its contributions."""
    return np.add(result["base_values"], [sum(row.values()) for row in result["contributions"]])


def test_linear_contributions_are_exact(api, rent):
    result = body(post_rows(api, rent, explain=True))
    weights = api.coefficients(rent)
    table = homes(400)
    assert result["contributions"][0] == pytest.approx(
        {
            "area": weights["area"] * (70 - table.area.mean()),
            "district": weights["district=centre"],
            "rooms": weights["rooms"] * (2 - table.rooms.mean()),
        }
    )
    assert [result["contributions"][1][name] for name in ("area", "district")] == pytest.approx(
        [0, 0], abs=1e-9
    )
    assert_allclose(totals(result), result["predictions"])


@pytest.mark.parametrize("model", [{"type": "mlp"}, {"type": "mlp", "hidden": [32]}], ids=str)
def test_a_networks_contributions_recover_an_additive_truth(api, model):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.uniform(-2, 2, 1500), "idle": random.normal(size=1500)})
    table = table.assign(
        kind=random.choice(["p", "q"], 1500),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index % 50, "D"),
    )
    job = api.train(
        api.upload(table.assign(y=100 + 3 * table.a**2 + 4 * (table.kind == "q"))), "y", model=model
    )
    rows = [{"a": 1.5, "idle": 1, "kind": kind, "day": "2024-01-20"} for kind in "pq"]
    result = body(post_rows(api, job, rows, explain=True))
    assert_allclose(totals(result), result["predictions"], rtol=1e-6)
    first, second = result["contributions"]
    assert (first["a"], first["idle"], second["kind"] - first["kind"]) == pytest.approx(
        (6.75, 0, 4), abs=0.7
    )
    importance = api.model(job)["importance"]
    assert [entry["feature"] for entry in importance[:2]] == ["a", "kind"]
    assert sum(entry["value"] for entry in importance[:2]) > 0.9


def test_a_classifiers_contributions_are_on_the_logit(api, district):
    table = homes(400)
    job = api.train(
        api.upload(table.assign(central=table.pop("district") == "centre")),
        "central",
        model={"l2": 0.1},
    )
    result = body(post_rows(api, job, explain=True))
    assert_allclose(totals(result), logit(np.array(result["probabilities"])[:, 1]))

    result = body(post_rows(api, district, ROWS[:1], explain=True))
    (chosen,) = [
        e for e in api.model(district)["equations"] if e["label"] == result["predictions"][0]
    ]
    class_logit = chosen["intercept"] + sum(
        c["value"] * ROWS[0][c["feature"]] for c in chosen["coefficients"]
    )
    assert_allclose(totals(result), [class_logit])


def test_a_threshold_moves_the_boundary_between_two_classes(api, rent):
    job = api.train(api.upload({"x": [1, 2, 3, 4, 5, 6.5], "y": list("aababb")}), "y")
    rows = [{"x": x} for x in (1, 3, 6)]
    middle = body(post_rows(api, job, rows))["probabilities"][1][1]
    assert body(post_rows(api, job, rows, threshold=middle))["predictions"] == ["a", "b", "b"]
    assert body(post_rows(api, job, rows, threshold=0.999))["predictions"] == ["a", "a", "a"]
    problem(post_rows(api, rent, threshold=0.5), 422, "threshold_unavailable")


def test_an_interval_needs_enough_held_out_rows(api, dataset, rent, district):
    narrow, wide = (
        np.array(body(post_rows(api, rent, interval=level))["intervals"]) for level in (0.5, 0.95)
    )
    assert (wide[:, 0] < narrow[:, 0]).all()
    assert np.diff(wide[0]) == pytest.approx(2 * 1.96 * 30, rel=0.25)
    assert (
        "0.9877"
        in problem(post_rows(api, rent, interval=0.99), 422, "interval_unavailable")["detail"]
    )
    for job in (district, api.train(dataset, "rent", validation={"fraction": 0})):
        problem(post_rows(api, job, interval=0.9), 422, "interval_unavailable")


@pytest.mark.parametrize("level", ["NA", "1.10"])
def test_a_level_that_a_stored_dataset_has_lost_is_not_guessed(api, level):
    job = api.train(api.upload({"k": [level, "EU", "1.1", "US"] * 2, "y": [1.5, 4, 9, 3] * 2}), "y")
    address = f"/models/{job['model_id']}/predictions"
    table = f"k,n\n{level},1\n1.1,2\n2.5,3\n"
    refusal = problem(api.get(address, params={"dataset_id": api.upload(table)["id"]}), 409)
    assert "type=k:category" in refusal["detail"]
    result = api.get(address, params={"dataset_id": api.upload(table, type="k:category")["id"]})
    assert_allclose(as_frame(result).prediction, api.predict_file(job, table)["predictions"])


def test_deep_nesting_is_refused(api, rent):
    for field in ("area", "key"):
        row = json.dumps(ROWS[0] | {"key": 1, field: "deep"})
        row = row.replace('"deep"', "[" * 1010 + "]" * 1010)
        content = f'{{"model": "{rent["model_id"]}", "id_column": "key", "rows": [{row}]}}'
        problem(api.post("/predict", content=content), 422)
