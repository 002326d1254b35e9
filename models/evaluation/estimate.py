"""Estimates of a model's error on new rows, and the tests that compare two of them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from models.data.arrays import FloatArray
from models.data.target import LabelledRows
from models.evaluation.metrics import RegressionScores, Scores
from models.evaluation.scoring import LabelledPredictions, Scorer

# The metrics that are means of a loss, and so can be corrected by subtraction.
MEAN_LOSSES = ("loss", "mse", "mae", "log_loss")
# A correction is itself an estimate, and is never trusted with more than this share of a loss.
MAX_CORRECTION = 0.5


class Estimate(NamedTuple):
    """A model's held-out predictions, from which its error on new rows is estimated."""

    folds: list[LabelledPredictions]
    """Empty if no rows were held out."""
    bias: Mapping[str, float] = {}
    """By how much each of `MEAN_LOSSES` is known to overstate that of the model that is served."""

    @property
    def rows(self) -> int:
        return sum(len(fold.y_pred) for fold in self.folds)

    @property
    def pooled(self) -> LabelledPredictions:
        """The predictions of all the folds together."""
        return LabelledPredictions.concatenate(self.folds)

    @property
    def loss_bias(self) -> float:
        """The bias of the loss that the model was trained on."""
        return self.bias.get("loss", self.bias.get("log_loss", 0.0))

    @property
    def error_scale(self) -> float:
        """A regression's served errors, as a multiple of the held-out ones."""
        if not (bias := self.bias.get("mae")):
            return 1.0
        labelled, y_pred = self.pooled
        mae = Mean.of(np.abs(y_pred[:, 0] - labelled.y), labelled).value
        return 1 - min(bias / mae, MAX_CORRECTION)

    def mean_loss(self, scorer: Scorer) -> "Mean":
        """The training loss, averaged over all the held-out rows."""
        losses = scorer.row_losses(self.pooled) - self.loss_bias
        return Mean.of(losses, self.pooled.labelled)

    def scores(self, scorer: Scorer) -> tuple[Scores, list[Scores]]:
        """As `Scorer.score_folds`, less the bias."""
        overall, by_fold = scorer.score_folds(self.folds)
        return self._corrected(overall), [self._corrected(fold) for fold in by_fold]

    def _corrected(self, scores: Scores) -> Scores:
        corrected = {}
        for name, bias in self.bias.items():
            if value := getattr(scores, name):
                corrected[name] = value - min(bias, MAX_CORRECTION * value)
        if isinstance(scores, RegressionScores) and scores.mse and scores.rmse and corrected:
            ratio = corrected.get("mse", scores.mse) / scores.mse
            corrected["rmse"] = scores.rmse * math.sqrt(ratio)
            if scores.r2 is not None:
                corrected["r2"] = 1 - (1 - scores.r2) * ratio
        return scores.model_copy(update=corrected)


class Mean(NamedTuple):
    """The mean of a value for each row, with its standard error."""

    value: float
    standard_error: float

    @classmethod
    @np.errstate(all="ignore")  # a loss may have overflowed
    def of(cls, values: FloatArray, labelled: LabelledRows) -> "Mean":
        """Rows count by their weights. Those of one group are not independent, and count as one."""
        weights = np.ones(len(values)) if labelled.weights is None else labelled.weights
        shares = weights / (weights.sum() or 1.0)
        mean = float(values @ shares)
        deviations = (values - mean) * shares
        if labelled.groups is not None:
            deviations = np.bincount(labelled.groups, deviations).astype(np.float64)
        return cls(mean, float(np.linalg.norm(deviations)))
