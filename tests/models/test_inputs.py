"""Awkward numbers: values out of range, numbers as levels, gaps, rounding noise and outliers."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from models.data.batch import batch_from_table
from models.errors import InvalidInputError
from models.export import artifact
from models.export.onnx import export_onnx
from models.features.rounding import is_constant
from tests.models.fitting import ALL_ROWS, Fitted

ROWS = 400
IGNORE = {"outliers": "ignore"}
PLAIN_NETWORK = {"model": {"type": "mlp", "hidden": [16]}, "training": {"epochs": 40}}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def line(random):
    x = random.normal(size=ROWS)
    return pd.DataFrame({"x": x, "y": 3 * x + random.normal(0, 0.1, ROWS)})


def predict(fitted, frame):
    inputs = fitted.predictor.manifest.preprocessor.inputs
    return fitted.predictor.predict(batch_from_table(pa.table(frame), inputs))


def range_warnings(fitted, frame):
    warnings = predict(fitted, frame).features.warnings
    return [warning.message for warning in warnings if warning.code == "out_of_range"]


def test_a_value_far_beyond_the_training_range_is_named_and_measured():
    area = np.linspace(50, 150, ROWS)
    fitted = Fitted({"area": area, "y": np.sqrt(area)})
    rows = {"area": [970.0, 160, np.nan, -350]}
    (message,) = range_warnings(fitted, rows)
    assert "'area' holds 970, and training saw 50 to 150" in message
    assert_allclose(predict(fitted, rows).features.extrapolation, [8.2, 0, 0, 4])
    assert predict(fitted, {"area": [40.0, 190]}).features.extrapolation is None


def test_a_heavy_tail_is_in_range_but_other_units_are_not(random):
    size = random.lognormal(5, 1.5, 2 * ROWS)
    fitted = Fitted({"size": size[:ROWS], "y": random.normal(size=ROWS)})
    assert not range_warnings(fitted, {"size": [*size[ROWS:], 3 * size[:ROWS].max()]})
    assert range_warnings(fitted, {"size": [1000 * np.median(size)]})


def test_dates_are_in_range_for_another_training_span(random):
    fitted = Fitted({"day": pd.date_range("2021-01-01", periods=365), "y": random.random(365)})

    def on(day):
        return {"day": np.array([day], "datetime64[us]")}

    assert not range_warnings(fitted, on("2023-01-05"))
    assert "holds 9999-01-01, and training saw 2021" in range_warnings(fitted, on("9999-01-01"))[0]


def test_an_outlier_does_not_stretch_the_range(line):
    line.loc[7, "x"] = 999_999
    fitted = Fitted(line)
    assert range_warnings(fitted, {"x": [500.0]})
    assert not range_warnings(fitted, {"x": [1.0, np.nan]})


@pytest.fixture
def stores(random):
    store = random.choice([1, 2, 3, 4.5, np.nan], ROWS)
    effect = pd.Series(store).map({1: 5.0, 2: -5, 3: 9, 4.5: 0}).fillna(20)
    x = random.normal(size=ROWS)
    return pd.DataFrame({"x": x, "store": store, "y": effect + x + random.normal(0, 0.1, ROWS)})


def test_numbers_can_also_be_levels(stores):
    fitted = Fitted(stores, preprocessing={"also_as_levels": ["store"]})
    assert fitted.metrics.validation.r2 > 0.99
    assert {"store", "store=3", "store=4.5"} <= {entry.feature for entry in fitted.entries}
    assert fitted.predictor.manifest.preprocessor.known_levels == {}
    unseen = predict(fitted, {"x": [0.0], "store": [2.5]})
    assert unseen.features.warnings == []
    assert -5 < unseen.y_pred[0, 0] < 9


def test_only_number_columns_can_also_be_levels(stores):
    with pytest.raises(InvalidInputError, match="'kind' is a category column"):
        Fitted(stores.assign(kind=["a", "b"] * 200), preprocessing={"also_as_levels": ["kind"]})
    excluded = Fitted(stores, exclude=["store"], preprocessing={"also_as_levels": ["store"]})
    assert "'store'" in excluded.warnings["unused_setting"]


def test_levels_gaps_and_constants_hold_in_storage_onnx_and_explanations(stores):
    stores["ticked"] = np.where(stores.index % 3, np.nan, 1)
    stores["floor"] = stores.index % 4
    fitted = Fitted(stores, preprocessing={"also_as_levels": ["floor", "store"]})
    rows = {
        "x": np.array([0.0, 1, 2, np.nan]),
        "store": np.array([4.5, np.nan, 7, 1]),
        "ticked": np.array([1, np.nan, 5, 1]),
        "floor": np.array([0.0, 3, np.nan, 9]),
    }
    expected = predict(fitted, rows)
    fitted.predictor = artifact.load_untrusted(artifact.dump(fitted.predictor))
    assert_allclose(predict(fitted, rows).y_pred, expected.y_pred)
    (exported,) = onnxruntime.InferenceSession(export_onnx(fitted.predictor)).run(None, rows)
    assert_allclose(exported, expected.y_pred[:, 0])
    base_values, contributions = fitted.predictor.explain(expected)
    assert_allclose(base_values + contributions.sum(axis=1), exported)


@pytest.mark.parametrize("settings", [{}, PLAIN_NETWORK], ids=["linear", "plain network"])
@pytest.mark.parametrize("spread", [0, 10], ids=["checkbox", "amount"])
def test_a_gap_is_a_signal(line, random, settings, spread):
    is_missing = random.random(ROWS) < 0.4
    line["income"] = np.where(is_missing, np.nan, 1 + spread * random.random(ROWS))
    line["y"] += 10 * is_missing
    fitted = Fitted(line, **settings)
    assert fitted.metrics.validation.r2 > 0.99
    assert fitted.warnings == {}


def test_columns_that_are_missing_together_are_not_called_collinear(line, random):
    gaps = np.where(line.index % 5, 0, np.nan)
    fitted = Fitted(line.assign(a=random.random(ROWS) + gaps, b=random.random(ROWS) + gaps))
    assert fitted.warnings == {}
    known = {entry.feature for entry in fitted.entries if entry.standard_error}
    assert known == {"(intercept)", "x", "a", "b"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.3, 0.1 + 0.2], True),
        ([0.3, float(np.float32(0.3))], True),
        ([0.29999998, 0.3, 0.30000004], True),
        ([0, 0.1 + 0.2 - 0.3], True),
        ([-1.1920929e-07, 0, 5.9604645e-08], True),
        ([1.7e9, 1.7e9 + 1], False),
        ([1e15, 1e15 + 1], False),
        ([1e9, 1e9 + 0.001], False),
        ([1e6, 1e6 + 0.01], False),
        ([0, 1e-17], False),
        ([0.3, 0.30001], False),
    ],
)
def test_rounding_noise_is_told_from_small_variation(values, expected):
    assert is_constant(np.array(values, float)) == expected


@pytest.mark.parametrize("scaling", ["standard", "minmax", "robust", "none"])
@pytest.mark.parametrize("twin", [0.1 + 0.2, float(np.float32(0.3))], ids=["double", "single"])
def test_rounding_noise_is_no_variation(line, random, scaling, twin):
    line["rate"] = random.choice([0.3, twin], ROWS)
    assert "constant: 'rate'" in Fitted(line).warnings["column_left_out"]
    row = {"x": [0.0], "rate": [0.31]}
    settings = {"features": ["x", "rate"], "preprocessing": {"scaling": scaling}}
    assert Fitted(line, **settings).predict(row) == pytest.approx(0, abs=0.05)
    line.loc[:9, "rate"] = 0.5
    mostly_noise = Fitted(line, **settings)
    assert abs(predict(mostly_noise, row).features.numbers).max() < 1


def test_small_variation_on_a_large_offset_is_learnt(line):
    assert Fitted(line.assign(x=1e9 + line.x / 1000)).metrics.validation.r2 > 0.99


@pytest.mark.parametrize("wild", [[999_999], [60], [-1e4, 1e4, 1e7]], ids=str)
def test_outliers_are_named_and_can_be_ignored(line, wild):
    line.loc[7 : 6 + len(wild), "x"] = wild
    exact = Fitted(line, validation=ALL_ROWS)
    assert_allclose(exact.weights[::-1], np.polyfit(line.x, line.y, 1), rtol=1e-6)
    assert f"'x' holds {wild[0]:.0f} in row 7" in exact.warnings["outliers"]
    robust = Fitted(line, preprocessing=IGNORE, validation={"folds": 4})
    assert_allclose(robust.predict({"x": [1.0, -1, 1000]}), [3, -3, 3000], rtol=0.02)
    assert robust.metrics.validation.r2 > 0.98
    assert "median" in robust.warnings["outliers"]


def test_an_outlier_in_the_target_is_named_and_can_be_ignored(line):
    line.loc[7, "y"] = 999_999
    assert "'y' holds 999999 in row 7" in Fitted(line).warnings["outliers"]
    robust = Fitted(line, preprocessing=IGNORE)
    assert_allclose(robust.predict({"x": [1.0, -1]}), [3, -3], rtol=0.02)


def test_an_outlier_in_the_target_neither_hides_a_curve_nor_spoils_the_estimate(line):
    line["y"] += 3 * line.x**2
    line.loc[7, "y"] = 999_999
    default = Fitted(line, family=None)
    assert list(default.warnings) == ["outliers"]
    assert default.metrics.validation.r2 > 0.9
    assert_allclose(default.predict({"x": [1.0, -1]}), [6, 0], atol=0.5)


def test_a_placeholder_date_is_an_outlier():
    days = np.arange("2021-01-01", "2022-01-01", dtype="datetime64[D]").astype("datetime64[us]")
    spoilt = days.copy()
    spoilt[180] = np.datetime64("1900-01-01")
    fitted = Fitted({"day": spoilt, "y": np.arange(365) / 2}, preprocessing=IGNORE)
    assert "1900-01-01 in row 180" in fitted.warnings["outliers"]
    assert_allclose(fitted.predict({"day": days}), np.arange(365) / 2, atol=1)


@pytest.mark.parametrize("kind", ["heavy tail", "followed", "sparse", "telling"])
def test_real_extremes_are_no_outliers(line, random, kind):
    if kind == "heavy tail":
        line["x"] = random.lognormal(0, 2, ROWS)
    elif kind == "followed":
        line.loc[7] = [5000, 15_000]
    elif kind == "sparse":
        line["x"] = [2, 1, 900, 5000] + [0] * (ROWS - 4)
    else:
        line.loc[:5, "x"] += 5000
        line["y"] = (line.index < 6) | (random.random(ROWS) < 0.05)
    ignoring = Fitted(line, preprocessing=IGNORE)
    assert "outliers" not in ignoring.warnings
    assert_allclose(ignoring.weights, Fitted(line).weights)
