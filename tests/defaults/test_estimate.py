"""What a job with no settings serves, and whether its figures hold on new rows."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from tests.support.api import body, warning, warning_codes

pytestmark = pytest.mark.one_database


@pytest.fixture
def random():
    return np.random.default_rng(0)


def train(api, table, target="y", **settings):
    """A job that leaves the choice of model to the server."""
    return api.train(api.upload(table), target, family=None, **settings)


def served_type(job):
    (served,) = [entry["type"] for entry in job["outcome"]["comparison"] if entry["served"]]
    return served


def predict_intervals(api, job, table):
    """The predictions, and the lower and upper bounds of their 90% intervals."""
    answer = api.predict_file(job, table, interval=0.9)
    return np.array(answer["predictions"]), *np.array(answer["intervals"]).T


def days(count, start="2022-01-01"):
    return pd.date_range(start, periods=count).strftime("%Y-%m-%d")


# The model


def test_a_table_too_small_to_choose_on_gets_the_line(api):
    job = train(api, {"x": [1, 2, 3], "y": [2, 4, 6]})
    assert api.predict(job, [{"x": 4}])["predictions"] == pytest.approx([8])


def test_a_curve_gets_the_network(api, random):
    x = random.uniform(-3, 3, 1000)
    job = train(api, {"x": x, "y": np.sin(2 * x) + random.normal(0, 0.1, 1000)})
    assert served_type(job) == "mlp"
    assert job["metrics"]["validation"]["rmse"] < 0.13
    assert job["outcome"]["validated_by"] == "random"
    assert job["warnings"] == []


def test_a_line_gets_the_linear_model_alone_with_its_coefficients(api, random):
    a, b = random.normal(size=(2, 1000))
    job = train(api, {"a": a, "b": b, "y": 3 * a - b + random.normal(size=1000)})
    assert served_type(job) == "linear"
    assert api.coefficients(job) == pytest.approx({"a": 3, "b": -1}, abs=0.1)


def test_whole_numbers_that_name_things_are_tried_as_levels_too(api, random):
    effects = random.normal(0, 10, 150)
    outlet, x = random.integers(150, size=1500), random.normal(size=1500)
    table = {"outlet": outlet, "x": x, "y": effects[outlet] + x + random.normal(size=1500)}
    job = train(api, table)
    assert job["metrics"]["validation"]["r2"] > 0.97
    assert [entry["type"] for entry in job["outcome"]["comparison"]] == ["linear", "mlp"]
    rows = [{"outlet": number, "x": 0} for number in range(5)]
    assert api.predict(job, rows)["predictions"] == pytest.approx(effects[:5], abs=1.5)


def test_whole_numbers_that_measure_keep_their_one_slope(api, random):
    rooms = random.integers(1, 20, 600)
    job = train(api, {"rooms": rooms, "y": 5 * rooms + random.normal(size=600)})
    assert api.coefficients(job) == pytest.approx({"rooms": 5}, abs=0.05)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_target_of_pure_noise_is_called_no_better_than_a_guess(api, random, task):
    table = pd.DataFrame(random.normal(size=(500, 5)), columns=list("abcde"))
    table["y"] = random.normal(size=500) if task == "regression" else random.choice(["p", "q"], 500)
    assert "guess" in warning(train(api, table), "no_better_than_guess")


# Repeated rows and entities


@pytest.fixture(scope="module")
def repeated_coin_flips(api):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(400, 8)).round(3), columns=list("abcdefgh"))
    table["y"] = random.choice(["p", "q"], 400)
    return api.upload(pd.concat([table] * 4).sample(frac=1, random_state=0))


@pytest.mark.parametrize("family", [None, "mlp"])
def test_copies_of_a_row_stay_on_one_side_of_every_split(api, repeated_coin_flips, family):
    job = api.train(repeated_coin_flips, "y", family=family)
    assert job["metrics"]["validation"]["roc_auc"] == pytest.approx(0.5, abs=0.1)
    assert job["outcome"]["validated_by"] == "group"
    assert "repeated rows kept together" in job["outcome"]["validation_summary"]


def test_a_split_that_the_user_asks_for_is_kept_with_a_warning(api, repeated_coin_flips):
    job = api.train(repeated_coin_flips, "y", validation={"folds": 3})
    assert job["outcome"]["validated_by"] == "random"
    assert "validation.adaptive" in warning(job, "repeated_rows")


def test_rows_of_a_few_categories_are_equal_by_chance(api, random):
    colour, size = random.choice(list("rgb"), 800), random.choice(list("SML"), 800)
    is_sold = random.random(800) < np.where(colour == "r", 0.9, 0.2)
    job = train(api, {"colour": colour, "size": size, "y": is_sold})
    assert job["outcome"]["validated_by"] == "random"
    assert job["metrics"]["validation"]["roc_auc"] > 0.75
    assert job["warnings"] == []


def test_repeated_customers_get_a_second_figure_for_new_ones(api, random):
    customer = np.repeat(np.arange(200), 5)
    traits = random.normal(size=(200, 6))[customer] + random.normal(0, 0.01, (1000, 6))
    table = pd.DataFrame(traits, columns=list("abcdef"))
    table["customer_id"] = [f"C{number}" for number in customer]
    table["y"] = random.normal(size=200)[customer] + random.normal(0, 0.01, 1000)
    job = train(api, table)
    for metrics in (job["metrics"], api.model(job)["metrics"]):
        assert metrics["group_column"] == "customer_id"
        assert metrics["validation"]["r2"] > 0.9
        assert metrics["new_groups"]["r2"] < 0.2


# Time


@pytest.mark.parametrize("family", [None, "mlp"])
def test_a_random_walk_is_judged_by_its_latest_rows(api, random, family):
    walk = pd.DataFrame({"day": days(1000), "y": random.normal(size=1000).cumsum()})
    job = api.train(api.upload(walk[:800]), "y", family=family)
    assert job["outcome"]["validated_by"] == "time"
    assert "later rows are clearly harder" in job["outcome"]["validation_summary"]
    assert job["metrics"]["validation"]["r2"] < 0.3

    _, lower, upper = predict_intervals(api, job, walk.iloc[[400, 800, 999]])
    among_training_days, next_day, months_later = upper - lower
    assert among_training_days < next_day < months_later
    assert next_day > 2 * job["metrics"]["validation"]["rmse"]


def test_a_date_that_makes_no_difference_leaves_the_random_split(api, random):
    x = random.normal(size=600)
    job = train(api, {"day": days(600), "x": x, "y": 2 * x + random.normal(size=600)})
    assert job["outcome"]["validated_by"] == "random"


@pytest.mark.parametrize("name", ["date_of_birth", "when"])
def test_a_date_of_birth_is_not_the_time_of_a_row(api, random, name):
    age = random.uniform(18, 90, 600)
    born = pd.Timestamp("2024-01-01") - pd.to_timedelta((365 * age).round(), unit="D")
    premium = 100 + 300 * np.exp(-(age - 18) / 5) + random.normal(size=600)
    job = train(api, {name: born.strftime("%Y-%m-%d"), "y": premium})
    assert job["outcome"]["validated_by"] == "random"
    assert job["metrics"]["validation"]["r2"] > 0.95


def test_a_year_of_bike_hires_is_not_trusted_to_predict_the_next(api, public_data):
    table = pd.read_csv(public_data / "bike_hour.csv")
    table = table.drop(columns=["instant", "casual", "registered"], errors="ignore")
    is_first_year = table.dteday < "2012"
    job = train(api, table[is_first_year], "cnt")
    assert job["outcome"]["validated_by"] == "time"
    _, lower, upper = predict_intervals(api, job, table[~is_first_year])
    assert table.cnt[~is_first_year].between(lower, upper).mean() > 0.6


# The answers


def prices(random, rows):
    """Prices that are nearly a line through 0, and whose noise grows with them."""
    area = random.uniform(0, 100, rows)
    return pd.DataFrame({"area": area, "price": area * random.lognormal(0, 0.2, rows)})


@pytest.fixture(scope="module")
def price_job(api):
    return train(api, prices(np.random.default_rng(1), 4000), "price")


def test_intervals_cover_every_tenth_of_the_predictions(api, price_job, random):
    table = prices(random, 10_000)
    predictions, lower, upper = predict_intervals(api, price_job, table)
    is_covered = table.price.between(lower, upper).to_numpy()
    for tenth in np.array_split(is_covered[predictions.argsort()], 10):
        assert 0.83 <= tenth.mean() <= 0.96


def test_an_interval_widens_far_beyond_the_training_rows(api, price_job):
    request = {"model": price_job["model_id"], "rows": [{"area": 90}, {"area": 9000}]}
    answer = body(api.post("/predict", json=request | {"interval": 0.9}))
    assert warning_codes(answer) == ["out_of_range"]
    near, far = answer["intervals"]
    assert near[1] - near[0] < 100
    # The price may go on rising with the area, or may have stopped where the data does.
    assert far[0] < 100
    assert far[1] > 9000


@pytest.mark.parametrize(("target", "is_bounded"), [("price", True), ("temperature", False)])
def test_only_a_quantity_that_cannot_be_negative_is_kept_from_it(api, random, target, is_bounded):
    x = random.uniform(0, 10, 300)
    job = train(api, {"x": x, target: 5 + 2 * x + random.uniform(-1, 1, 300)}, target)
    assert served_type(job) == "linear"
    (prediction,), (lower,), _ = predict_intervals(api, job, {"x": [-5.0]})
    assert prediction == pytest.approx(0 if is_bounded else -5, abs=0.5)
    assert (lower == 0) == is_bounded

    exported = api.get(f"/models/{job['model_id']}/export", params={"format": "onnx"}).content
    (from_onnx,) = onnxruntime.InferenceSession(exported).run(None, {"x": np.array([-5.0])})
    assert from_onnx == pytest.approx([prediction], abs=1e-6)
