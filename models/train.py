"""A planned job from start to end: a table in; a predictor, its metrics and its warnings out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from models.cells import Floats
from models.columns import Column
from models.encoding import encode_rows
from models.equations import Equation
from models.errors import Notice
from models.fit import Fit, Fitter, settle
from models.leakage import find_leakage
from models.memory import rows_per_block
from models.metrics import Metrics, Scores, SplitScores, score_classification, score_regression
from models.predictor import Manifest, Predictor
from models.preprocessing import fit_encoder
from models.rows import Rows
from models.spec import JobSpec
from models.splits import hold_out
from models.target import Labelled, Target, read_target, training_weights
from models.training.checkpoint import Monitor


class Trained(NamedTuple):
    predictor: Predictor
    metrics: Metrics
    equations: list[Equation]
    warnings: list[Notice]
    best_epoch: int | None
    training_rows: int
    validation_rows: int


class Split(NamedTuple):
    target: Target
    everything: Labelled
    training: Labelled
    validation: Labelled | None


def split_table(table: pa.Table, target_column: Column, spec: JobSpec) -> Split:
    target, labelled = read_target(table, target_column, spec)
    classes = labelled.values.astype(np.int64) if target.classes else None
    fraction = spec.validation.fraction if spec.validation else 0
    held = hold_out(len(labelled.rows), fraction, spec.seed, classes)
    if not held.any():
        return Split(target, labelled, labelled, None)
    return Split(target, labelled, labelled.where(~held), labelled.where(held))


def train(
    table: pa.Table,
    columns: Sequence[Column],
    spec: JobSpec,
    device: torch.device,
    monitor: Monitor,
) -> Trained:
    """`spec` comes from `plan_job`."""
    by_name = {column.name: column for column in columns}
    split = split_table(table, by_name[spec.target], spec)
    trainer = _Trainer(table, [by_name[name] for name in spec.features or ()], split.target, device)

    served = split.everything if spec.refits else split.training
    # An ensemble's own folds let it learn from every row and still be validated.
    by_folds = spec.refits and spec.model.is_ensemble
    first, held = (served, None) if by_folds else (split.training, split.validation)
    fit, on_training, on_validation = trainer.fit(spec, first, held, monitor)
    if first is not served:
        fit, on_training, _ = trainer.fit(fit.predictor.manifest.spec, served, None, Monitor())

    metrics = Metrics(
        train=on_training.model,
        validation=on_validation and on_validation.model,
        baseline=SplitScores(
            train=on_training.constant, validation=on_validation and on_validation.constant
        ),
    )
    encoder = fit.predictor.manifest.encoder
    leaks = find_leakage(table, served, encoder, classify=split.target.classes is not None)
    return Trained(
        predictor=fit.predictor,
        metrics=metrics,
        equations=fit.equations,
        warnings=[*leaks, *fit.warnings],
        best_epoch=fit.best_epoch,
        training_rows=len(served.rows),
        validation_rows=len(served.rows) if by_folds else len(held.rows) if held else 0,
    )


class _Scored(NamedTuple):
    model: Scores
    constant: Scores


@dataclass(frozen=True)
class _Trainer:
    table: pa.Table
    inputs: list[Column]
    target: Target
    device: torch.device

    def fit(
        self,
        spec: JobSpec,
        training: Labelled,
        validation: Labelled | None,
        monitor: Monitor,
    ) -> tuple[Fit, _Scored, _Scored | None]:
        manifest = Manifest(
            spec=spec,
            encoder=fit_encoder(self.table, training.rows, self.inputs, spec),
            target=self._scaled_target(spec, training),
        )

        def encode(part: Labelled) -> Rows:
            weights = training_weights(part, self.target, spec, like=training)
            return encode_rows(self.table, part, weights, manifest, self.device)

        rows, held = encode(training), encode(validation) if validation else None
        fit = Fitter(settle(manifest, rows), rows, held, monitor).fit()
        constant = _constant_response(fit.predictor.manifest, training)

        def score(part: Labelled, responses: Floats) -> _Scored:
            return _Scored(
                _score(fit.predictor.manifest, part, responses),
                _score(fit.predictor.manifest, part, np.broadcast_to(constant, responses.shape)),
            )

        on_training = score(training, fit.predictor.predict_rows(rows))
        if validation and held:
            return fit, on_training, score(validation, fit.predictor.predict_rows(held))
        if fit.folds and spec.refits:
            blocks = torch.split(fit.folds.outputs(), rows_per_block(manifest.loss.outputs))
            return (
                fit,
                on_training,
                score(training, fit.predictor.respond_to_all(blocks, len(rows))),
            )
        return fit, on_training, None

    def _scaled_target(self, spec: JobSpec, training: Labelled) -> Target:
        """A network learns a standardised target far better; a linear model has no need."""
        as_it_is = spec.model.type == "linear" or spec.preprocessing.scaling == "none"
        if as_it_is or spec.model.loss in ("log", "poisson"):
            return self.target
        shift, scale = float(training.values.mean()), float(training.values.std()) or 1.0
        return self.target.model_copy(update={"shift": shift, "scale": scale})


def _constant_response(manifest: Manifest, training: Labelled) -> Floats:
    values = torch.from_numpy(training.values)[:, None]
    weights = np.ones(len(values)) if training.weights is None else training.weights
    loss = manifest.loss_in_own_units
    best: Floats = loss.response(loss.best_constant(values, torch.tensor(weights)[:, None])).numpy()
    return best


def _score(manifest: Manifest, truth: Labelled, responses: Floats) -> Scores:
    if manifest.target.classes:
        return score_classification(truth, responses, manifest.target.classes)
    loss, predicted = manifest.loss_in_own_units, torch.tensor(responses)
    losses = loss.value(loss.link(predicted), torch.from_numpy(truth.values)[:, None])
    return score_regression(truth, responses[:, 0], losses[:, 0].numpy())
