"""Running a planned job: a table in; a predictor, its metrics and its warnings out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from models.data.batch import as_floats
from models.data.schema import ColumnProfile
from models.errors import GradfitWarning
from models.evaluation.attribution import measure_importance
from models.evaluation.equations import Equation
from models.evaluation.estimate import Estimate
from models.evaluation.intervals import Calibration, ForecastCalibration, calibrate
from models.evaluation.leakage import find_leakage
from models.evaluation.metrics import Candidate, Metrics, SplitScores, scalar_metrics
from models.evaluation.scoring import LabelledPredictions, Scorer, summarise_folds
from models.evaluation.skill import check_skill
from models.families.base import get_family
from models.features.outliers import find_outliers, find_target_outliers, outlier_warnings
from models.pipeline import shift
from models.pipeline.cross_validation import CandidateResult, CrossValidator, needs_refit
from models.pipeline.plan import plan_candidates
from models.pipeline.selection import SelectionResult, select_model, validate_again
from models.predictor import Manifest, Predictor, sample_to_store
from models.spec.job import JobSpec
from models.training.callbacks import Callback, HistoryBuffer
from models.training.history import FitStage, HistoryRecord
from models.validation.summary import ValidatedBy, ValidationSummary, summarise_validation

_SPLIT_REPEATS = GradfitWarning(
    code="repeated_rows",
    message="The table holds copies of its rows, and this validation puts some on both sides, so "
    "its metrics flatter the model. Set validation.adaptive to true to keep copies together.",
)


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
    validated_by: ValidatedBy | None
    validation_summary: str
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
    specs = plan_candidates(spec, profiles, table.num_rows - validation_rows)
    time_column = entity_column = None
    if shift.checks_for_shift(spec):
        time_column = shift.find_time_column(table, columns, spec)
        entity_column = shift.find_entity_column(table, columns, spec)
    fits = _count_fits(specs, [time_column, entity_column])
    stage = FitStage(fit=0, fits=fits, epochs=specs[-1].training.epochs or 1)
    validator = CrossValidator(table, columns, validation_rows, device, callback, stage, warm_start)

    # The last candidate is the slowest, so it is the one whose history is reported live.
    buffers = [HistoryBuffer(callback) for _ in specs[:-1]]
    selection = select_model(validator, spec, specs, [*buffers, callback], time_column)
    winner = selection.planned_winner
    new_groups = validate_again(validator, winner, group=entity_column) if entity_column else None
    labelled, fit = winner.final_fit()
    validator.report_last_fit()

    manifest = _final_manifest(fit.predictor.manifest, selection, table)
    network, preprocessor, target = fit.predictor.network, manifest.preprocessor, manifest.target
    on_training_rows = LabelledPredictions(labelled, fit.predictor.predict_encoded(fit.training))
    metrics = _measure(manifest.scorer, selection, on_training_rows, new_groups)
    held_out = selection.evaluated_winner.estimate
    summary = _summarise(selection, manifest.scorer)
    warnings = find_leakage(table, labelled, preprocessor, spec.task == "classification")
    warnings += _check_outliers(table, manifest) + _check_estimate(manifest, selection, metrics)
    return TrainedModel(
        predictor=Predictor(manifest, network, sample_to_store(held_out)),
        metrics=metrics,
        equations=fit.equations,
        importance=measure_importance(network, preprocessor, target, fit.training),
        warnings=warnings + fit.warnings,
        best_epoch=winner.best_epoch,
        training_rows=len(labelled.rows),
        validation_rows=selection.estimate.rows,
        validated_by=summary.validated_by,
        validation_summary=summary.sentence,
        comparison=_compare(selection) if buffers else None,
        history=buffers[selection.winner].records if selection.winner < len(buffers) else None,
    )


def _count_fits(specs: Sequence[JobSpec], shift_columns: Sequence[str | None]) -> int:
    """The number of fits to expect: every fold, a check for each kind of shift, and a refit."""
    folds = sum(candidate.validation.folds or 1 for candidate in specs)
    checks = sum(1 for column in shift_columns if column is not None)
    refits = 1 if needs_refit(specs[-1]) else 0
    return folds + checks + refits


def _final_manifest(manifest: Manifest, selection: SelectionResult, table: pa.Table) -> Manifest:
    """Add the intervals, and restore the job's own training settings, which a fit may shorten."""
    winner, evaluated = selection.planned_winner, selection.evaluated_winner
    spec = manifest.spec.model_copy(update={"training": winner.spec.training})
    if spec.task != "regression" or not evaluated.estimate.folds:
        return manifest.replace(spec=spec)
    calibration = _calibrate(evaluated.estimate)
    forecast = _calibrate_forecast(evaluated, calibration, manifest, table) if calibration else None
    if forecast:
        # A row that is dated among the training rows is like one that was held out at random.
        calibration = _calibrate(winner.estimate)
    return manifest.replace(spec=spec, calibration=calibration, forecast=forecast)


def _calibrate(estimate: Estimate) -> Calibration | None:
    labelled, y_pred = estimate.pooled
    return calibrate(labelled.y, y_pred[:, 0], estimate.error_scale)


def _calibrate_forecast(
    evaluated: CandidateResult, calibration: Calibration, manifest: Manifest, table: pa.Table
) -> ForecastCalibration | None:
    """The intervals for later rows, if the model was validated by a date that it is also given."""
    name, partition = evaluated.spec.validation.time, evaluated.partition
    dates = [column.name for column in manifest.preprocessor.inputs if column.type == "datetime"]
    if name is None or name not in dates:
        return None
    days = as_floats(table[name])
    horizons = [
        days[partition.held_out(fold).rows].mean()
        - np.nanmax(days[partition.training(fold).rows], initial=-np.inf)
        for fold in range(partition.folds)
    ]
    if not np.isfinite(horizons).all():
        return None
    return ForecastCalibration(
        column=name,
        last_day=np.nanmax(days[partition.served(manifest.spec).rows]),
        horizon=np.mean(horizons),
        calibration=calibration,
    )


def _measure(
    scorer: Scorer,
    selection: SelectionResult,
    training: LabelledPredictions,
    new_groups: CandidateResult | None,
) -> Metrics:
    train = scorer.score(training)
    train_baseline = scorer.score(scorer.baseline(training.labelled, fitted_on=training.labelled))
    if not selection.estimate.folds:
        return Metrics(train=train, baseline=SplitScores(train=train_baseline))
    validation, by_fold = selection.estimate.scores(scorer)
    # An estimate that mixes candidates is in the folds of the first.
    is_mixed = selection.estimate is not selection.evaluated_winner.estimate
    partition = selection.evaluated[0 if is_mixed else selection.winner].partition
    baselines = [
        scorer.baseline(fold.labelled, fitted_on=partition.training(number))
        for number, fold in enumerate(selection.estimate.folds)
    ]
    return Metrics(
        train=train,
        validation=validation,
        folds=[scalar_metrics(fold) for fold in by_fold] or None,
        spread=summarise_folds(by_fold, np.std) if by_fold else None,
        baseline=SplitScores(train=train_baseline, validation=scorer.score_folds(baselines)[0]),
        new_groups=new_groups.estimate.scores(scorer)[0] if new_groups else None,
        group_column=new_groups.spec.validation.group if new_groups else None,
    )


def _summarise(selection: SelectionResult, scorer: Scorer) -> ValidationSummary:
    winner = selection.evaluated_winner
    spec, partition = winner.spec, winner.partition
    summary = summarise_validation(
        spec.validation,
        selection.estimate.rows,
        has_repeats=partition.repeats == "kept together",
        is_out_of_fold=get_family(spec.model.type).validates_itself(spec),
    )
    if not selection.uses_later_rows:
        return summary
    name, title = ("rmse", "RMSE") if spec.task == "regression" else ("log_loss", "log loss")
    at_random = getattr(selection.planned_winner.estimate.scores(scorer)[0], name)
    reason = "since later rows are clearly harder than random ones"
    if at_random is not None:
        reason += f", whose {title} is {at_random:.4g}"
    return summary._replace(sentence=f"{summary.sentence.removesuffix('.')}, {reason}.")


def _check_outliers(table: pa.Table, manifest: Manifest) -> list[GradfitWarning]:
    """A warning for each of a model's features that has outliers, and for its target."""
    spec, preprocessor = manifest.spec, manifest.preprocessor
    suspects = preprocessor.inputs
    if not spec.warm_start and spec.preprocessing.outliers != "ignore":
        # The encoders have searched these very rows, which spares a long table another pass.
        features = preprocessor.numeric_features
        names = {feature.column for feature in features if feature.had_outliers}
        suspects = [column for column in suspects if column.name in names]
    found = find_outliers(table, suspects, spec)
    if in_target := find_target_outliers(table, manifest.target.column, spec):
        found.append(in_target)
    return outlier_warnings(found, spec)


def _check_estimate(
    manifest: Manifest, selection: SelectionResult, metrics: Metrics
) -> list[GradfitWarning]:
    if metrics.validation is None:
        return []
    weighted = manifest.with_loss_weights(selection.estimate.pooled.labelled)
    warnings = check_skill(manifest.scorer, selection.estimate, weighted, metrics.validation)
    if selection.evaluated_winner.partition.repeats == "split":
        warnings.append(_SPLIT_REPEATS)
    return warnings


def _compare(selection: SelectionResult) -> list[Candidate]:
    """An entry for each family: its candidate that is served, or else the one with least loss."""
    winner = selection.evaluated_winner
    comparison = []
    for family in dict.fromkeys(each.spec.model.type for each in selection.evaluated):
        tried = [each for each in selection.evaluated if each.spec.model.type == family]
        is_served = family == winner.spec.model.type
        shown = winner if is_served else min(tried, key=_mean_loss)
        validation = scalar_metrics(shown.estimate.scores(shown.manifest.scorer)[0])
        seconds = sum(
            each.seconds for each in selection.candidates if each.spec.model.type == family
        )
        comparison.append(
            Candidate(type=family, validation=validation, seconds=seconds, served=is_served)
        )
    return comparison


def _mean_loss(candidate: CandidateResult) -> float:
    return candidate.estimate.mean_loss(candidate.manifest.scorer).value
