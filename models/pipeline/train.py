"""Running a planned job: a table in; a predictor, its metrics and its warnings out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from models.data.schema import ColumnProfile
from models.errors import GradfitWarning
from models.evaluation.attribution import measure_importance
from models.evaluation.equations import Equation
from models.evaluation.intervals import calibrate
from models.evaluation.leakage import find_leakage
from models.evaluation.metrics import Candidate, Metrics, SplitScores, scalar_metrics
from models.evaluation.scoring import Predictions, Scorer, summarise_folds
from models.families.base import get_family
from models.pipeline.cross_validation import CrossValidator, Validated, needs_refit
from models.pipeline.plan import plan_candidates
from models.predictor import Manifest, Predictor
from models.spec.job import JobSpec
from models.training.callbacks import Callback, HistoryBuffer
from models.training.history import FitStage, HistoryRecord
from models.validation.partition import Partition, partition_table


class TrainedModel(NamedTuple):
    """All that a job produces."""

    predictor: Predictor
    metrics: Metrics
    equations: Sequence[Equation]
    importance: dict[str, float]
    warnings: list[GradfitWarning]
    best_epoch: int | None
    training_rows: int
    validation_rows: int
    comparison: list[Candidate] | None
    history: list[HistoryRecord] | None
    """The winner's history, if the one that was reported belongs to a candidate that lost."""


def train(
    table: pa.Table,
    profiles: Sequence[ColumnProfile],
    spec: JobSpec,
    device: torch.device,
    callback: Callback,
    *,
    validation_rows: int = 0,
    warm_start: Predictor | None = None,
) -> TrainedModel:
    """Validate the job's candidates, select one, and fit it for serving.

    `spec` comes from `plan_job`. The table's last `validation_rows` are a validation dataset's.
    """
    columns = {column.name: column for column in profiles}
    known_target = warm_start.manifest.target if warm_start else None
    partition = partition_table(
        table, columns[spec.target], spec, validation_rows=validation_rows, known=known_target
    )
    specs = plan_candidates(spec, profiles, table.num_rows - validation_rows)
    fits = len(specs) * (partition.folds or 1) + needs_refit(spec)
    stage = FitStage(fit=0, fits=fits, epochs=specs[-1].training.epochs or 1)
    inputs = [columns[name] for name in spec.features or ()]
    validator = CrossValidator(table, inputs, partition, device, callback, stage, warm_start)

    # The last candidate is the slowest, so it is the one whose history is reported live.
    buffers = [HistoryBuffer(callback) for _ in specs[:-1]]
    candidates = list(map(validator.validate, specs, [*buffers, callback]))
    selection = get_family(spec.model.type).select(
        candidates[0].manifest, [candidate.held_out for candidate in candidates]
    )
    winner = candidates[selection.winner]
    labelled, fit = winner.finish()

    manifest = _final_manifest(fit.predictor.manifest, winner)
    network, preprocessor, target = fit.predictor.network, manifest.preprocessor, manifest.target
    on_training_rows = Predictions(labelled, fit.predictor.predict_encoded(fit.training))
    leakage = find_leakage(table, labelled, preprocessor, spec.task == "classification")
    return TrainedModel(
        predictor=Predictor(manifest, network),
        metrics=_measure(manifest.scorer, partition, on_training_rows, selection.held_out),
        equations=fit.equations,
        importance=measure_importance(network, preprocessor, target, fit.training),
        warnings=leakage + fit.warnings,
        best_epoch=winner.best_epoch,
        training_rows=len(labelled.rows),
        validation_rows=sum(len(fold.y_pred) for fold in winner.held_out),
        comparison=[_describe(c, c is winner) for c in candidates] if buffers else None,
        history=buffers[selection.winner].records if selection.winner < len(buffers) else None,
    )


def _final_manifest(manifest: Manifest, winner: Validated) -> Manifest:
    """Add the intervals, and restore the job's own training settings, which a fit may shorten."""
    spec = manifest.spec.model_copy(update={"training": winner.spec.training})
    calibration = None
    if winner.held_out and spec.task == "regression":
        labelled, y_pred = Predictions.concatenate(winner.held_out)
        calibration = calibrate(labelled.y, y_pred[:, 0])
    return manifest.replace(spec=spec, calibration=calibration)


def _measure(
    scorer: Scorer, partition: Partition, training: Predictions, held_out: list[Predictions]
) -> Metrics:
    train = scorer.score(training)
    train_baseline = scorer.score(scorer.baseline(training.labelled, fitted_on=training.labelled))
    if not held_out:
        return Metrics(train=train, baseline=SplitScores(train=train_baseline))
    validation, by_fold = scorer.score_folds(held_out)
    baselines = [
        scorer.baseline(fold.labelled, fitted_on=partition.training(number))
        for number, fold in enumerate(held_out)
    ]
    return Metrics(
        train=train,
        validation=validation,
        folds=[scalar_metrics(fold) for fold in by_fold] or None,
        spread=summarise_folds(by_fold, np.std) if by_fold else None,
        baseline=SplitScores(train=train_baseline, validation=scorer.score_folds(baselines)[0]),
    )


def _describe(candidate: Validated, is_served: bool) -> Candidate:
    scores, _ = candidate.manifest.scorer.score_folds(candidate.held_out)
    return Candidate(
        type=candidate.spec.model.type,
        validation=scalar_metrics(scores),
        seconds=candidate.seconds,
        served=is_served,
    )
