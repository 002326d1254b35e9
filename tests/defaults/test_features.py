"""What a job with no settings makes of awkward inputs, through a real server."""

import numpy as np
import pandas as pd
import pytest

from tests.support.api import problem, warning, warning_codes

pytestmark = pytest.mark.one_database

ROWS = 200


@pytest.fixture
def line():
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    return pd.DataFrame({"x": x, "y": 3 * x + random.normal(0, 0.1, ROWS)})


def test_the_default_model_ignores_an_outlier_and_flags_a_value_out_of_range(api, line):
    line.loc[7, "x"] = 999_999
    dataset = api.upload(line)
    job = api.train(dataset, "y", family=None)
    assert "999999 in row 7" in warning(job, "outliers")
    near = api.predict(job, [{"x": 1}, {"x": -1}])
    assert (near["predictions"], near["warnings"]) == (pytest.approx([3, -3], abs=0.05), [])
    far = api.predict(job, [{"x": 970}])
    assert far["predictions"] == pytest.approx([2910], rel=0.02)
    assert "'x' holds 970" in warning(far, "out_of_range")
    assert api.coefficients(api.train(dataset, **job["config"])) == api.coefficients(job)

    plain = api.train(dataset, "y", model={"type": "linear"})
    assert "999999 in row 7" in warning(plain, "outliers")
    assert api.coefficients(plain)["x"] == pytest.approx(np.polyfit(line.x, line.y, 1)[0])


def test_the_default_model_learns_from_gaps_and_not_from_rounding(api, line):
    line["promo"] = np.where(line.index % 3, np.nan, 1)
    line["rate"] = np.where(line.index % 2, 0.3, 0.1 + 0.2)
    line["y"] += 10 * line.promo.notna()
    job = api.train(api.upload(line), "y", family=None)
    assert job["metrics"]["validation"]["r2"] > 0.99
    assert warning_codes(job) == ["column_left_out"]
    rows = [{"x": 0, "promo": None, "rate": 0.31}, {"x": 0, "promo": 1, "rate": 0.31}]
    assert api.predict(job, rows)["predictions"] == pytest.approx([0, 10], abs=0.1)


def test_a_number_that_is_also_a_level_is_still_read_as_a_number(api, line):
    line["floor"] = line.index % 4
    line["y"] += 5 * (line.floor == 2)
    job = api.train(api.upload(line), "y", preprocessing={"also_as_levels": ["floor"]})
    assert "floor=2" in api.coefficients(job)
    rows = [{"x": 0, "floor": 2}, {"x": 0, "floor": 3.0}]
    predictions = api.predict(job, rows)["predictions"]
    assert predictions == pytest.approx([5, 0], abs=0.1)
    assert api.predict_file(job, pd.DataFrame(rows))["predictions"] == pytest.approx(predictions)


def test_codes_and_prices_are_not_guessed_at(api, line):
    dataset = api.upload(line.assign(answer=np.resize([200, 404, 500], ROWS)))
    problem(api.request_job(dataset, "answer"), 422, "ambiguous_task")
    refusal = api.request_job(dataset, "y", model={"loss": "log"})
    assert "logarithm" in problem(refusal, 422, "invalid_target")["detail"]


def test_a_rising_loss_fails_the_job_and_is_quoted_from_its_history(api, line):
    dataset = api.upload(line.assign(x=100 + line.x))
    training = {"optimizer": "sgd", "learning_rate": 0.00011}
    job = api.submit(dataset, "y", training=training, preprocessing={"scaling": "none"})
    error = api.wait(job, "failed")["error"]
    last = api.history(job)[-1]
    assert error["code"] == "diverged"
    assert f"epoch {last['epoch']}: the loss reached {last['train_loss']:.3g}." in error["detail"]


def test_three_new_rows_count_as_three(api, line):
    new_rows = pd.DataFrame({"x": [-1.0, 0.5, 1], "y": [10.0, -5, -10]})
    first, dataset = api.train(api.upload(line), "y"), api.upload(new_rows)
    second = api.train(dataset, "y", warm_start=first["model_id"])
    pooled = pd.concat([line, new_rows])
    expected = pytest.approx(np.polyfit(pooled.x, pooled.y, 1)[0])
    assert api.coefficients(second)["x"] == expected
    assert second["warnings"] == []
    assert api.coefficients(api.train(dataset, **second["config"]))["x"] == expected
    assert api.coefficients(api.train(dataset, "y", warm_start=second["model_id"]))["x"] == expected
