"""POST /predict: the forms that its input may take, and its errors."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

from tests.support.api import body, problem, warning
from tests.support.tables import homes

pytestmark = pytest.mark.one_database

ROW = {"area": 70, "district": "north", "rooms": 2}


@pytest.fixture(scope="module", params=["linear", "mlp"])
def job(api, request):
    settings = {}
    if request.param == "mlp":
        settings = {"model": {"type": "mlp"}, "training": {"epochs": 20}}
    return api.train(api.upload(homes()), "rent", **settings)


def test_every_form_of_input_gives_the_same_predictions(api, job):
    table = homes(3000)
    shuffled = table[table.columns[::-1]].assign(extra="ignored")
    parquet, arrow = io.BytesIO(), io.BytesIO()
    shuffled.to_parquet(parquet)
    shuffled.to_feather(arrow)
    by_rows = api.predict(job, table.drop(columns="rent").to_dict("records"))
    assert (by_rows["model_id"], by_rows["warnings"]) == (job["model_id"], [])
    assert "classes" not in by_rows
    results = [
        api.predict(job, shuffled.to_dict("records")),
        body(
            api.post(
                "/predict", json={"model": job["model_id"], "columns": shuffled.to_dict("list")}
            )
        ),
        api.predict_file(job, shuffled),
        api.predict_file(job, shuffled.to_csv(sep=";", decimal=",")),
        api.predict_file(job, parquet.getvalue()),
        api.predict_file(job, arrow.getvalue()),
        body(
            api.post("/predict", params={"model": job["model_id"]}, files={"file": table.to_csv()})
        ),
    ]
    for result in results:
        assert result["predictions"] == pytest.approx(by_rows["predictions"], rel=1e-6)
    alone = api.predict(job, table[-1:].to_dict("records"))["predictions"]
    assert alone == pytest.approx(by_rows["predictions"][-1:], rel=1e-5)


def test_numbers_however_they_are_written(api, job):
    rows = [ROW | {"rooms": rooms} for rooms in (2, 2.0, "2", " 2.0 ")]
    rows.append({" area ": 70, "district": " north", "rooms": 2})
    assert len({api.predict(job, [row])["predictions"][0] for row in rows}) == 1


def test_null_is_imputed_with_a_warning(api, job):
    result = api.predict(job, [ROW | {"area": area} for area in (None, "", homes().area.mean())])
    assert result["predictions"] == pytest.approx([result["predictions"][2]] * 3, rel=1e-5)
    assert "'area'" in warning(result, "imputed")


def test_an_unseen_level_is_neutral_and_named(api, job):
    result = api.predict(job, [ROW | {"district": name} for name in ("north", "moon", "centre")])
    north, moon, centre = result["predictions"]
    assert north < moon < centre
    assert "'district'" in warning(result, "unseen_level")
    assert "'moon'" in warning(result, "unseen_level")


def test_a_body_of_no_declared_length(api, job):
    content = json.dumps({"model": job["model_id"], "rows": [ROW]}).encode()
    assert body(api.post("/predict", content=[content[:9], content[9:]])) == api.predict(job, [ROW])


def test_no_rows(api, job):
    assert api.predict(job, [])["predictions"] == []


@pytest.mark.parametrize(
    ("fields", "code", "place"),
    [
        ({"rows": [ROW, {"area": 1, "district": "x"}]}, "missing_features", (1, "rooms")),
        ({"columns": {"area": [1], "district": ["x"]}}, "missing_features", (None, "rooms")),
        ({"rows": [ROW, ROW | {"area": "abc"}]}, "invalid_values", (1, "area")),
        ({"rows": [ROW | {"area": "inf"}]}, "invalid_values", (0, "area")),
        ({"rows": [ROW | {"rooms": [2]}]}, "invalid_values", (0, "rooms")),
        ({"rows": [ROW | {"district": {}}]}, "invalid_values", (0, "district")),
        ({"columns": {"area": [1], "district": ["x"], "rooms": []}}, "invalid_request", None),
        ({"columns": ROW}, "invalid_request", None),
        ({"rows": ROW}, "invalid_request", None),
        ({"rows": [[70, "north", 2]]}, "invalid_request", None),
        ({"rows": [ROW], "columns": {}}, "invalid_request", None),
        ({"rows": [ROW], "explian": True}, "invalid_request", None),
        ({}, "invalid_request", None),
    ],
)
def test_bad_input_is_refused_with_its_row_and_column(api, job, fields, code, place):
    refusal = problem(api.post("/predict", json={"model": job["model_id"], **fields}), 422, code)
    expected = [place] if place else []
    assert [(error["row"], error["column"]) for error in refusal["errors"]] == expected


def test_a_bad_cell_in_a_file_is_refused_with_its_row_and_column(api, job):
    content = "area,district,rooms\n70,north,2\nabc,north,2\n"
    response = api.post("/predict", content=content, params={"model": job["model_id"]})
    (error,) = problem(response, 422)["errors"]
    assert (error["row"], error["column"], error["value"]) == (1, "area", "abc")
    assert "line 3" in error["message"].lower()


def test_nan_in_json_is_refused_with_advice_to_write_null(api, job):
    content = '{"model": "m", "rows": [{"area": NaN}]}'
    assert "null" in problem(api.post("/predict", content=content), 400, "invalid_json")["detail"]


def test_a_file_needs_its_model(api):
    response = api.post("/predict", content="a\n1\n", headers={"Content-Type": "text/csv"})
    assert "?model=" in problem(response, 422)["detail"]


def test_an_overflow_is_an_error_not_a_null(api):
    job = api.train(api.upload("x,y\n1,1\n2,3\n3,9\n"), "y", model={"loss": "poisson"})
    refusal = problem(api.request_prediction(job, [{"x": 1}, {"x": 1e4}]), 422, "values_too_large")
    assert refusal["errors"][0]["row"] == 1


@pytest.mark.parametrize(
    "classes",
    [[0, 1], [-1.5, 2.5], [False, True], ["no", "yes"], ["No", "Yes"], ["cat", "dog"]],
    ids=str,
)
def test_labels_keep_their_type(api, classes):
    job = api.train(api.upload({"x": [5, 6, 0.5, 1], "y": np.repeat(classes[::-1], 2)}), "y")
    result = api.predict(job, [{"x": 0}, {"x": 9}])
    assert repr(result["classes"]) == repr(result["predictions"]) == repr(classes)
    assert np.sum(result["probabilities"], axis=1) == pytest.approx([1, 1])
    assert api.coefficients(job)["x"] > 0


def test_dates_and_booleans(api):
    days = pd.date_range("2023-01-01", periods=120)
    table = {"day": days.strftime("%d/%m/%Y"), "open": ["yes", "no", "no"] * 40}
    job = api.train(api.upload(table | {"y": np.arange(120) + np.tile([50, 0, 0], 40)}), "y")
    rows = [{"day": "02/03/2023", "open": "yes"}, {"day": "2023-03-02", "open": True}]
    assert api.predict(job, rows)["predictions"] == pytest.approx([110, 110], abs=1e-3)
    assert api.predict_file(job, "day,open\n02/03/2023,yes\n")["predictions"] == pytest.approx(
        [110], abs=1e-3
    )
    assert "'day'" in warning(api.predict(job, [{"day": None, "open": False}]), "imputed")
    # There are so many values to convert that the request goes to a pool process.
    many = [rows[0], {"day": " 2023-03-02", "open": "Y"}] * 600
    assert api.predict(job, many)["predictions"] == pytest.approx([110] * 1200, abs=1e-3)
    refusal = problem(api.request_prediction(job, [*many, rows[0] | {"day": "soon"}]), 422)
    assert [(error["row"], error["column"]) for error in refusal["errors"]] == [(1200, "day")]


def test_the_training_file_gives_the_training_metrics(api, public_data):
    wine = api.train(api.upload(public_data / "wine_white.csv"), "quality")
    predicted = api.predict_file(wine, public_data / "wine_white.csv")["predictions"]
    actual = pd.read_csv(public_data / "wine_white.csv", sep=";").quality
    assert root_mean_squared_error(actual, predicted) == pytest.approx(
        wine["metrics"]["train"]["rmse"]
    )

    churn = api.train(api.upload(public_data / "telco.csv"), "Churn")
    result = api.predict_file(churn, public_data / "telco.csv")
    actual = pd.read_csv(public_data / "telco.csv").Churn
    assert log_loss(actual, result["probabilities"]) == pytest.approx(
        churn["metrics"]["train"]["log_loss"]
    )


def test_all_of_the_ames_test_rows(api, public_data):
    job = api.train(api.upload(public_data / "ames_train.csv"), "SalePrice")
    from_file = api.predict_file(job, public_data / "ames_test.csv")["predictions"]
    rows = pd.read_csv(public_data / "ames_test.csv", dtype=str, keep_default_na=False)
    assert len(from_file) == 1459
    assert 150_000 < np.mean(from_file) < 200_000
    assert api.predict(job, rows.to_dict("records"))["predictions"] == pytest.approx(from_file)
