"""A planned job from start to end: a table in; a predictor, its metrics and its warnings out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from models.columns import ColumnProfile
from models.comparison import choose
from models.equations import Equation
from models.errors import GradfitWarning
from models.evaluation import (
    Answered,
    answer_constant,
    evaluate,
    evaluate_constant,
    evaluate_folds,
    together,
)
from models.explanation import measure_importance
from models.history import Record, Stage
from models.intervals import calibrate
from models.leakage import find_leakage
from models.metrics import Candidate, Metrics, SplitScores, figures, over_folds
from models.partition import Partition, partition_table
from models.plan import plan_candidates
from models.predictor import Manifest, Predictor
from models.spec import JobSpec
from models.trainer import Trainer, Validated, refits_apart
from models.training.checkpoint import Monitor


class Trained(NamedTuple):
    predictor: Predictor
    metrics: Metrics
    equations: list[Equation]
    importance: list[float]
    warnings: list[GradfitWarning]
    best_epoch: int | None
    training_rows: int
    validation_rows: int
    comparison: list[Candidate] | None
    history: list[Record] | None
    """To replace the epochs that were reported, if those were of a model that lost."""


class _Notebook(Monitor):
    def __init__(self) -> None:
        self.records: list[Record] = []

    def report(self, record: Record) -> None:
        self.records.append(record)


def train(
    table: pa.Table,
    profiles: Sequence[ColumnProfile],
    spec: JobSpec,
    device: torch.device,
    monitor: Monitor,
    *,
    validation_rows: int = 0,
    start: Predictor | None = None,
) -> Trained:
    """`spec` comes from `plan_job`. The table's last `validation_rows` are another dataset's."""
    columns, own_rows = {c.name: c for c in profiles}, table.num_rows - validation_rows
    known = start.manifest.target if start else None
    partition = partition_table(table, columns[spec.target], spec, own_rows=own_rows, known=known)
    specs = plan_candidates(spec, profiles, own_rows)
    fits = len(specs) * (partition.folds or 1) + refits_apart(spec)
    stage = Stage(fit=0, fits=fits, epochs=specs[-1].training.epochs or 1)
    inputs = [columns[name] for name in spec.features or ()]
    trainer = Trainer(table, inputs, partition, device, monitor, stage, start)

    # The last candidate is the slow one, so it is the one that is followed live.
    notebooks = [_Notebook() for _ in specs[1:]]
    tried = list(map(trainer.validate, specs, [*notebooks, monitor]))
    choice = choose(tried[0].first.fit.predictor.manifest, [each.held_out for each in tried])
    winner = tried[choice.winner]
    fit, _, kept = trainer.serve(winner)
    assert kept is not None
    truth, rows = kept

    manifest = _as_published(fit.predictor.manifest, winner)
    served = Answered(truth, fit.predictor.predict_rows(rows))
    leakage = find_leakage(table, truth, manifest.encoder, bool(manifest.target.classes))
    return Trained(
        predictor=Predictor(manifest, fit.predictor.network),
        metrics=_measure(manifest, partition, served, choice.held_out),
        equations=fit.equations,
        importance=measure_importance(fit.predictor, rows),
        warnings=leakage + fit.warnings,
        best_epoch=winner.first.fit.best_epoch,
        training_rows=len(rows),
        validation_rows=sum(len(fold.responses) for fold in winner.held_out),
        comparison=[_describe(each, each is winner) for each in tried] if notebooks else None,
        history=notebooks[choice.winner].records if choice.winner < len(notebooks) else None,
    )


def _as_published(manifest: Manifest, validated: Validated) -> Manifest:
    """With the job's own training settings rather than one fit's, and with its intervals."""
    spec = manifest.spec.model_copy(update={"training": validated.spec.training})
    calibration = None
    if validated.held_out and not manifest.target.classes:
        truth, responses = together(validated.held_out)
        calibration = calibrate(truth.values, responses[:, 0])
    return manifest.model_copy(update={"spec": spec, "calibration": calibration})


def _measure(
    manifest: Manifest, partition: Partition, served: Answered, held_out: list[Answered]
) -> Metrics:
    constants = [
        answer_constant(manifest, fold.truth, fitted_on=partition.training(number))
        for number, fold in enumerate(held_out)
    ]
    validation, folds = evaluate_folds(manifest, held_out) if held_out else (None, [])
    return Metrics(
        train=evaluate(manifest, *served),
        validation=validation,
        folds=[figures(fold) for fold in folds] or None,
        spread=over_folds(folds, np.std) if folds else None,
        baseline=SplitScores(
            train=evaluate_constant(manifest, served.truth, fitted_on=served.truth),
            validation=evaluate_folds(manifest, constants)[0] if constants else None,
        ),
    )


def _describe(validated: Validated, served: bool) -> Candidate:
    scores, _ = evaluate_folds(validated.first.fit.predictor.manifest, validated.held_out)
    kind, seconds = validated.spec.model.type, validated.seconds
    return Candidate(type=kind, validation=figures(scores), seconds=seconds, served=served)
