"""Tables that trip up other tools, and real ones."""

import numpy as np
import pandas as pd
import pytest

from tests.support.api import problem, warning, warning_codes

pytestmark = pytest.mark.one_database


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_huge_values_are_fitted_exactly(api):
    job = api.train(api.upload("area,price\n1e6,3e9\n2e6,6e9\n3e6,9e9\n"), "price")
    assert api.predict(job, [{"area": 4e6}])["predictions"] == pytest.approx([12e9], rel=1e-13)


@pytest.mark.parametrize("stray", ["inf", "broken"])
def test_a_stray_cell_is_reported_by_row_and_column(api, random, stray):
    cells = [*random.normal(size=60).round(3)]
    cells[17] = stray
    dataset = api.upload({"size": cells, "y": random.normal(size=60)})
    for answer in (dataset, api.train(dataset, "y")):
        (found,) = (w for w in answer["warnings"] if w["code"] != "no_better_than_guess")
        assert all(word in found["message"].lower() for word in ("'size'", "row 17", stray))


def test_nearly_collinear_columns(api):
    i = np.arange(200)
    dataset = api.upload({"a": i, "b": i + i % 3, "y": 3 * i - 2 * (i + i % 3) + 5})
    job = api.train(dataset, "y")
    assert api.coefficients(job) == pytest.approx({"a": 3, "b": -2}, rel=1e-11)
    assert (api.model(job)["intercept"], job["warnings"]) == (pytest.approx(5, rel=1e-11), [])
    slow = api.train(
        dataset, "y", training={"optimizer": "sgd", "learning_rate": 0.1, "epochs": 1000}
    )
    assert "stopped short" in warning(slow, "not_converged")


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        (lambda x, _: {"flat": 1}, "column_left_out"),
        (lambda x, _: {"twin": x}, "collinear"),
        (
            lambda _, random: {f"c{i}": random.normal(size=20) for i in range(30)},
            "more_features_than_rows",
        ),
    ],
)
def test_degenerate_tables_give_a_finite_model_and_a_note(api, random, extra, code):
    x = random.normal(size=20)
    table = pd.DataFrame({"x": x, **extra(x, random), "y": x + random.normal(size=20)})
    job = api.train(api.upload(table), "y")
    assert np.isfinite(api.predict_file(job, table)["predictions"]).all()
    assert code in warning_codes(job)


def test_identifiers_are_left_out_unless_named(api, random):
    n = np.arange(1, 50_001)
    dataset = api.upload(
        {
            "Id": n,
            "ref": [f"R{i:05}" for i in n],
            "x": n,
            "year": 1990 + n % 30,
            "y": random.normal(size=len(n)),
        }
    )
    job = api.train(dataset, "y")
    assert job["config"]["features"] == ["x", "year"]
    assert "'Id', 'ref'" in warning(job, "column_left_out")
    named = api.train(dataset, "y", features=["Id", "ref"])
    assert list(api.coefficients(named)) == ["Id", "ref=(rare)"]


def test_leading_zeros_are_levels_from_preview_to_prediction(api):
    dataset = api.upload("zip,y\n00742,1\n0742,0\n74200,1\n")
    rows = api.read(f"/datasets/{dataset['id']}/rows")["rows"]
    assert [row["zip"] for row in rows] == ["00742", "0742", "74200"]
    job = api.train(dataset, "y", model={"l2": 0.01})
    assert list(api.coefficients(job)) == ["zip=00742", "zip=0742", "zip=74200"]
    assert api.predict(job, rows)["predictions"] == [1, 0, 1]
    assert api.predict_file(job, "zip\n0742\n")["predictions"] == [0]


def test_a_sentinel_is_read_as_missing_and_reported(api, public_data):
    dataset = api.upload(public_data / "airquality.csv")
    job = api.train(dataset, "C6H6(GT)")
    for answer in (dataset, job):
        assert all(word in warning(answer, "missing_marker") for word in ("'C6H6(GT)'", "-200"))
    assert "366 of 9,357 rows" in warning(job, "rows_without_target")
    row = api.read(f"/datasets/{dataset['id']}/rows", limit=1)["rows"][0]
    marked, blank = api.predict(job, [row | {"T": -200}, row | {"T": None}])["predictions"]
    assert marked == blank


def test_columns_that_add_up_to_the_target_are_named(api, public_data):
    dataset = api.upload(public_data / "bike_hour.csv")
    assert "from 'casual', 'registered'." in warning(api.train(dataset, "cnt"), "leakage")
    assert "leakage" not in warning_codes(api.train(dataset, "cnt", exclude=["casual"]))


def test_rows_without_a_target_are_left_out_and_counted(api):
    job = api.train(api.upload("x,y\n1,2\n9,\n2,4\n7,NA\n3,6\n"), "y")
    assert api.coefficients(job) == pytest.approx({"x": 2})
    assert "2 of 5" in warning(job, "rows_without_target")


@pytest.mark.parametrize("model", [{"type": "linear"}, {"type": "mlp"}], ids=str)
def test_a_class_with_one_row(api, random, model):
    dataset = api.upload({"x": random.normal(size=81), "y": ["a", "b"] * 40 + ["lone"]})
    assert api.model(api.train(dataset, "y", model=model))["classes"] == ["a", "b", "lone"]


@pytest.mark.parametrize("only", ["yes", "cat", 1])
def test_one_class_only(api, only):
    dataset = api.upload({"x": [1.5, 2, 4], "y": [only] * 3})
    assert "one class" in problem(api.request_job(dataset, "y"), 422, "invalid_target")["detail"]


def test_a_last_batch_of_one_row(api, random):
    job = api.train(
        api.upload({"x": random.normal(size=33), "y": random.normal(size=33)}),
        "y",
        model={"type": "mlp", "hidden": [4], "dropout": 0.1},
        training={"optimizer": "adam", "batch_size": 16, "epochs": 2},
    )
    assert len(api.history(job, per="step")) == 6


def test_five_thousand_losses_are_all_stored(api, random):
    dataset = api.upload({"x": random.normal(size=100), "y": random.normal(size=100)})
    job = api.train(dataset, "y", training={"optimizer": "sgd", "epochs": 5000})
    assert [item["epoch"] for item in api.history(job, limit=1500)] == list(range(1, 5001))
    assert job["progress"] == {"epoch": 5000, "epochs": 5000, "fit": 1, "fits": 1}


@pytest.mark.parametrize("model", [{"type": "mlp"}, {"type": "mlp", "dropout": 0.2}], ids=str)
def test_the_seed_fixes_the_model_even_beside_other_jobs(api, random, model):
    table = pd.DataFrame(random.normal(size=(3000, 9))).add_prefix("c")
    dataset, settings = api.upload(table), {"model": model, "training": {"epochs": 4}}
    together = [api.submit(dataset, "c0", seed=seed, **settings) for seed in (1, 2)]
    first, other = (api.predict_file(api.wait(job), table)["predictions"] for job in together)
    alone = api.predict_file(api.train(dataset, "c0", seed=1, **settings), table)["predictions"]
    assert first == alone != other


@pytest.mark.parametrize(
    "settings",
    [{}, {"model": {"type": "mlp"}, "training": {"epochs": 3}}, {"training": {"optimizer": "sgd"}}],
    ids=str,
)
def test_a_resolved_configuration_reproduces_its_job(api, random, settings):
    dataset = api.upload(
        {
            "k": random.choice(["a", "b"], 90),
            "x": random.normal(size=90),
            "y": random.normal(size=90),
        }
    )
    job = api.train(dataset, "y", **settings)
    again = api.train(dataset, **job["config"])
    assert (again["config"], again["metrics"]) == (job["config"], job["metrics"])
    assert "unused_setting" not in warning_codes(again)


@pytest.mark.parametrize(
    ("file", "target", "rows", "metric", "least"),
    [
        ("adult.csv", "income", 32_561, "roc_auc", 0.89),
        ("airquality.xlsx", "C6H6(GT)", 9_357, "r2", 0.9),
        ("ames_train.csv", "SalePrice", 1_460, "r2", 0.65),
        ("autompg.csv", "mpg", 398, "r2", 0.75),
        ("california.csv", "median_house_value", 20_640, "r2", 0.6),
        ("concrete.csv", "strength", 1_030, "r2", 0.55),
        ("concrete.xls", None, 1_030, "r2", 0.55),
        ("letter.csv", "letter", 20_000, "accuracy", 0.75),
        ("penguins.csv", "species", 344, "accuracy", 0.95),
        ("telco.csv", "Churn", 7_043, "roc_auc", 0.8),
        ("titanic.csv", "Survived", 891, "accuracy", 0.75),
        ("wine_white.csv", "quality", 4_898, "r2", 0.2),
        ("worldbank_fertility.csv", "2015", 264, "r2", 0.95),
    ],
)
def test_real_tables_train_with_no_settings(api, public_data, file, target, rows, metric, least):
    dataset = api.upload(public_data / file)
    job = api.train(dataset, target or dataset["columns"][-1]["name"])
    assert job["metrics"]["validation"][metric] > least
    assert "not_converged" not in warning_codes(job)
    # The air quality table's benzene was computed from one of its sensors.
    assert ("leakage" in warning_codes(job)) == (file == "airquality.xlsx")
    assert dataset["rows"] == len(api.predict_file(job, public_data / file)["predictions"]) == rows


def test_extreme_values_give_a_model_or_a_reason(api):
    job = api.train(api.upload("x,y\n1e-300,2e20\n2e-300,4e20\n3e-300,6e20\n"), "y")
    assert api.predict(job, [{"x": 4e-300}])["predictions"] == pytest.approx([8e20])
    marked = api.upload("x,y\n1.7e308,1.5\n1.7e308,2\n3,4\n")
    assert "missing=" in problem(api.request_job(marked, "y"), 422, "values_too_large")["detail"]
    problem(api.request_job(marked, "x", task="regression"), 422, "invalid_target")
