"""Scoring predictions against the true values, with metrics as scikit-learn defines them.

They are computed here because scikit-learn checks and sorts the same arrays again for each metric,
which on a long table takes longer than fitting a linear model does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from models.data.arrays import BoolArray, FloatArray, IndexArray, stack_blocks
from models.data.schema import Label
from models.data.target import LabelledRows, Target
from models.evaluation.metrics import (
    ClassificationScores,
    ClassScores,
    RegressionScores,
    ScalarMetrics,
    Scores,
    scalar_metrics,
)
from models.training.losses import Loss

MAX_CONFUSION_CLASSES = 100
# Probabilities are kept this far from 0 and 1, so that their logarithms are finite.
EPSILON = float(np.finfo(np.float64).eps)


class LabelledPredictions(NamedTuple):
    """Labelled rows, and what a model predicted for them."""

    labelled: LabelledRows
    y_pred: FloatArray
    """(rows, 1) numbers, or (rows, classes) probabilities."""

    @staticmethod
    def concatenate(parts: Sequence["LabelledPredictions"]) -> "LabelledPredictions":
        """The rows of all the parts, in order."""
        if len(parts) == 1:
            return parts[0]
        labelled = LabelledRows.concatenate([part.labelled for part in parts])
        blocks = [part.y_pred for part in parts]
        return LabelledPredictions(
            labelled, stack_blocks(blocks, len(labelled.rows), blocks[0].shape[1])
        )


@dataclass(frozen=True)
class Scorer:
    """Computes the metrics of one model."""

    target: Target
    loss: Loss
    """The model's loss, in the target's own units."""

    def score(self, predictions: LabelledPredictions) -> Scores:
        """The metrics of one set of predictions."""
        labelled, y_pred = predictions
        if classes := self.target.classes:
            return score_classification(labelled, y_pred, classes, self.target.positive_index)
        return score_regression(labelled, y_pred[:, 0], self.row_losses(predictions))

    def score_folds(self, folds: Sequence[LabelledPredictions]) -> tuple[Scores, list[Scores]]:
        """The metrics of all the folds, and those of each fold if there are several.

        A single number is the mean over the folds, and a table counts all their rows together.
        So do precision, recall and F1 if a fold lacks the positive class or never predicts it,
        since the 0 that stands for them there would drag their means down.
        """
        by_fold = [self.score(fold) for fold in folds]
        if len(by_fold) == 1:
            return by_fold[0], []
        pooled = self.score(LabelledPredictions.concatenate(folds))
        means = summarise_folds(by_fold, np.mean)
        if any(map(self._misses_positive_class, by_fold)):
            for name in ("precision", "recall", "f1"):
                del means[name]
        return pooled.model_copy(update=means), by_fold

    def _misses_positive_class(self, scores: Scores) -> bool:
        """Whether no row has the positive class, or none is predicted to have it."""
        positive = self.target.positive_index
        if positive is None or not isinstance(scores, ClassificationScores):
            return False
        confusion = np.array(scores.confusion_matrix)
        return not (confusion[positive].any() and confusion[:, positive].any())

    def row_losses(self, predictions: LabelledPredictions) -> FloatArray:
        """The model's loss on each row, without its weight."""
        labelled, y_pred = predictions
        if self.target.classes:
            return _log_losses(labelled.y.astype(np.int64), y_pred)
        outputs = self.loss.link(torch.tensor(y_pred))
        return self.loss.value(outputs, torch.from_numpy(labelled.y)[:, None])[:, 0].numpy()

    def baseline(self, labelled: LabelledRows, fitted_on: LabelledRows) -> LabelledPredictions:
        """The predictions of the best constant for the rows `fitted_on`."""
        y = torch.from_numpy(fitted_on.y)[:, None]
        weights = np.ones(len(y)) if fitted_on.weights is None else fitted_on.weights
        outputs = self.loss.best_constant(y, torch.from_numpy(weights)[:, None])
        constant = self.loss.inverse_link(outputs).numpy()
        return LabelledPredictions(
            labelled, np.broadcast_to(constant, (len(labelled.rows), len(constant)))
        )


def summarise_folds(
    folds: Sequence[Scores], statistic: Callable[[list[float]], np.floating]
) -> ScalarMetrics:
    """A `statistic` of each metric, over the folds in which that metric is defined."""
    by_fold = [scalar_metrics(fold) for fold in folds]
    summary: ScalarMetrics = {}
    for name in by_fold[0]:
        values = [value for fold in by_fold if (value := fold[name]) is not None]
        summary[name] = _if_finite(float(statistic(values))) if values else None
    return summary


@np.errstate(all="ignore")
def score_regression(
    labelled: LabelledRows, y_pred: FloatArray, losses: FloatArray
) -> RegressionScores:
    """A regression's metrics. One that overflows or is undefined is None."""

    def mean(values: FloatArray) -> float:
        return float(np.average(values, weights=labelled.weights))

    y_true = labelled.y
    errors = y_pred - y_true
    mse = mean(errors**2)
    variance = mean((y_true - mean(y_true)) ** 2)
    varies = y_true.min() < y_true.max() and variance > 0
    return RegressionScores(
        mse=_if_finite(mse),
        rmse=_if_finite(mse**0.5),
        mae=_if_finite(mean(np.abs(errors))),
        r2=_if_finite(1 - mse / variance) if varies else None,
        loss=_if_finite(mean(losses)),
    )


def score_classification(
    labelled: LabelledRows, probabilities: FloatArray, classes: list[Label], positive: int | None
) -> ClassificationScores:
    """A classifier's metrics: of the class at the index `positive`, or else macro averages."""
    count = len(classes)
    y_true = labelled.y.astype(np.int64)
    cells = y_true * count + probabilities.argmax(axis=1)
    confusion = np.bincount(cells, labelled.weights, count**2).reshape(count, count)
    correct = confusion.diagonal()
    support = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    precision = _ratio(correct, predicted)
    recall = _ratio(correct, support)
    f1 = _ratio(2 * correct, support + predicted)

    averaged = np.flatnonzero(support + predicted) if positive is None else np.array([positive])
    areas = [
        _roc_auc(y_true == index, probabilities[:, index], labelled.weights)
        for index in averaged
        if 0 < support[index] < support.sum()
    ]
    return ClassificationScores(
        positive_class=None if positive is None else classes[positive],
        accuracy=correct.sum() / support.sum(),
        log_loss=np.average(_log_losses(y_true, probabilities), weights=labelled.weights),
        precision=precision[averaged].mean(),
        recall=recall[averaged].mean(),
        f1=f1[averaged].mean(),
        roc_auc=np.mean(areas) if areas else None,
        per_class=[
            ClassScores(
                label=label, precision=precision[i], recall=recall[i], f1=f1[i], support=support[i]
            )
            for i, label in enumerate(classes)
        ],
        confusion_matrix=confusion.tolist() if count <= MAX_CONFUSION_CLASSES else None,
    )


def _log_losses(y_true: IndexArray, probabilities: FloatArray) -> FloatArray:
    of_true_class = probabilities[np.arange(len(y_true)), y_true]
    return np.asarray(-np.log(of_true_class.clip(EPSILON, 1 - EPSILON)))


def _if_finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def _ratio(part: FloatArray | IndexArray, whole: FloatArray | IndexArray) -> FloatArray:
    """`part / whole`, or 0 where both are 0."""
    return part / np.where(whole > 0, whole, 1)


def _roc_auc(is_positive: BoolArray, scores: FloatArray, weights: FloatArray | None) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""

    def sorted_scores(mask: BoolArray) -> tuple[FloatArray, FloatArray]:
        if weights is None:
            return np.sort(scores[mask]), np.ones(mask.sum())
        order = np.argsort(scores[mask])
        return scores[mask][order], weights[mask][order]

    positives, positive_weights = sorted_scores(is_positive)
    negatives, negative_weights = sorted_scores(~is_positive)
    cumulative = np.concatenate([[0], np.cumsum(negative_weights)])
    below = cumulative[negatives.searchsorted(positives, "left")]
    below_or_tied = cumulative[negatives.searchsorted(positives, "right")]
    beaten = np.average(below + below_or_tied, weights=positive_weights) / 2
    return float(beaten / cumulative[-1])
