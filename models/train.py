"""A planned job from start to end: a table in; a predictor, its metrics and its warnings out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import torch

from models.cells import Floats
from models.columns import Column
from models.encoding import encode_rows
from models.equations import Equation
from models.errors import Notice
from models.evaluation import evaluate, evaluate_constant
from models.explanation import measure_importance
from models.fit import Fit, Fitter, settle
from models.intervals import calibrate
from models.leakage import find_leakage
from models.memory import rows_per_block
from models.metrics import Metrics, SplitScores
from models.predictor import Manifest, Predictor
from models.preprocessing import fit_encoder
from models.rows import Rows
from models.spec import JobSpec
from models.target import Labelled, Target, split_table, training_weights
from models.training.checkpoint import Monitor


class Trained(NamedTuple):
    predictor: Predictor
    metrics: Metrics
    equations: list[Equation]
    importance: list[float]
    warnings: list[Notice]
    best_epoch: int | None
    training_rows: int
    validation_rows: int


class _HeldOut(NamedTuple):
    truth: Labelled
    responses: Floats
    """From weights that did not train on these rows."""


def train(
    table: pa.Table,
    columns: Sequence[Column],
    spec: JobSpec,
    device: torch.device,
    monitor: Monitor,
) -> Trained:
    """`spec` comes from `plan_job`."""
    by_name = {column.name: column for column in columns}
    target, everything, training, validation = split_table(table, by_name[spec.target], spec)
    trainer = _Trainer(table, [by_name[name] for name in spec.features or ()], target, device)
    served = everything if spec.refits else training
    if spec.refits and spec.model.is_ensemble:
        # Its own folds let an ensemble learn from every row and still be validated.
        training, validation = everything, None
    fit, rows, held_out = trainer.fit(spec, training, validation, monitor)
    if served is not training:
        del rows  # before the next copy of the table is made
        fit, rows, _ = trainer.fit(fit.predictor.manifest.spec, served, None, Monitor())

    manifest = fit.predictor.manifest
    metrics = Metrics(
        train=evaluate(manifest, served, fit.predictor.predict_rows(rows)),
        validation=held_out and evaluate(manifest, *held_out),
        baseline=SplitScores(
            train=evaluate_constant(manifest, served, fitted_on=served),
            validation=held_out and evaluate_constant(manifest, held_out.truth, fitted_on=training),
        ),
    )
    if held_out and not target.classes:
        calibration = calibrate(held_out.truth.values, held_out.responses[:, 0])
        manifest = manifest.model_copy(update={"calibration": calibration})
    return Trained(
        predictor=Predictor(manifest, fit.predictor.network),
        metrics=metrics,
        equations=fit.equations,
        importance=measure_importance(fit.predictor, rows),
        warnings=find_leakage(table, served, manifest.encoder, bool(target.classes)) + fit.warnings,
        best_epoch=fit.best_epoch,
        training_rows=len(served.rows),
        validation_rows=len(held_out.responses) if held_out else 0,
    )


@dataclass(frozen=True)
class _Trainer:
    table: pa.Table
    inputs: list[Column]
    target: Target
    device: torch.device

    def fit(
        self, spec: JobSpec, training: Labelled, validation: Labelled | None, monitor: Monitor
    ) -> tuple[Fit, Rows, _HeldOut | None]:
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
        if validation and held:
            return fit, rows, _HeldOut(validation, fit.predictor.predict_rows(held))
        if fit.fold_outputs is not None:
            blocks = torch.split(fit.fold_outputs, rows_per_block(manifest.loss.outputs))
            return fit, rows, _HeldOut(training, fit.predictor.respond_to_all(blocks, len(rows)))
        return fit, rows, None

    def _scaled_target(self, spec: JobSpec, training: Labelled) -> Target:
        """A network learns a standardised target far better; a linear model has no need."""
        as_it_is = spec.model.type == "linear" or spec.preprocessing.scaling == "none"
        if as_it_is or spec.model.loss in ("log", "poisson"):
            return self.target
        shift, scale = float(training.values.mean()), float(training.values.std()) or 1.0
        return self.target.model_copy(update={"shift": shift, "scale": scale})
