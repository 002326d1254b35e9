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
from models.data.batch import InputBatch
from models.data.target import Target
from models.data.tensors import EncodedRows, to_host
from models.errors import MAX_REPORTED, CellError, InvalidInputError
from models.evaluation.attribution import Explanation, explain
from models.evaluation.intervals import Calibration
from models.evaluation.scoring import Scorer
from models.features.preprocessor import Features, Preprocessor
from models.network import Network
from models.spec.job import JobSpec
from models.training.losses import Loss, build_loss


class Manifest(BaseModel, frozen=True):
    """Everything about a model but its weights."""

    spec: JobSpec
    preprocessor: Preprocessor
    target: Target
    calibration: Calibration | None = None

    @cached_property
    def loss(self) -> Loss:
        """The loss in the network's units, which is the one that it is trained on."""
        return self._build_loss(self.target.transform.unit)

    @property
    def loss_unit(self) -> float:
        """The factor that turns a value of `loss` into the target's own units."""
        return self.target.transform.unit**self.loss.degree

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


@dataclass(frozen=True)
class Predictor:
    """A model that is ready to serve. Its network is frozen, and records no gradients."""

    manifest: Manifest
    network: Network

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)

    @cached_property
    def size(self) -> int:
        """The number of weights, which is also about the work that one row takes."""
        return sum(tensor.numel() for tensor in self.network.state_dict().values())

    @np.errstate(over="ignore", invalid="ignore")
    def predict(self, batch: InputBatch) -> Prediction:
        """Encode a batch of inputs, and predict its target."""
        features = self.manifest.preprocessor.transform(batch)
        y_pred = self._from_outputs(self.network.forward_arrays(features.numbers, features.codes))
        if np.count_nonzero(np.isfinite(y_pred)) < y_pred.size:
            raise _overflow_error(y_pred)
        return Prediction(y_pred, features)

    def intervals(self, prediction: Prediction, level: float) -> FloatArray:
        """(rows, 2): bounds that hold the true value in a share `level` of rows."""
        if self.manifest.calibration is None:
            raise InvalidInputError(
                "interval_unavailable",
                "Intervals are for a regression that was trained with held-out rows.",
            )
        half_width = self.manifest.calibration.half_width(level)
        bounds: FloatArray = prediction.y_pred + np.array([-half_width, half_width])
        lower_bound = self.manifest.loss.lower_bound
        return bounds if lower_bound is None else bounds.clip(min=lower_bound)

    def explain(self, prediction: Prediction) -> Explanation:
        """Each input column's contribution to each row of a prediction."""
        numbers = torch.from_numpy(prediction.features.numbers).to(self.network.dtype)
        codes = torch.from_numpy(prediction.features.codes)
        manifest = self.manifest
        return explain(self.network, manifest.preprocessor, manifest.target, numbers, codes)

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
        return self.manifest.target.transform.inverse(outputs)


def _overflow_error(y_pred: FloatArray) -> InvalidInputError:
    rows = np.flatnonzero(~np.isfinite(y_pred).all(axis=1))[:MAX_REPORTED]
    return InvalidInputError(
        "values_too_large",
        "Some rows hold values so far beyond the training data that the prediction overflows.",
        [CellError(row=row, message="The prediction is not finite.") for row in rows.tolist()],
    )
