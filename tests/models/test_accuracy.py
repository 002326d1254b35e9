"""Accuracy floors for the default network, against scikit-learn's gradient boosting."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from tests.models.fitting import Fitted

NETWORK = {"type": "mlp"}
ROWS = 1500


def error_ratio(x, y, is_test):
    """The default network's test error, over that of gradient boosting with default settings."""
    if y.dtype == bool:
        peer = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
        error, peer_predict = log_loss, peer.predict_proba
    else:
        peer = HistGradientBoostingRegressor(random_state=0)
        error, peer_predict = root_mean_squared_error, peer.predict
    peer.fit(x[~is_test], y[~is_test])
    fitted = Fitted(x[~is_test].assign(y=y[~is_test]), model=NETWORK)
    ours = fitted.predict(x[is_test][fitted.spec.features].to_dict("list"))
    return error(y[is_test], ours) / error(y[is_test], peer_predict(x[is_test]))


def test_curves_and_interactions_among_useless_columns():
    x, y = make_friedman1(3 * ROWS, n_features=10, noise=1, random_state=0)
    assert error_ratio(pd.DataFrame(x).add_prefix("x"), y, np.arange(3 * ROWS) >= ROWS) < 0.9


def test_steps_and_categories_with_a_noisy_class():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(3 * ROWS, 4))).add_prefix("x")
    shop = random.integers(12, size=len(x))
    logit = 2 * np.sign(x.x0) * (x.x1 > -0.5) + np.sin(2 * x.x2) + random.normal(size=12)[shop]
    x["shop"] = pd.Categorical([f"s{number}" for number in shop])
    y = (random.random(len(x)) < expit(logit)).to_numpy()
    assert error_ratio(x, y, np.arange(len(x)) >= ROWS) < 1.02


@pytest.mark.parametrize(("name", "limit"), [("concrete.csv", 1.0), ("wine_white.csv", 1.03)])
def test_public_tables(public_data, name, limit):
    table = pd.read_csv(public_data / name, sep=None, engine="python").astype(float)
    table = table.drop_duplicates()  # recalling a training row is no measure of accuracy
    x, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    assert error_ratio(x, y, np.arange(len(x)) % 5 == 4) < limit
