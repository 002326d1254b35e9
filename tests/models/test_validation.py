"""Folds, groups, time order, and the choice between models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from models.data.target import LabelledRows
from models.errors import InvalidInputError
from models.evaluation.estimate import Estimate
from models.evaluation.scoring import LabelledPredictions
from models.families.auto.selection import select_best
from models.validation.splitters import NO_FOLD, GroupSplitter, TimeSplitter
from tests.models.fitting import Fitted, correlated

SEEDS = st.integers(0, 2**32 - 1)
AUTO = {"type": "auto"}


def with_gaps(rows):
    x, signal, random = correlated(rows, 4)
    return x.mask(random.random(x.shape) < 0.1), signal + random.normal(size=rows)


def by_scikit_learn(model, x, y, folds, scoring):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    pipeline = make_pipeline(make_union(numbers, MissingIndicator(error_on_new=False)), model)
    return cross_validate(pipeline, x, y, cv=folds, scoring=scoring)["test_score"]


def test_a_regressions_folds_score_as_scikit_learns_and_all_rows_are_served():
    x, y = with_gaps(200)
    fitted = Fitted(x.assign(y=y), model={"l2": 0.5}, validation={"folds": 5}, seed=7)
    folds = KFold(5, shuffle=True, random_state=7)
    expected = by_scikit_learn(Ridge(0.5 * 160 / 2), x, y, folds, "r2")
    assert_allclose([fold["r2"] for fold in fitted.metrics.folds], expected, rtol=1e-9)
    assert fitted.metrics.validation.r2 == pytest.approx(expected.mean())
    assert fitted.metrics.spread["r2"] == pytest.approx(expected.std())
    whole = Fitted(x.assign(y=y), model={"l2": 0.5}, validation={"fraction": 0})
    assert_allclose(fitted.weights, whole.weights, rtol=1e-9)


def test_a_classifiers_folds_score_as_scikit_learns():
    x, signal = with_gaps(200)
    y = np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1.5])]
    fitted = Fitted(x.assign(y=y), model={"l2": 1 / 150}, validation={"folds": 4}, seed=3)
    folds = StratifiedKFold(4, shuffle=True, random_state=3)
    expected = by_scikit_learn(LogisticRegression(tol=1e-10), x, y, folds, "neg_log_loss")
    assert_allclose([fold["log_loss"] for fold in fitted.metrics.folds], -expected, rtol=1e-5)
    assert np.sum(fitted.metrics.validation.confusion_matrix) == 200


def test_folds_in_time_score_as_scikit_learns_in_any_order_of_the_rows():
    x, y = with_gaps(125)
    frame = x.assign(y=y, day=pd.date_range("2024-01-01", periods=125)).sample(frac=1)
    validation = {"folds": 3, "time": "day"}
    fitted = Fitted(
        frame, features=list(x), validation=validation, preprocessing={"min_level_rows": 1}
    )
    expected = by_scikit_learn(Ridge(1e-12), x, y, TimeSeriesSplit(3), "r2")
    assert_allclose([fold["r2"] for fold in fitted.metrics.folds], expected, rtol=1e-8)


@given(st.lists(st.integers(0, 9), min_size=2), st.integers(2, 5), st.floats(0.01, 0.99), SEEDS)
def test_a_group_is_never_divided_and_no_side_is_empty(groups, count, fraction, seed):
    assume(len(set(groups)) >= count)
    splitter = GroupSplitter(np.array(groups), seed)
    for parts, expected in ((splitter.folds(count), count), (splitter.hold_out(fraction), 2)):
        assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
        assert len(set(parts)) == expected


@given(st.lists(st.integers(0, 9), min_size=3), st.integers(2, 5))
def test_each_period_is_strictly_later_than_the_one_before(times, count):
    assume(len(set(times)) > count)
    times = np.array(times, dtype=float)
    fold = TimeSplitter(times).folds(count)
    for number in range(NO_FOLD, count - 1):
        assert times[fold == number].max() < times[fold == number + 1].min()


@pytest.mark.parametrize(
    "validation", [{"adaptive": False}, {"folds": 3}, {"fraction": 0.3}], ids=str
)
def test_repeated_customers_do_not_flatter_a_grouped_score(validation):
    random = np.random.default_rng(0)
    customers = pd.DataFrame(random.normal(size=(60, 4)), columns=["a", "b", "c", "y"])
    frame = pd.concat([customers.assign(customer=customers.index.map("c{}".format))] * 8)
    job = {"model": {"type": "mlp"}, "training": {"epochs": 15}}
    assert Fitted(frame, **job, validation=validation).metrics.validation.r2 > 0.5
    grouped = Fitted(frame, **job, validation=validation | {"group": "customer"})
    assert grouped.metrics.validation.r2 < 0.2
    assert "customer" not in grouped.spec.features


def test_a_model_that_stopped_early_in_its_folds_runs_as_long_on_all_rows():
    x, y = with_gaps(100)
    training = {"optimizer": "sgd", "learning_rate": 0.3, "early_stopping": {"min_delta": 10}}
    fitted = Fitted(x.assign(y=y), training=training, validation={"folds": 3})
    once = {"optimizer": "sgd", "learning_rate": 0.3, "epochs": 1}
    whole = Fitted(x.assign(y=y), training=once, validation={"fraction": 0})
    assert_allclose(fitted.weights, whole.weights)
    assert fitted.spec.training.epochs == 1000


def test_reserved_rows_are_the_ones_that_a_fraction_holds_out_and_change_nothing():
    x, y = with_gaps(100)
    held = np.random.RandomState(0).permutation(100)[:20]
    spoilt = y.copy()
    spoilt[held] = 1e6
    validation = {"reserve": 0.2, "folds": 2}
    clean, other = (Fitted(x.assign(y=target), validation=validation) for target in (y, spoilt))
    assert clean.metrics == other.metrics
    assert clean.trained.training_rows == 80


@pytest.mark.parametrize(
    ("job", "code"),
    [
        ({"validation": {"folds": 4, "group": "side"}}, "too_few_to_split"),
        ({"validation": {"time": "day"}, "sample_weight": "early"}, "invalid_weights"),
        ({"validation": {"folds": 31}}, "too_few_to_split"),
        ({"validation": {"time": "side"}}, "conflicting_settings"),
        ({"validation": {"group": "sid"}}, "unknown_column"),
        ({"model": AUTO, "validation": {"fraction": 0}}, "conflicting_settings"),
        ({"model": AUTO, "training": {"optimizer": "sgd"}}, "conflicting_settings"),
    ],
    ids=str,
)
def test_a_validation_that_cannot_be_made_is_refused(job, code):
    x, y = with_gaps(30)
    with pytest.raises(InvalidInputError) as refusal:
        Fitted(
            x.assign(y=y, side=["left", "right"] * 15, day=range(30), early=[1] * 20 + [0] * 10),
            **job,
        )
    assert refusal.value.code == code


@pytest.mark.parametrize(("power", "better"), [(1, "linear"), (2, "mlp")])
def test_auto_serves_the_model_that_its_kind_alone_would_be(power, better):
    x, signal, random = correlated(300, 3)
    frame = x.assign(y=signal**power + 0.1 * random.normal(size=300))
    fitted = Fitted(frame, model=AUTO, training={"epochs": 15})
    by_kind = {entry.type: entry for entry in fitted.trained.comparison}
    assert [kind for kind, entry in by_kind.items() if entry.served] == [better]
    assert by_kind[better].validation["rmse"] == fitted.metrics.validation.rmse
    assert by_kind[better].validation["rmse"] == min(e.validation["rmse"] for e in by_kind.values())
    alone = Fitted(frame, **fitted.spec.model_dump())
    assert_allclose(fitted.predict(), alone.predict())
    assert len(fitted.trained.history or fitted.history) == len(alone.history)


@pytest.mark.parametrize(("validation", "served"), [({"folds": 2}, 100), ({"fraction": 0.3}, 70)])
def test_auto_follows_the_validation_that_it_is_given(validation, served):
    x, y = with_gaps(100)
    fitted = Fitted(x.assign(y=y), model=AUTO, training={"epochs": 2}, validation=validation)
    assert fitted.trained.training_rows == served


@pytest.mark.parametrize("folds", [1, 4])
def test_choosing_among_guesses_does_not_flatter_the_estimate(folds):
    random, manifest = (
        np.random.default_rng(0),
        Fitted({"x": [1, 2], "y": [3, 5.5]}, task="regression").predictor.manifest,
    )
    labelled = LabelledRows(np.arange(40 // folds), np.zeros(40 // folds), None)
    reported, winners = [], []
    for _ in range(150):
        guesses = random.normal(size=(8, folds, 40 // folds, 1))
        candidates = [
            Estimate([LabelledPredictions(labelled, fold) for fold in g]) for g in guesses
        ]
        winner, estimate = select_best(manifest, candidates)
        reported.append(estimate.scores(manifest.scorer)[0].mse)
        winners.append(candidates[winner].scores(manifest.scorer)[0].mse)
    assert np.mean(winners) < 0.8
    assert np.mean(reported) == pytest.approx(1, abs=0.06)


def test_a_time_budget_shortens_a_run_and_its_schedule():
    x, y = with_gaps(100)
    training = {"optimizer": "sgd", "epochs": 10**6, "schedule": "linear", "time_budget": 0.2}
    fitted = Fitted(x.assign(y=y), training=training)
    assert len(fitted.history) < 10**6
    assert fitted.history[-1].learning_rate < 1e-6
    assert fitted.spec.training.time_budget == 0.2
