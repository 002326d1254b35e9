"""Training in this process, from a data frame."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from models.data.batch import batch_from_table
from models.pipeline.plan import plan_job
from models.pipeline.train import train
from models.spec.job import JobSpec
from models.training.callbacks import Callback
from service.ingest import Limits, ReadOptions, ingest
from tests.support.api import with_family

ALL_ROWS = {"fraction": 0}


class HistoryLog(Callback):
    def __init__(self):
        self.epochs = []

    def on_record(self, record):
        if record.step is None:
            self.epochs.append(record)


def load(frame):
    with tempfile.TemporaryDirectory() as folder:
        source, stored = Path(folder, "source"), Path(folder, "stored")
        pd.DataFrame(frame).to_parquet(source, index=False)
        summary = ingest(source, stored, ReadOptions(), Limits())
        return pa.ipc.open_file(stored.read_bytes()).read_all(), summary.columns


class Fitted:
    def __init__(self, frame, target="y", device="cpu", callback=None, **settings):
        self.table, columns = load(frame)
        plan = plan_job(
            JobSpec(target=target, **with_family(**settings)), columns, self.table.num_rows
        )
        log = callback or HistoryLog()
        self.trained = train(self.table, columns, plan.spec, torch.device(device), log)
        self.history, self.metrics = log.epochs, self.trained.metrics
        self.predictor, self.spec = self.trained.predictor, self.trained.predictor.manifest.spec
        self.warnings = {w.code: w.message for w in plan.warnings + self.trained.warnings}

    @property
    def entries(self):
        """The coefficients, with the intercept first."""
        (equation,) = self.trained.equations
        return [equation.intercept, *equation.coefficients]

    @property
    def weights(self):
        return np.array([entry.value for entry in self.entries])

    def predict(self, frame=None):
        table = self.table if frame is None else pa.table(frame)
        batch = batch_from_table(table, self.predictor.manifest.preprocessor.inputs)
        return self.predictor.predict(batch).y_pred.squeeze()


def correlated(rows, columns, seed=0):
    """Features of unlike scales and offsets, a standardised signal in them, and the generator."""
    random = np.random.default_rng(seed)
    unit = random.normal(size=(rows, columns)) + 0.7 * random.normal(size=(rows, 1))
    signal = unit @ random.normal(size=columns)
    values = (unit + random.normal(size=columns)) * 10.0 ** random.uniform(-2, 3, columns)
    return pd.DataFrame(values).add_prefix("x"), signal / signal.std(), random


def standardised(frame):
    return (frame - frame.mean()) / frame.std(ddof=0)
