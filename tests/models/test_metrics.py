import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from models.data.target import LabelledRows
from models.evaluation.scoring import score_classification, score_regression
from tests.models.fitting import Fitted, correlated

seeds = st.integers(0, 10**6)


@given(seed=seeds, classes=st.integers(2, 6), weighted=st.booleans())
def test_classification_scores(seed, classes, weighted):
    random = np.random.default_rng(seed)
    actual = np.append(np.arange(classes), random.integers(classes, size=40))
    # Few distinct values, so that there are ties.
    probabilities = random.integers(1, 5, size=(len(actual), classes)).astype(float)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    weights = random.uniform(0.1, 3, len(actual)) if weighted else None
    labelled = LabelledRows(np.arange(len(actual)), actual.astype(float), weights)
    positive = 1 if classes == 2 else None
    scores = score_classification(labelled, probabilities, list(range(classes)), positive)

    given, chosen = {"sample_weight": weights}, probabilities.argmax(axis=1)
    average = "binary" if classes == 2 else "macro"
    counted = reference.precision_recall_fscore_support
    ranked = probabilities[:, 1] if classes == 2 else probabilities
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx(
        counted(actual, chosen, average=average, zero_division=0, **given)[:3]
    )
    assert [(c.precision, c.recall, c.f1, c.support) for c in scores.per_class] == pytest.approx(
        np.transpose(counted(actual, chosen, zero_division=0, **given))
    )
    assert scores.accuracy == pytest.approx(reference.accuracy_score(actual, chosen, **given))
    assert scores.log_loss == pytest.approx(reference.log_loss(actual, probabilities, **given))
    assert scores.roc_auc == pytest.approx(
        reference.roc_auc_score(actual, ranked, multi_class="ovr", **given)
    )
    assert scores.confusion_matrix == pytest.approx(
        reference.confusion_matrix(actual, chosen, **given)
    )


@given(seed=seeds, weighted=st.booleans())
def test_regression_scores(seed, weighted):
    random = np.random.default_rng(seed)
    actual, predicted, weights = random.lognormal(size=(3, 30))
    given = {"sample_weight": weights if weighted else None}
    scores = score_regression(
        LabelledRows(np.arange(30), actual, *given.values()), predicted, actual
    )
    assert scores.rmse == pytest.approx(
        reference.root_mean_squared_error(actual, predicted, **given)
    )
    assert scores.mse == pytest.approx(reference.mean_squared_error(actual, predicted, **given))
    assert scores.mae == pytest.approx(reference.mean_absolute_error(actual, predicted, **given))
    assert scores.r2 == pytest.approx(reference.r2_score(actual, predicted, **given))


def test_undefined_scores_are_none():
    same = LabelledRows(np.arange(3), np.ones(3), None)
    assert score_regression(same, np.zeros(3), np.zeros(3)).r2 is None
    assert score_classification(same, np.full((3, 2), 0.5), [0, 1], 1).roc_auc is None


def test_validation_is_scored_before_the_refit_and_training_after_it():
    x, signal, random = correlated(100, 6)
    x.iloc[::7, 0] = np.nan
    y = signal + random.normal(size=100)
    metrics = Fitted(x.assign(y=y), seed=5).metrics
    x_train, x_held, y_train, y_held = train_test_split(x, y, test_size=0.2, random_state=5)
    peer = make_pipeline(SimpleImputer(add_indicator=True), LinearRegression(tol=0))
    assert metrics.validation.r2 == pytest.approx(peer.fit(x_train, y_train).score(x_held, y_held))
    assert metrics.train.r2 == pytest.approx(peer.fit(x, y).score(x, y))
    constant = DummyRegressor().fit(x_train, y_train)
    assert metrics.baseline.validation.r2 == pytest.approx(constant.score(x_held, y_held))


def test_the_baseline_classifier_predicts_the_shares_of_the_classes():
    x, _, random = correlated(40, 1)
    y = random.choice(["a", "b", "c"], 40, p=[0.2, 0.7, 0.1])
    baseline, constant = Fitted(x.assign(y=y)).metrics.baseline.train, DummyClassifier().fit(x, y)
    assert baseline.accuracy == pytest.approx(constant.score(x, y))
    assert baseline.log_loss == pytest.approx(reference.log_loss(y, constant.predict_proba(x)))
    assert baseline.roc_auc == 0.5
