"""The fits of one job: one for each fold of each candidate, and a refit of the winner."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import torch

from models.data.schema import Profiles
from models.data.target import LabelledRows
from models.evaluation.estimate import Estimate
from models.evaluation.scoring import LabelledPredictions
from models.families.base import get_family
from models.families.fitting import FitResult, FitTask
from models.features.preprocessor import Preprocessor
from models.predictor import Manifest, Predictor
from models.spec.job import JobSpec
from models.training.callbacks import Callback, UnrecordedFit
from models.training.history import FitStage
from models.validation.partition import Partition, partition_table


class Fit(NamedTuple):
    """One fit, and the rows that it learnt from."""

    labelled: LabelledRows
    result: FitResult


class CandidateResult(NamedTuple):
    """A candidate that has been fitted on every fold."""

    spec: JobSpec
    partition: Partition
    manifest: Manifest
    """The manifest of the first fold's fit."""
    estimate: Estimate
    best_epoch: int | None
    """The best epoch of the first fold's fit."""
    seconds: float
    final_fit: Callable[[], Fit]
    """A function that gives the fit to serve, by refitting on all rows if the job says so."""


def needs_refit(spec: JobSpec) -> bool:
    """Whether the served weights come from one more fit, after those that validate them."""
    return spec.refits and not get_family(spec.model.type).validates_itself(spec)


@dataclass
class CrossValidator:
    """Runs a job's fits in turn. Each has its own preprocessing, from its own training rows."""

    table: pa.Table
    columns: Profiles
    validation_rows: int
    """The number of rows at the table's end that come from a validation dataset."""
    device: torch.device
    callback: Callback
    stage: FitStage
    """The job's progress: the current fit, and the number that it expects to make."""
    warm_start: Predictor | None
    started: float = field(default_factory=time.monotonic)

    def validate(self, spec: JobSpec, recorder: Callback | None = None) -> CandidateResult:
        """Fit a candidate on each fold, or once if there is none. `recorder` follows the first."""
        started = time.monotonic()
        partition = partition_table(
            self.table,
            self.columns[spec.target],
            spec,
            validation_rows=self.validation_rows,
            known=self.warm_start.manifest.target if self.warm_start else None,
        )
        held_out: list[LabelledPredictions] = []
        best_epochs: list[int | None] = []

        def fit_fold(
            spec: JobSpec, number: int, callback: Callback | None, previous: Predictor | None = None
        ) -> Fit:
            training = partition.training(number)
            validation = partition.held_out(number) if partition.folds else None
            result = self._fit(spec, partition, training, validation, callback, previous)
            best_epochs.append(result.best_epoch)
            if validation and result.validation:
                y_pred = result.predictor.predict_encoded(result.validation)
                held_out.append(LabelledPredictions(validation, y_pred))
            elif result.out_of_fold is not None:
                held_out.append(LabelledPredictions(training, result.out_of_fold))
            return Fit(training, result)

        first = fit_fold(spec, 0, recorder)
        predictor, bias = first.result.predictor, first.result.bias
        manifest = predictor.manifest
        # Choosing hyperparameters can cost many fits, so later fits keep the first one's. Only in
        # folds that the user asked for does each choose afresh, as nested cross-validation does.
        is_nested = spec.validation.folds and not spec.validation.adaptive
        later_spec = spec if is_nested else spec.model_copy(update={"model": manifest.spec.model})
        final_fit = self._make_final_fit(later_spec, partition, first, best_epochs)
        del first  # unless they are served, its encoded rows make room for the next fold's
        for number in range(1, partition.folds):
            fit_fold(later_spec, number, None, predictor)
        estimate = Estimate(held_out, bias)
        seconds = time.monotonic() - started
        return CandidateResult(
            spec, partition, manifest, estimate, best_epochs[0], seconds, final_fit
        )

    def report_last_fit(self) -> None:
        """Correct the job's progress, if it has needed fewer fits than it expected."""
        if self.stage.fit < self.stage.fits:
            self.callback.on_fit_begin(self.stage._replace(fits=self.stage.fit))

    def _make_final_fit(
        self, spec: JobSpec, partition: Partition, first: Fit, best_epochs: list[int | None]
    ) -> Callable[[], Fit]:
        """A function that gives the final fit, and keeps only as much of `first` as that needs."""
        if not needs_refit(spec):
            return lambda: first
        if quick_refit := first.result.quick_refit:

            def refit_quickly() -> Fit:
                self._begin_fit(spec)
                return Fit(*quick_refit(UnrecordedFit(self.callback)))

            return refit_quickly
        previous = first.result.predictor
        return lambda: self._refit(spec, partition, previous, best_epochs)

    def _refit(
        self,
        spec: JobSpec,
        partition: Partition,
        previous: Predictor,
        best_epochs: list[int | None],
    ) -> Fit:
        stopped_at = [epoch for epoch in best_epochs if epoch]
        if stopped_at and not get_family(spec.model.type).has_inner_folds(spec):
            # No rows are left to stop by, so it runs for as long as was best in validation.
            epochs = round(sum(stopped_at) / len(stopped_at))
            spec = spec.updated("training", epochs=epochs, early_stopping=False)
        result = self._fit(spec, partition, partition.labelled, None, None, previous)
        return Fit(partition.labelled, result)

    def _fit(
        self,
        spec: JobSpec,
        partition: Partition,
        training: LabelledRows,
        validation: LabelledRows | None,
        recorder: Callback | None,
        previous: Predictor | None = None,
    ) -> FitResult:
        task = FitTask(
            manifest=self._fit_manifest(self._begin_fit(spec), partition, training),
            table=self.table,
            training=training,
            validation=validation,
            device=self.device,
            callback=recorder or UnrecordedFit(self.callback),
            warm_start=self.warm_start.network if self.warm_start else None,
            previous=previous,
        )
        return get_family(spec.model.type).fit(task)

    def _begin_fit(self, spec: JobSpec) -> JobSpec:
        """Report the next fit, and give it an even share of what is left of any time budget."""
        self.callback.check_interrupt()
        fit = self.stage.fit + 1
        self.stage = self.stage._replace(fit=fit, fits=max(self.stage.fits, fit))
        self.callback.on_fit_begin(self.stage)
        budget = spec.training.time_budget
        if budget is None:
            return spec
        seconds_left = max(budget - (time.monotonic() - self.started), 1e-3)
        fits_left = self.stage.fits - fit + 1
        return spec.updated("training", time_budget=seconds_left / fits_left)

    def _fit_manifest(
        self, spec: JobSpec, partition: Partition, training: LabelledRows
    ) -> Manifest:
        """Fit the preprocessor and the target transform, unless a warm start brings its own."""
        if self.warm_start:
            return self.warm_start.manifest.replace(spec=spec, calibration=None, forecast=None)
        family = get_family(spec.model.type)
        inputs = [self.columns[name] for name in spec.features or ()]
        options = family.encoding_options(spec)
        transform = family.target_transform(spec, training.y)
        return Manifest(
            spec=spec,
            preprocessor=Preprocessor.fit(inputs, self.table, training.rows, options),
            target=partition.target.model_copy(update={"transform": transform}),
        )
