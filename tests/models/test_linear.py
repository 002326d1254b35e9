"""The automatic optimizer against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, huber
from sklearn import linear_model as reference
from sklearn.metrics import log_loss, mean_pinball_loss

from models.data import arrays
from models.families.linear import hessian, newton
from tests.models.fitting import ALL_ROWS, Fitted, correlated, standardised


@pytest.fixture(params=["dense", "matrix-free"])
def hessian_form(request, monkeypatch):
    """Both ways to hold the Hessian, on tables small enough for either."""
    if request.param == "matrix-free":
        monkeypatch.setattr(hessian, "MAX_MATRIX_CELLS", 0)


@settings(max_examples=25)
@given(
    rows=st.integers(12, 200),
    columns=st.integers(1, 8),
    seed=st.integers(0, 999),
    scaling=st.sampled_from(["standard", "minmax", "robust", "none"]),
    intercept=st.booleans(),
)
def test_least_squares_is_exact_under_any_scaling(rows, columns, seed, scaling, intercept):
    x, signal, random = correlated(rows, columns, seed)
    y = 50 + signal + random.normal(size=rows)
    fitted = Fitted(
        x.assign(y=y),
        validation=ALL_ROWS,
        preprocessing={"scaling": scaling},
        model={"fit_intercept": intercept},
    )
    expected = sm.OLS(y, sm.add_constant(x) if intercept else x).fit(method="qr").params
    assert_allclose(fitted.weights, expected if intercept else [0, *expected], rtol=1e-8)
    assert "not_converged" not in fitted.warnings


def assert_same_inference(entries, expected):
    assert_allclose([entry.value for entry in entries], expected.params, rtol=1e-7)
    assert_allclose([entry.standard_error for entry in entries], expected.bse, rtol=1e-7)
    assert_allclose([entry.p_value for entry in entries], expected.pvalues, rtol=1e-5, atol=1e-300)
    assert_allclose([e.confidence_interval for e in entries], expected.conf_int(), rtol=1e-6)


@pytest.fixture
def mixed():
    x, signal, random = correlated(400, 2)
    kind = random.choice(["a", "b", "c"], 400)
    signal = signal + (kind == "b")
    return pd.DataFrame(
        {
            "kind": kind,
            **x,
            "y": signal + random.normal(size=400),
            "won": (random.random(400) < expit(signal)).astype(int),
            "w": random.uniform(0.2, 3, 400),
        }
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares_uncertainty(mixed, weighted):
    fitted = Fitted(
        mixed,
        features=["kind", "x0", "x1"],
        model={"l2": 0},
        sample_weight="w" if weighted else None,
    )
    baseline = fitted.entries[1]
    assert (baseline.feature, baseline.value, baseline.p_value) == ("kind=a", 0, None)
    expected = smf.wls("y ~ kind + x0 + x1", mixed, weights=mixed.w if weighted else 1).fit()
    assert_same_inference([e for e in fitted.entries if e is not baseline], expected)


def test_logistic_uncertainty(mixed):
    fitted = Fitted(mixed, "won", features=["kind", "x0", "x1"], model={"l2": 0})
    expected = smf.logit("won ~ kind + x0 + x1", mixed).fit(disp=False, tol=1e-12)
    assert_same_inference([e for e in fitted.entries if e.feature != "kind=a"], expected)
    assert fitted.warnings == {}


def test_a_penalised_fit_claims_no_uncertainty(mixed):
    assert {e.p_value for e in Fitted(mixed, "won", features=["x0"]).entries} == {None}


def test_an_unseen_level_is_the_average_one_even_without_a_penalty(mixed):
    fitted = Fitted(mixed, features=["kind"], model={"l2": 0})
    *known, unseen = fitted.predict({"kind": ["a", "b", "c", "new"]})
    assert unseen == pytest.approx(np.mean(known))


@pytest.mark.usefixtures("hessian_form")
@pytest.mark.parametrize(("l1", "l2"), [(0, 0.3), (0.3, 0), (0.1, 0.2), (50, 0)])
def test_elastic_net(l1, l2):
    x, signal, random = correlated(300, 25)
    x, y = standardised(x), signal + random.normal(size=300)
    fitted = Fitted(x.assign(y=y), model={"l1": l1, "l2": l2}, validation=ALL_ROWS)
    if l1:
        net = reference.ElasticNet((l1 + l2) / 2, l1_ratio=l1 / (l1 + l2), tol=1e-13)
    else:
        net = reference.Ridge(300 * l2 / 2)
    expected = net.fit(x, y).coef_
    assert_allclose(fitted.weights[1:], expected, atol=1e-6)
    assert list(fitted.weights[1:] == 0) == list(expected == 0)
    assert (expected == 0).any() == bool(l1)
    assert fitted.warnings == {}


@pytest.mark.usefixtures("hessian_form")
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_default_classifier_is_scikit_learns(classes, class_weight):
    x, signal, random = correlated(500, 6)
    y = np.digitize(signal + random.normal(size=500), np.linspace(-1, 2, classes - 1))
    fitted = Fitted(x.assign(y=y), task="classification", class_weight=class_weight)
    model = reference.LogisticRegression(
        solver="newton-cholesky", tol=1e-10, class_weight=class_weight
    )
    expected = model.fit(standardised(x), y).predict_proba(standardised(x))
    assert_allclose(fitted.predict(), expected, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_sparse_logistic(classes):
    x, signal, random = correlated(400, 15)
    x, y = standardised(x), np.digitize(signal + random.normal(size=400), [0, 1][: classes - 1])
    fitted = Fitted(x.assign(y=y), task="classification", model={"l1": 0.02, "l2": 0})
    expected = reference.LogisticRegression(
        C=1 / (400 * 0.02), l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**5, random_state=0
    ).fit(x, y)
    weights = np.array([[c.value for c in e.coefficients] for e in fitted.trained.equations])
    assert_allclose(weights, expected.coef_, atol=1e-5)
    assert ((weights == 0) == (expected.coef_ == 0)).all()


def test_whole_weights_are_repeated_rows(mixed):
    mixed["w"] = mixed.index % 3
    same = {"features": ["kind", "x0"], "preprocessing": {"scaling": "none"}, "model": {"l2": 0.1}}
    weighted = Fitted(mixed, "won", sample_weight="w", **same)
    repeated = Fitted(mixed.loc[mixed.index.repeat(mixed.w)], "won", **same)
    assert_allclose(weighted.weights, repeated.weights, rtol=1e-7)
    assert weighted.metrics.train.roc_auc == pytest.approx(repeated.metrics.train.roc_auc)


def test_named_class_weights_are_sample_weights(mixed):
    named = Fitted(mixed, "won", features=["x0"], class_weight={"1": 4})
    by_row = Fitted(mixed.assign(w=1 + 3 * mixed.won), "won", features=["x0"], sample_weight="w")
    assert_allclose(named.weights, by_row.weights)


@pytest.mark.usefixtures("hessian_form")
def test_poisson():
    x, signal, random = correlated(400, 4)
    y = random.poisson(np.exp(3 + signal))
    fitted = Fitted(x.assign(y=y), model={"loss": "poisson"})
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(fitted.weights, expected.params, rtol=1e-6)
    assert_allclose(fitted.predict(), expected.fittedvalues, rtol=1e-6)
    assert fitted.metrics.train.loss == pytest.approx(expected.deviance / 800)


@pytest.mark.parametrize(("level", "l1"), [(0.5, 0), (0.9, 0), (0.05, 0), (0.5, 0.05)])
@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_quantile_reaches_the_linear_programmes_optimum(level, l1, unit):
    x, signal, random = correlated(500, 8)
    x, y = standardised(x), signal + random.exponential(size=500)
    model = {"loss": "quantile", "quantile": level, "l1": l1}
    fitted = Fitted(x.assign(y=y * unit), model=model, validation=ALL_ROWS)
    best = reference.QuantileRegressor(quantile=level, alpha=l1).fit(x, y)
    expected = mean_pinball_loss(y, best.predict(x), alpha=level) + l1 * abs(best.coef_).sum()
    reached = fitted.metrics.train.loss + l1 * abs(fitted.weights[1:]).sum()
    assert reached / unit == pytest.approx(expected, rel=1e-6)
    assert fitted.warnings == {}


def test_huber_with_a_given_delta():
    x, signal, random = correlated(300, 3)
    x, y = standardised(x), signal + random.standard_t(1.5, size=300)
    fitted = Fitted(x.assign(y=y), model={"loss": "huber", "huber_delta": 0.3})
    design = sm.add_constant(x).to_numpy()
    expected = minimize(lambda w: huber(0.3, design @ w - y).mean(), np.zeros(4), tol=1e-12)
    assert_allclose(fitted.weights, expected.x, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1e6])
def test_huber_shrugs_off_outliers_in_any_units(unit):
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    y = 30 * x + random.normal(size=400)
    y[np.argsort(x)[-20:]] += 5000
    fitted = Fitted({"x": x, "y": y * unit}, model={"loss": "huber"})
    assert fitted.weights[1] / unit == pytest.approx(30, abs=0.4)
    assert fitted.spec.model.huber_delta / unit == pytest.approx(1.4, abs=0.3)


def test_automatic_l2_is_the_best_by_leave_one_out():
    x, signal, random = correlated(80, 50)
    x, y = standardised(x), signal + random.normal(size=80)
    fitted = Fitted(x.assign(y=y), model={"l2": "auto"}, validation=ALL_ROWS)
    expected = reference.RidgeCV(np.logspace(-2, 4, 200)).fit(x, y).alpha_
    assert fitted.spec.model.l2 * 80 / 2 == pytest.approx(expected, rel=0.3)


def test_automatic_l2_helps_a_wide_classifier():
    x, signal, random = correlated(3150, 80)
    y = (random.random(3150) < expit(signal)).astype(int)

    def test_loss(l2):
        fitted = Fitted(x[:150].assign(y=y[:150]), model={"l2": l2})
        return log_loss(y[150:], fitted.predict(x[150:]))

    assert test_loss("auto") < 0.8 * test_loss(None)


def test_collinear_columns_share_their_weight_and_are_named():
    x, signal, random = correlated(200, 2)
    frame = x.assign(twin=x.x0, flat=7.0, y=signal + random.normal(size=200))
    fitted = Fitted(frame, features=["x0", "x1", "twin", "flat"])
    plain = Fitted(frame, features=["x0", "x1"])
    assert_allclose(fitted.predict(), plain.predict())
    assert fitted.weights[1] == pytest.approx(plain.weights[1] / 2)
    assert "'x0', 'twin', 'flat'" in fitted.warnings["collinear"]
    assert fitted.entries[1].standard_error is None
    assert fitted.entries[2].standard_error == pytest.approx(plain.entries[2].standard_error)


def test_collinearity_in_a_table_too_large_for_qr(monkeypatch, mixed):
    monkeypatch.setattr(hessian, "MAX_QR_OPERATIONS", 0)
    fitted = Fitted(mixed.assign(both=mixed.x0 + mixed.x1), features=["x0", "x1", "both"])
    assert_allclose(fitted.predict(), Fitted(mixed, features=["x0", "x1"]).predict(), atol=1e-7)
    assert "collinear" in fitted.warnings


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("overlap", [False, True])
def test_separable_classes_give_a_finite_model_and_say_so(classes, overlap):
    x = np.linspace(-1, 1, 120)
    y = np.digitize(x, [-0.3, 0.3][: classes - 1])
    if overlap:
        x, y = np.append(x, [-0.3, -0.3]), np.append(y, [0, 1])
    fitted = Fitted({"x": x, "y": y}, task="classification", model={"l2": 0})
    assert np.isfinite(fitted.predict()).all()
    assert fitted.metrics.train.accuracy > 0.99
    assert "separable" in fitted.warnings


@pytest.mark.parametrize("columns", [200, 3000])
@pytest.mark.parametrize("l2", [None, 0])
def test_more_columns_than_rows(columns, l2):
    x, signal, _ = correlated(40, columns)
    fitted = Fitted(x.assign(y=signal), model={"l2": l2})
    assert np.isfinite(fitted.weights).all()
    assert fitted.metrics.train.r2 > (0.999 if l2 == 0 else 0.3)
    assert "more_features_than_rows" in fitted.warnings


@pytest.mark.parametrize("classify", [False, True])
def test_thousands_of_levels(classify):
    random = np.random.default_rng(0)
    level, x = random.integers(4000, size=40_000), random.normal(size=40_000)
    y = 2 * random.normal(size=4000)[level] + x + 0.3 * random.normal(size=40_000)
    fitted = Fitted({"shop": [f"s{i}" for i in level], "x": x, "y": y > 0 if classify else y})
    scores = fitted.metrics.validation
    assert (scores.roc_auc if classify else scores.r2) > 0.94
    assert fitted.warnings == {}


def test_a_sampled_hessian_that_misses_rare_levels_still_finds_the_optimum(monkeypatch):
    x, signal, random = correlated(20_000, 3)
    frame = x.assign(
        kind=np.where(np.arange(20_000) % 997 < 2, random.choice(list("abcdefgh"), 20_000), "z"),
        y=random.random(20_000) < expit(signal),
    )
    exact = Fitted(frame, validation=ALL_ROWS)
    monkeypatch.setattr(newton, "HESSIAN_ROWS", 300)
    sampled = Fitted(frame, validation=ALL_ROWS)
    assert_allclose(sampled.predict(), exact.predict(), atol=1e-5)
    assert len(sampled.history) < 25


def test_stopping_short_is_said(mixed):
    assert "not_converged" in Fitted(mixed, "won", training={"epochs": 1}).warnings


@pytest.mark.parametrize(
    "settings", [{}, {"model": {"type": "mlp"}, "training": {"epochs": 2}}], ids=str
)
def test_rows_on_disk_and_in_small_blocks_give_the_same_model(monkeypatch, mixed, settings):
    in_memory = Fitted(mixed, "won", **settings)
    monkeypatch.setattr(arrays, "MAX_BYTES_IN_MEMORY", 64)
    if not settings:  # the ensemble draws its noise block by block
        monkeypatch.setattr(arrays, "BLOCK_CELLS", 2000)
    on_disk = Fitted(mixed, "won", **settings)
    assert_allclose(on_disk.predict(), in_memory.predict(), atol=1e-3 if settings else 1e-9)
    assert on_disk.metrics.validation.log_loss == pytest.approx(
        in_memory.metrics.validation.log_loss, rel=1e-3
    )
