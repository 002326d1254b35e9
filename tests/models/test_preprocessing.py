"""Splits, preprocessing and the search for leaks."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as reference
from sklearn.impute import MissingIndicator
from sklearn.model_selection import train_test_split

from models.data.batch import batch_from_rows, batch_from_table
from models.data.schema import Column
from models.validation.splitters import RandomSplitter, StratifiedSplitter
from tests.models.fitting import ALL_ROWS, Fitted, correlated

fractions, seeds = st.floats(0.05, 0.7), st.integers(0, 2**32 - 1)


@given(kept=st.lists(st.booleans(), min_size=1).filter(any), batch=st.integers(1, 7))
def test_any_share_of_the_rows_gives_those_rows_cells(kept, batch):
    x = [float(row) if row % 3 else None for row in range(len(kept))]
    whole = pa.table({"x": pa.array(x, pa.float64()), "label": list(map(str, x))})
    table, rows = pa.Table.from_batches(whole.to_batches(batch)), np.flatnonzero(kept)
    inputs = [Column(name="x", type="number"), Column(name="label", type="category")]
    numbers, others = batch_from_rows(table, inputs, rows)
    assert_array_equal(numbers[:, 0], np.array(x, float)[rows])
    assert others["label"].to_pylist() == [str(x[row]) for row in rows]


@given(rows=st.integers(5, 300), fraction=fractions, seed=seeds)
def test_a_regression_holds_out_scikit_learns_rows(rows, fraction, seed):
    _, expected = train_test_split(np.arange(rows), test_size=fraction, random_state=seed)
    assert set(np.flatnonzero(RandomSplitter(rows, seed).hold_out(fraction))) == set(expected)


@given(sizes=st.lists(st.integers(1, 80), min_size=2, max_size=6), fraction=fractions, seed=seeds)
def test_classes_are_held_out_in_proportion_and_none_entirely(sizes, fraction, seed):
    classes = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    held = np.bincount(
        classes[StratifiedSplitter(classes, seed).hold_out(fraction)], minlength=len(sizes)
    )
    assert (held < sizes).all()
    assert held.sum() == min(np.ceil(len(classes) * fraction), len(classes) - len(sizes))
    assert (abs(held - fraction * np.array(sizes)) <= len(sizes)).all()


@pytest.mark.parametrize(
    ("scaling", "scaler"),
    [
        ("standard", reference.StandardScaler),
        ("minmax", reference.MinMaxScaler),
        ("robust", reference.RobustScaler),
    ],
)
def test_imputation_and_scaling_see_only_the_training_rows(scaling, scaler):
    x, signal, _ = correlated(60, 3)
    x.iloc[::9, 1] = np.nan
    fitted = Fitted(
        x.assign(y=signal), preprocessing={"scaling": scaling}, validation={"fraction": 0.5}
    )
    training, _ = train_test_split(x, test_size=0.5, random_state=0)
    expected = scaler().fit(training.fillna(training.mean())).transform(x.fillna(training.mean()))
    expected = np.column_stack([expected, MissingIndicator().fit(training).transform(x)])
    preprocessor = fitted.predictor.manifest.preprocessor
    assert_allclose(
        preprocessor.transform(batch_from_table(fitted.table, preprocessor.inputs)).numbers,
        expected,
        atol=1e-12,
    )


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_do_not_overflow(unit):
    fitted = Fitted({"x": np.array([1.5, 2, 4]) * unit, "y": [4.0, 5, 9]})
    assert_allclose(fitted.predict(), [4, 5, 9])


def test_levels_seen_once_share_a_weight():
    kinds = ["a", "b"] * 60 + ["odd", "odder", "oddest"]
    fitted = Fitted({"kind": kinds, "y": [1.0, 2.5] * 60 + [9, 10, 11]}, validation=ALL_ROWS)
    assert [entry.feature for entry in fitted.entries[1:]] == ["kind=a", "kind=b", "kind=(rare)"]
    assert fitted.predict({"kind": ["odd", "oddest"]}) == pytest.approx([10, 10], abs=0.1)


def test_dates_become_a_trend_a_month_and_a_weekday():
    days = pd.date_range("2021-01-01", periods=900)
    y = 0.01 * np.arange(900) + 5 * (days.day_of_week == 6) - 3 * (days.month == 8)
    fitted = Fitted({"day": days[:800], "y": y[:800]})
    assert_allclose(fitted.predict({"day": days[800:].as_unit("us")}), y[800:], atol=1e-3)
    names = {entry.feature for entry in fitted.entries}
    assert {"day", "day.month=8", "day.weekday=7"} <= names
    assert not any("hour" in name for name in names)


@pytest.mark.parametrize(
    ("classify", "leak"),
    [
        (False, lambda y: {"leak": y}),
        (False, lambda y: {"leak": np.exp(-y)}),
        (False, lambda y: {"leak": np.where(np.arange(len(y)) % 9, y, np.nan)}),
        (False, lambda y: {"part": np.sin(50 * y), "rest": y - np.sin(50 * y)}),
        (True, lambda y: {"leak": np.where(y > 0, "gone", "stayed")}),
        (True, lambda y: {"leak": 1.0 * (y > 0)}),
        (True, lambda y: {"leak": y}),
        (False, lambda y: {}),
        (True, lambda y: {}),
    ],
)
def test_leaks_are_named(classify, leak):
    x, signal, random = correlated(300, 5)
    y = signal + 0.2 * random.normal(size=300)
    fitted = Fitted(x.assign(**leak(y), y=y > 0 if classify else y))
    named = [name for name in [*x, *leak(y)] if repr(name) in fitted.warnings.get("leakage", "")]
    assert named == list(leak(y))


@pytest.mark.parametrize("kind", ["number", "other units", "label", "flag", "rare flag"])
def test_a_copy_with_a_few_mistakes_is_a_leak(kind):
    x, signal, random = correlated(1000, 3)
    amount = signal + random.normal(size=1000)
    y, copy = {
        "number": (amount, amount.copy()),
        "other units": (amount, 32 + 1.8 * amount),
        "label": (amount > 0, np.where(amount > 0, "gone", "stay")),
        "flag": (amount > 0, 1.0 * (amount > 0)),
        "rare flag": (amount > 2.8, 1.0 * (amount > 2.8)),
    }[kind]
    mistakes = amount.argsort()[[100, -2]]
    copy[mistakes] = copy[mistakes[::-1]]
    assert "nearly every row from 'copy'." in Fitted(x.assign(copy=copy, y=y)).warnings["leakage"]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_agreeing_on_the_common_value_of_a_rare_target_is_no_leak(task):
    x, _, _ = correlated(2000, 3)
    frame = x.assign(flag=1.0 * (x.index % 400 == 1), y=1.0 * (x.index % 150 == 1))
    assert (frame.flag == frame.y).mean() > 0.99
    assert "leakage" not in Fitted(frame, task=task).warnings


@pytest.mark.parametrize("model", [{"members": 3}, {"hidden": [8]}], ids=str)
def test_making_unseen_levels_average_changes_no_known_one(model, monkeypatch):
    random = np.random.default_rng(0)
    frame = {
        name: [f"v{i}" for i in random.integers(n, size=600)]
        for name, n in zip("abcd", (90, 3, 70, 4), strict=True)
    }
    frame |= {"x": random.normal(size=600), "y": random.normal(size=600)}
    settings = {"model": {"type": "mlp", **model}, "training": {"epochs": 3}}
    centred = Fitted(frame, **settings)
    monkeypatch.setattr(type(centred.predictor.network), "centre_levels", lambda *_: None)
    as_trained = Fitted(frame, **settings)
    assert np.median(abs(centred.predict() - as_trained.predict())) < 1e-6
    unseen = frame | {"a": ["new"] * 600, "b": ["new"] * 600}
    assert np.median(abs(centred.predict(unseen) - as_trained.predict(unseen))) > 1e-4
