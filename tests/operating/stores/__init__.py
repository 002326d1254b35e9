"""Stores written by released versions. After a change of format, add one with

python -m tests.operating.stores NAME
"""

import pandas as pd

from tests.support.tables import homes

JOBS = {
    "linear": {"target": "rent"},
    "softmax": {
        "target": "district",
        "training": {"optimizer": "sgd", "epochs": 3, "batch_size": 30},
    },
    "plain": {"target": "lift", "model": {"type": "mlp", "hidden": [4]}, "training": {"epochs": 3}},
    "ensemble": {
        "target": "rent",
        "model": {"type": "mlp", "members": 2, "hidden": [4]},
        "training": {"epochs": 3},
    },
}


def example_table():
    table = homes(60).assign(
        day=pd.date_range("2024-01-13", periods=60), lift=["yes", "no", "no"] * 20
    )
    return table.mask(table.eq(3)).to_csv(index=False, sep=";", decimal=",")


def readings(api):
    """All that a user can read of the store's dataset, jobs and models."""
    (dataset,) = api.read("/datasets")["items"]
    found = {
        "dataset": api.read(f"/datasets/{dataset['id']}"),
        "rows": api.read(f"/datasets/{dataset['id']}/rows", limit=5),
        "alias": api.read("/models/linear@production")["id"],
    }
    for name in JOBS:
        (job,) = api.read("/jobs", name=name)["items"]
        found[name] = {
            "job": job,
            "history": api.history(job),
            "model": api.model(job),
            "answer": api.predict_file(job, "\n".join(example_table().splitlines()[:4])),
        }
    return found
