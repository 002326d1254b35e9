"""A trained model: its preprocessor, its network and its target, behind one call."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from models.data.arrays import FloatArray, stack_blocks
from models.data.batch import InputBatch, as_floats
from models.data.target import LabelledRows, Target, loss_weights
from models.data.tensors import EncodedRows, to_host
from models.errors import MAX_REPORTED, CellError, InvalidInputError
from models.evaluation.attribution import Explanation, explain
from models.evaluation.estimate import Estimate
from models.evaluation.intervals import Calibration, ForecastCalibration
from models.evaluation.scoring import LabelledPredictions, Scorer
from models.features.preprocessor import Features, Preprocessor
from models.network import Network
from models.spec.job import JobSpec
from models.training.losses import Loss, build_loss

# The limits of the held-out predictions that are stored with a model.
MAX_STORED_ROWS = 10_000
MAX_STORED_CELLS = 2**18


class Manifest(BaseModel, frozen=True):
    """Everything about a model but its weights."""

    spec: JobSpec
    preprocessor: Preprocessor
    target: Target
    calibration: Calibration | None = None
    forecast: ForecastCalibration | None = None
    """Takes the place of `calibration` for rows that are dated after the training rows."""

    @cached_property
    def loss(self) -> Loss:
        """The loss in the network's units, which is the one that it is trained on."""
        return self._build_loss(self.target.transform.unit)

    @property
    def loss_unit(self) -> float:
        """The factor that turns a value of `loss` into the target's own units."""
        return self.target.transform.unit**self.loss.degree

    @property
    def lower_bound(self) -> float | None:
        """The least value that the model may predict."""
        return 0.0 if self.spec.model.non_negative else self.loss.lower_bound

    def with_loss_weights(self, labelled: LabelledRows) -> LabelledRows:
        """The rows, weighted as the loss weights them: by sample weight and by class weight."""
        return labelled._replace(weights=loss_weights(labelled, self.target, self.spec, labelled))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.target, self._build_loss(1.0))

    def _build_loss(self, unit: float) -> Loss:
        return build_loss(self.spec.model, len(self.target.classes or ()), unit)

    def replace(self, **fields: Any) -> "Manifest":
        """A copy with other fields. `model_copy` would keep the cached loss of the old ones."""
        kept = {name: getattr(self, name) for name in Manifest.model_fields}
        return Manifest(**kept | fields)


class Prediction(NamedTuple):
    """A model's answer for a batch."""

    y_pred: FloatArray
    """(rows, 1) predicted numbers, or (rows, classes) probabilities."""
    features: Features
    batch: InputBatch


@dataclass(frozen=True)
class Predictor:
    """A model that is ready to serve. Its network is frozen, and records no gradients."""

    manifest: Manifest
    network: Network
    held_out: LabelledPredictions | None = None
    """A sample of the validation rows, with their held-out predictions."""

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)

    @cached_property
    def size(self) -> int:
        """The number of weights, which is also about the work that one row takes."""
        return self.network.size

    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, batch: InputBatch) -> Prediction:
        """Encode a batch of inputs, and predict its target."""
        features = self.manifest.preprocessor.transform(batch)
        y_pred = self._from_outputs(self.network.forward_arrays(features.numbers, features.codes))
        if np.count_nonzero(np.isfinite(y_pred)) < y_pred.size:
            raise _overflow_error(y_pred)
        return Prediction(y_pred, features, batch)

    def intervals(self, prediction: Prediction, level: float) -> FloatArray:
        """(rows, 2): bounds that hold the true value in a share `level` of rows."""
        calibration, forecast = self.manifest.calibration, self.manifest.forecast
        if calibration is None:
            raise InvalidInputError(
                "interval_unavailable",
                "Intervals are for a regression that was trained with held-out rows.",
            )
        y_pred = prediction.y_pred[:, 0]
        half_widths = calibration.half_widths(y_pred, level)
        if forecast:
            days = as_floats(prediction.batch.others[forecast.column])
            later = ~(days <= forecast.last_day)  # a row with no date may be a later one
            if later.any():
                half_widths[later] = forecast.half_widths(y_pred[later], days[later], level)
        if prediction.features.extrapolation is not None:
            # Held-out errors say nothing about inputs this far out. So we assume that an input one
            # whole range beyond its training values can move the target by its whole range too.
            half_widths += prediction.features.extrapolation * calibration.target_range
        bounds: FloatArray = np.column_stack([y_pred - half_widths, y_pred + half_widths])
        lower_bound = self.manifest.lower_bound
        return bounds if lower_bound is None else bounds.clip(min=lower_bound)

    def explain(self, prediction: Prediction) -> Explanation:
        """Each input column's contribution to each row of a prediction."""
        numbers = torch.from_numpy(prediction.features.numbers).to(self.network.dtype)
        codes = torch.from_numpy(prediction.features.codes)
        manifest = self.manifest
        explanation = explain(self.network, manifest.preprocessor, manifest.target, numbers, codes)
        if not manifest.spec.model.non_negative or manifest.loss.has_link:
            return explanation
        # Where a prediction was raised to 0, the columns share the rise, so that they still add up.
        base_values, contributions = explanation
        rise = -(base_values + contributions.sum(axis=1)).clip(max=0)
        sizes = np.abs(contributions) + np.finfo(np.float64).tiny
        shares = sizes / sizes.sum(axis=1, keepdims=True)
        return Explanation(base_values, contributions + rise[:, None] * shares)

    def predict_encoded(self, rows: EncodedRows) -> FloatArray:
        """`y_pred` for rows that have already been encoded, on whichever device they are."""
        blocks = rows.blocks(self.network.block_rows)
        outputs = (self.network(block.numbers, block.codes) for block in blocks)
        return self.predictions_from(outputs, len(rows))

    def predictions_from(self, outputs: Iterable[Tensor], rows: int) -> FloatArray:
        """`y_pred` from the network's outputs for `rows` rows, given a block at a time."""
        blocks = (self._from_outputs(to_host(block).numpy()) for block in outputs)
        return stack_blocks(blocks, rows, self.manifest.target.prediction_width)

    def _from_outputs(self, outputs: FloatArray) -> FloatArray:
        loss = self.manifest.loss
        if loss.has_link:
            outputs = loss.inverse_link(torch.from_numpy(outputs)).numpy()
        y_pred = self.manifest.target.transform.inverse(outputs)
        return np.maximum(y_pred, 0) if self.manifest.spec.model.non_negative else y_pred


def sample_to_store(estimate: Estimate) -> LabelledPredictions | None:
    """A bounded random sample of held-out predictions, to keep with their model."""
    if not estimate.folds:
        return None
    labelled, y_pred = estimate.pooled
    rows = np.arange(len(y_pred))
    max_rows = min(MAX_STORED_ROWS, MAX_STORED_CELLS // y_pred.shape[1])
    if len(rows) > max_rows:
        rows = np.sort(np.random.default_rng(0).choice(len(rows), max_rows, replace=False))
    rows = rows[np.isfinite(y_pred[rows]).all(axis=1)]
    weights = None if labelled.weights is None else labelled.weights[rows]
    sample = LabelledRows(labelled.rows[rows], labelled.y[rows], weights)
    return LabelledPredictions(sample, y_pred[rows]) if len(rows) else None


def _overflow_error(y_pred: FloatArray) -> InvalidInputError:
    rows = np.flatnonzero(~np.isfinite(y_pred).all(axis=1))[:MAX_REPORTED]
    return InvalidInputError(
        "values_too_large",
        "Some rows hold values so far beyond the training data that the prediction overflows.",
        [CellError(row=row, message="The prediction is not finite.") for row in rows.tolist()],
    )
