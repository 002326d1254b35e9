"""gradfit's side of `fitting`, which runs in a process set up as a worker's would be."""

import json
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pyarrow as pa
import torch

from benchmarks.peers.libraries import SGD_EPOCHS
from models.columns import ColumnProfile
from models.encoding import encode_rows
from models.equations import Equation
from models.fit import Fitter
from models.plan import plan_job
from models.predictor import Manifest
from models.preprocessing import fit_encoder
from models.rows import Rows
from models.spec import JobSpec
from models.target import read_target
from models.train import train
from tests.models.fitting import ALL_ROWS, Log

CPU = torch.device("cpu")


def fit(folder: str, settings: str) -> Callable[[], object]:
    manifest, rows = _encoded(folder, settings)
    log = Log()
    return lambda: _answer(manifest.spec, Fitter(manifest, rows, None, log).fit().equations, log)


def whole(folder: str, settings: str) -> Callable[[], object]:
    table, columns, spec = _planned(folder, settings)
    log = Log()
    return lambda: _answer(spec, train(table, columns, spec, CPU, log).equations, log)


def _answer(spec: JobSpec, equations: list[Equation], log: Log) -> object:
    if spec.training.optimizer == "auto":
        return [entry.value for entry in equations[0].coefficients]
    return [record.train_loss for record in log.epochs][
        slice(SGD_EPOCHS) if spec.model.type == "linear" else -1
    ]


def _planned(folder: str, settings: str) -> tuple[pa.Table, list[ColumnProfile], JobSpec]:
    table = pa.ipc.open_file(pa.memory_map(f"{folder}/table.arrow")).read_all()
    columns = pickle.loads(Path(folder, "columns.pickle").read_bytes())
    asked = JobSpec(target="y", validation=ALL_ROWS, **json.loads(settings))
    return table, columns, plan_job(asked, columns, table.num_rows).spec


@cache
def _encoded(folder: str, settings: str) -> tuple[Manifest, Rows]:
    table, (*inputs, y), spec = _planned(folder, settings)
    target, labelled = read_target(table, y, spec)
    encoder = fit_encoder(table, labelled.rows, inputs, spec)
    manifest = Manifest(spec=spec, encoder=encoder, target=target)
    return manifest, encode_rows(table, labelled, None, manifest, CPU)
