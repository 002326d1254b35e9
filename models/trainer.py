"""The fits of one job, each with its own preprocessing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from models.cells import FloatArray
from models.columns import Column
from models.encoding import encode_rows, weighted
from models.evaluation import Answered
from models.fit import Fit, Fitter, settle
from models.history import Stage
from models.linear.problem import Expansion
from models.memory import rows_per_block
from models.partition import Partition
from models.predictor import Manifest, Predictor
from models.preprocessing import fit_encoder
from models.rows import Rows
from models.spec import JobSpec
from models.target import Labelled, Target, joined, training_weights
from models.training.checkpoint import Monitor

# From here on, statistics of the training rows are as good as those of all rows.
FEWEST_ROWS_TO_ENCODE_ONCE = 100_000


class EncodedRows(NamedTuple):
    truth: Labelled
    rows: Rows


class Run(NamedTuple):
    fit: Fit
    held_out: Answered | None
    kept: EncodedRows | None
    """The rows that the served weights learn from, be those this fit's or a refit's."""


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
        began, partition = time.monotonic(), self.partition
        held = partition.held_out() if partition.folds else None
        first = self._fit(spec, partition.training(), held, recorder)
        held_out, best_epochs = [first.held_out], [first.fit.best_epoch]
        for fold in range(1, partition.folds):
            parts = partition.training(fold), partition.held_out(fold)
            fit, answered = self._fit(spec, *parts, Monitor())[:2]
            held_out.append(answered)
            best_epochs.append(fit.best_epoch)
        return Validated(
            spec,
            first,
            [fold for fold in held_out if fold],
            [epoch for epoch in best_epochs if epoch],
            time.monotonic() - began,
        )

    def serve(self, validated: Validated) -> Run:
        """The first fit, or a last one on all rows."""
        spec, first = validated.spec, validated.first
        if not refits_apart(spec):
            return first
        manifest, network = first.fit.predictor.manifest, first.fit.predictor.network
        if first.kept:
            self._begin(spec)
            fit = Fitter(
                manifest, first.kept.rows, None, Monitor(), network, _expansion(first)
            ).fit()
            return Run(fit, None, first.kept)
        if not spec.validation.folds:
            spec = spec.model_copy(update={"model": manifest.spec.model})
        if validated.best_epochs and not spec.model.is_ensemble:
            # No rows are left to stop by, so it runs as long as was best for the others.
            epochs = round(sum(validated.best_epochs) / len(validated.best_epochs))
            spec = spec.with_training(epochs=epochs, early_stopping=False)
        return self._fit(spec, self.partition.everything, None, Monitor(), first.fit.predictor)

    def _fit(
        self,
        spec: JobSpec,
        training: Labelled,
        validation: Labelled | None,
        recorder: Monitor,
        near: Predictor | None = None,
    ) -> Run:
        """`near` is a fit to most of the same rows."""
        manifest = self._manifest(self._begin(spec), training)
        rows, held, kept = self._encode(manifest, training, validation)
        start = near if near and _saves_steps(near.manifest, manifest) else self.start
        network = start.network if start else None
        fit = Fitter(settle(manifest, rows), rows, held, recorder, network).fit()
        answered = None
        if validation and held:
            answered = Answered(validation, fit.predictor.predict_rows(held))
        elif fit.fold_outputs is not None:
            blocks = torch.split(fit.fold_outputs, rows_per_block(manifest.loss.outputs))
            answered = Answered(training, fit.predictor.respond_to_all(blocks, len(rows)))
        return Run(fit, answered, kept)

    def _encode(
        self, manifest: Manifest, training: Labelled, validation: Labelled | None
    ) -> tuple[Rows, Rows | None, EncodedRows | None]:
        """The training rows, the held-out ones, and what is worth keeping of them."""
        spec, count = manifest.spec, len(training.rows)

        def weights(part: Labelled, like: Labelled = training) -> FloatArray | None:
            return training_weights(part, manifest.target, spec, like)

        def encode(part: Labelled, own: FloatArray | None) -> Rows:
            return encode_rows(self.table, part, own, manifest, self.device)

        if validation and _may_encode_once(spec, count):
            both = joined([training, validation])
            whole = encode(both, weights(both, like=both))
            held = weighted(whole[count:], weights(validation))
            # The refit must be able to learn every level.
            is_complete = not (held.codes == held.levels).any()
            kept = EncodedRows(both, whole) if is_complete else None
            return weighted(whole[:count], weights(training)), held, kept
        rows = encode(training, weights(training))
        if validation is None:
            return rows, None, EncodedRows(training, rows)
        kept = None if spec.refits else EncodedRows(training, rows)
        return rows, encode(validation, weights(validation)), kept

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


def _may_encode_once(spec: JobSpec, rows: int) -> bool:
    """Whether the refit can go on from the first fit, with its preprocessing."""
    once = spec.refits and not spec.validation.folds
    return spec.is_solved and once and rows >= FEWEST_ROWS_TO_ENCODE_ONCE


def _expansion(first: Run) -> Expansion | None:
    """For the rows that were encoded once: the training ones, and after them the held-out ones."""
    if not (first.fit.expansions and first.kept and first.held_out):
        return None
    (training, held), truth = first.fit.expansions, first.kept.truth
    is_held = np.arange(len(truth.rows)) >= len(truth.rows) - len(first.held_out.responses)
    return training.joined(held, float(np.average(is_held, weights=truth.weights)))


def _saves_steps(near: Manifest, manifest: Manifest) -> bool:
    """Whether starting from the other's weights leads to the same optimum sooner."""
    spec, same_weights = manifest.spec, near.encoder.categories == manifest.encoder.categories
    return spec.is_solved and spec.model.loss == "log" and spec.model.ridge > 0 and same_weights


def _scaled(target: Target, spec: JobSpec, training: Labelled) -> Target:
    """A network learns a standardised target far better; a linear model has no need."""
    as_it_is = spec.model.type == "linear" or spec.preprocessing.scaling == "none"
    if as_it_is or spec.model.loss in ("log", "poisson"):
        return target
    shift, scale = float(training.values.mean()), float(training.values.std()) or 1.0
    return target.model_copy(update={"shift": shift, "scale": scale})
