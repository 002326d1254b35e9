"""Long tables take short cuts, which must lead to the same models."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from models.data import arrays
from tests.models.fitting import ALL_ROWS, Fitted, correlated

ROWS = 140_000


@pytest.mark.parametrize("room", [2**30, 2**20], ids=["in memory", "left in the table"])
@pytest.mark.parametrize("noise", [1, 1e-9])
def test_least_squares_is_validated_and_refitted_from_one_encoding(noise, room, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_BYTES_IN_MEMORY", room)
    x, signal, random = correlated(ROWS, 3)
    y, weights = signal + noise * random.normal(size=ROWS), random.uniform(0.5, 2, ROWS)
    fitted = Fitted(x.assign(y=y, w=weights), sample_weight="w")
    design = sm.add_constant(x)
    expected = sm.WLS(y, design, weights).fit()
    assert_allclose(fitted.weights, expected.params, rtol=1e-10)
    assert_allclose([entry.standard_error for entry in fitted.entries], expected.bse, rtol=1e-4)
    mse = np.average(expected.resid**2, weights=weights)
    assert fitted.metrics.train.mse == pytest.approx(mse, rel=1e-4)

    held, rest = np.split(np.random.RandomState(0).permutation(ROWS), [ROWS // 5])
    first = sm.WLS(y[rest], design.iloc[rest], weights[rest]).fit()
    errors = first.predict(design.iloc[held]) - y[held]
    mse = np.average(errors**2, weights=weights[held])
    assert fitted.metrics.validation.mse == pytest.approx(mse, rel=1e-8 if noise == 1 else 1e-4)


@pytest.mark.parametrize(
    "job",
    [{}, {"model": {"l1": 0.01, "fit_intercept": False}}, {"validation": {"folds": 2}}],
    ids=str,
)
def test_least_squares_needs_no_scratch_file_for_its_numbers(job, monkeypatch):
    x, signal, random = correlated(ROWS, 3)
    frame = x.assign(
        x0=x.x0.mask(random.random(ROWS) < 0.1),
        day=np.datetime64("2020-01-01") + random.integers(20, size=ROWS) * 7,
        y=np.where(random.random(ROWS) < 0.01, np.nan, signal),
    )
    in_memory = Fitted(frame, **job)
    monkeypatch.setattr(arrays, "MAX_BYTES_IN_MEMORY", 2_000_000)  # room for codes and samples
    monkeypatch.setattr(arrays, "tempfile", None)
    unencoded = Fitted(frame, **job)
    assert_allclose(unencoded.weights, in_memory.weights, rtol=1e-7, atol=1e-12)
    assert unencoded.metrics.validation.mse == pytest.approx(in_memory.metrics.validation.mse)


def test_logistic_regression_starts_from_a_sample_and_reaches_the_optimum():
    x, signal, random = correlated(ROWS, 3)
    y = signal + random.logistic(size=ROWS) > 0
    fitted = Fitted(x.assign(y=y), model={"l2": 0})
    assert_allclose(fitted.weights, sm.Logit(y, sm.add_constant(x)).fit(disp=0).params, rtol=1e-6)


def test_the_refit_learns_a_level_that_only_held_out_rows_have():
    x, signal, _ = correlated(ROWS, 1)
    kind = np.where(np.arange(ROWS) % 2, "odd", "even").astype(object)
    kind[np.random.RandomState(0).permutation(ROWS)[:3]] = "held"
    fitted = Fitted(x.assign(kind=kind, y=signal + 5 * (kind == "held")), model={"l2": 0})
    assert fitted.metrics.train.rmse < 1e-9 < fitted.metrics.validation.rmse


@pytest.mark.parametrize("scaling", ["standard", "minmax", "robust"])
def test_statistics_taken_in_runs_are_those_of_the_whole_column(scaling):
    x, signal, random = correlated(ROWS, 1)
    column = (x.x0 + np.linspace(0, 1e3, ROWS)).mask(random.random(ROWS) < 0.01)
    column[:66_000] = np.nan
    job = {"preprocessing": {"scaling": scaling}, "validation": ALL_ROWS}
    feature, _indicator = Fitted(
        {"x": column, "y": signal}, **job
    ).predictor.manifest.preprocessor.numeric_features
    full = column.fillna(column.mean())
    low, first, median, third, high = full.quantile([0, 0.25, 0.5, 0.75, 1])
    expected = {
        "standard": (full.mean(), full.std(ddof=0)),
        "minmax": (low, high - low),
        "robust": (median, third - first),
    }
    assert (feature.centre, feature.scale) == pytest.approx(expected[scaling], rel=1e-9)


def test_a_refit_that_starts_at_a_perfect_fit_has_converged():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 30))).add_prefix("x")
    assert list(Fitted(x.assign(y=x.x0 + x.x1 + x.x2)).warnings) == ["leakage"]
