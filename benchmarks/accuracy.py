"""Accuracy on public tables.

The tables are those listed in `peer-scores.csv` of the folder GRADFIT_TEST_DATA, which has the
columns file, target, metric (`rmse` or `log_loss`) and excluded. Every fifth row is a test row.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.comparing import timed
from tests.support.api import Api
from tests.support.processes import serve


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep=None, engine="python", na_values=["?", " "])


def by_gradfit(api: Api, train: pd.DataFrame, test: pd.DataFrame, target: str, classify: bool):
    content, task = train.to_csv(index=False), "classification" if classify else "regression"
    settings = {"task": task, "model": {"type": "mlp"}, "seed": int(os.environ.get("SEED", 0))}
    seconds, job = timed(lambda: api.train(api.upload(content), target, **settings))
    return seconds, api.predict_file(job, test)["probabilities" if classify else "predictions"]


def by_catboost(train: pd.DataFrame, test: pd.DataFrame, target: str, classify: bool):
    words = train.drop(columns=target).select_dtypes(exclude=["number", "bool"]).columns.tolist()
    x, x_test = (t.drop(columns=target).fillna(dict.fromkeys(words, "NA")) for t in (train, test))
    kind = CatBoostClassifier if classify else CatBoostRegressor
    model = kind(cat_features=words, verbose=0, allow_writing_files=False)
    seconds, _ = timed(lambda: model.fit(x, train[target]))
    return seconds, model.predict_proba(x_test) if classify else model.predict(x_test)


def accuracy(folder: Path, _: float) -> None:
    """Test error and seconds of the default mlp, over HTTP, against default CatBoost."""
    data, results = Path(os.environ["GRADFIT_TEST_DATA"]), []
    print(
        f"    {'table':18}{'gradfit':>10}{'CatBoost':>10}{'ratio':>8}{'seconds':>9}{'CatBoost':>10}"
    )
    with serve(folder) as server:
        for entry in pd.read_csv(data / "peer-scores.csv", keep_default_na=False).itertuples():
            table = read(data / entry.file).drop(columns=entry.excluded.split())
            is_test, classify = table.index % 5 == 4, entry.metric == "log_loss"
            task = (table[~is_test], table[is_test], entry.target, classify)
            (ours, answers), (theirs, peers) = by_gradfit(server.api, *task), by_catboost(*task)
            measure = log_loss if classify else root_mean_squared_error
            error, peer = (measure(table[entry.target][is_test], a) for a in (answers, peers))
            results.append((error / peer, ours, theirs))
            line = f"{error:10.5g}{peer:10.5g}{error / peer:8.3f}{ours:9.2f}{theirs:10.2f}"
            print(f"    {entry.file:18}{line}", flush=True)
    ratios, ours, theirs = np.transpose(results)
    print(f"  error: geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {ratios.max():.3f}")
    print(
        f"  time: {ours.sum():.1f} s against {theirs.sum():.1f} s, {ours.sum() / theirs.sum():.2f}"
    )
