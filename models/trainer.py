"""The fits of one job, each with its own preprocessing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import torch

from models.columns import Column
from models.encoding import encode_rows
from models.evaluation import Answered
from models.fit import Fit, Fitter, settle
from models.history import Stage
from models.memory import rows_per_block
from models.partition import Partition
from models.predictor import Manifest, Predictor
from models.preprocessing import fit_encoder
from models.rows import Rows
from models.spec import JobSpec
from models.target import Labelled, Target, training_weights
from models.training.checkpoint import Monitor


class Run(NamedTuple):
    fit: Fit
    rows: Rows | None
    """The encoded training rows, kept only if the fit may be served."""
    held_out: Answered | None


class Validated(NamedTuple):
    spec: JobSpec
    first: Run
    held_out: list[Answered]
    best_epochs: list[int]
    seconds: float


def refits_apart(spec: JobSpec) -> bool:
    return spec.refits and not spec.validates_by_members


@dataclass
class Trainer:
    table: pa.Table
    inputs: Sequence[Column]
    partition: Partition
    device: torch.device
    monitor: Monitor
    stage: Stage
    start: Predictor | None
    began: float = field(default_factory=time.monotonic)

    def validate(self, spec: JobSpec, recorder: Monitor) -> Validated:
        """Fit once for each fold, or once if there is none. `recorder` follows the first fit."""
        began, partition, serves = time.monotonic(), self.partition, not refits_apart(spec)
        held = partition.held_out() if partition.folds else None
        first = self._fit(spec, partition.training(), held, recorder, keep=serves)
        held_out, best_epochs = [first.held_out], [first.fit.best_epoch]
        for fold in range(1, partition.folds):
            run = self._fit(spec, partition.training(fold), partition.held_out(fold), Monitor())
            held_out.append(run.held_out)
            best_epochs.append(run.fit.best_epoch)
        return Validated(
            spec,
            first,
            [fold for fold in held_out if fold],
            [epoch for epoch in best_epochs if epoch],
            time.monotonic() - began,
        )

    def serve(self, validated: Validated) -> Run:
        """The first fit, or a last one on all rows."""
        spec = validated.spec
        if not refits_apart(spec):
            return validated.first
        if not spec.validation.folds:
            spec = spec.model_copy(
                update={"model": validated.first.fit.predictor.manifest.spec.model}
            )
        if validated.best_epochs and not spec.model.is_ensemble:
            # No rows are left to stop by, so it runs as long as was best for the others.
            epochs = round(sum(validated.best_epochs) / len(validated.best_epochs))
            spec = spec.with_training(epochs=epochs, early_stopping=False)
        return self._fit(spec, self.partition.everything, None, Monitor(), keep=True)

    def _fit(
        self,
        spec: JobSpec,
        training: Labelled,
        validation: Labelled | None,
        recorder: Monitor,
        keep: bool = False,
    ) -> Run:
        manifest = self._manifest(self._begin(spec), training)

        def encode(part: Labelled) -> Rows:
            weights = training_weights(part, manifest.target, spec, like=training)
            return encode_rows(self.table, part, weights, manifest, self.device)

        rows, held = encode(training), encode(validation) if validation else None
        start = self.start.network if self.start else None
        fit = Fitter(settle(manifest, rows), rows, held, recorder, start).fit()
        answered = None
        if validation and held:
            answered = Answered(validation, fit.predictor.predict_rows(held))
        elif fit.fold_outputs is not None:
            blocks = torch.split(fit.fold_outputs, rows_per_block(manifest.loss.outputs))
            answered = Answered(training, fit.predictor.respond_to_all(blocks, len(rows)))
        return Run(fit, rows if keep else None, answered)

    def _begin(self, spec: JobSpec) -> JobSpec:
        """Announce the next fit, and give it an even share of what is left of a time budget."""
        fits_left = self.stage.fits - self.stage.fit
        self.stage = self.stage._replace(fit=self.stage.fit + 1)
        self.monitor.begin_fit(self.stage)
        if (budget := spec.training.time_budget) is None:
            return spec
        left = max(budget - (time.monotonic() - self.began), 1e-3)
        return spec.with_training(time_budget=left / fits_left)

    def _manifest(self, spec: JobSpec, training: Labelled) -> Manifest:
        if self.start:
            encoder, target = self.start.manifest.encoder, self.start.manifest.target
        else:
            encoder = fit_encoder(self.table, training.rows, self.inputs, spec)
            target = _scaled(self.partition.target, spec, training)
        return Manifest(spec=spec, encoder=encoder, target=target)


def _scaled(target: Target, spec: JobSpec, training: Labelled) -> Target:
    """A network learns a standardised target far better; a linear model has no need."""
    as_it_is = spec.model.type == "linear" or spec.preprocessing.scaling == "none"
    if as_it_is or spec.model.loss in ("log", "poisson"):
        return target
    shift, scale = float(training.values.mean()), float(training.values.std()) or 1.0
    return target.model_copy(update={"shift": shift, "scale": scale})
