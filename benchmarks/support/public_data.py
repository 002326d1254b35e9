"""Public tables, split into training and test rows.

They are those listed in `peer-scores.csv` of the folder GRADFIT_TEST_DATA, which has the columns
file, target, metric (`rmse` or `log_loss`) and excluded. Every fifth row is a test row.
"""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.support.context import SEED
from tests.support.api import Api


class PublicTable(NamedTuple):
    """A public table's training and test rows, and what is to be predicted from them."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    is_classification: bool

    def job_settings(self, model_type: str) -> dict[str, object]:
        task = "classification" if self.is_classification else "regression"
        return {"task": task, "model": {"type": model_type}, "seed": SEED or 0}

    def error(self, y_pred: object) -> float:
        """The log loss of probabilities for the test rows, or the RMSE of predictions for them."""
        metric = log_loss if self.is_classification else root_mean_squared_error
        return metric(self.test[self.target], y_pred)

    def model_error(self, api: Api, ended: dict) -> float:
        """The test error of the model that a job or a search made."""
        response = api.predict_file(ended, self.test)
        return self.error(response["probabilities" if self.is_classification else "predictions"])


def public_tables() -> Iterator[PublicTable]:
    folder = Path(os.environ["GRADFIT_TEST_DATA"])
    for entry in pd.read_csv(folder / "peer-scores.csv", keep_default_na=False).itertuples():
        rows = pd.read_csv(folder / entry.file, sep=None, engine="python", na_values=["?", " "])
        rows = rows.drop(columns=entry.excluded.split())
        is_test = rows.index % 5 == 4
        is_classification = entry.metric == "log_loss"
        yield PublicTable(
            entry.file, rows[~is_test], rows[is_test], entry.target, is_classification
        )


def print_error_ratios(ratios: list[float]) -> None:
    mean = statistics.geometric_mean(ratios)
    median = statistics.median(ratios)
    print(f"  error: geometric mean {mean:.3f}, median {median:.3f}, worst {max(ratios):.3f}")
