"""Public tables, divided into training and test rows.

They are those listed in `peer-scores.csv` of the folder GRADFIT_TEST_DATA, which has the columns
file, target, metric (`rmse` or `log_loss`) and excluded. Every fifth row is a test row.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from tests.support.api import Api


class Table(NamedTuple):
    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    classify: bool

    def job(self, kind: str) -> dict[str, object]:
        task = "classification" if self.classify else "regression"
        return {"task": task, "model": {"type": kind}, "seed": int(os.environ.get("SEED", 0))}

    def error(self, answers: object) -> float:
        measure = log_loss if self.classify else root_mean_squared_error
        return measure(self.test[self.target], answers)

    def error_of(self, api: Api, trained: dict) -> float:
        answer = api.predict_file(trained, self.test)
        return self.error(answer["probabilities" if self.classify else "predictions"])


def public_tables() -> Iterator[Table]:
    data = Path(os.environ["GRADFIT_TEST_DATA"])
    for entry in pd.read_csv(data / "peer-scores.csv", keep_default_na=False).itertuples():
        rows = pd.read_csv(data / entry.file, sep=None, engine="python", na_values=["?", " "])
        rows, is_test = rows.drop(columns=entry.excluded.split()), rows.index % 5 == 4
        yield Table(
            entry.file, rows[~is_test], rows[is_test], entry.target, entry.metric == "log_loss"
        )


def show_row(name: str, *cells: float | str) -> None:
    shown = (f"{cell:>11}" if isinstance(cell, str) else f"{cell:11.4g}" for cell in cells)
    print(f"    {name:18}{''.join(shown)}", flush=True)


def show_ratios(ratios: list[float]) -> None:
    print(f"  error: geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}")
