"""The test of whether a model has any skill: whether it beats the best constant prediction."""

import math

import numpy as np

from models.data.target import LabelledRows
from models.errors import GradfitWarning
from models.evaluation.estimate import Estimate, Mean
from models.evaluation.metrics import ClassificationScores, Scores
from models.evaluation.scoring import LabelledPredictions, Scorer

# A gain over the constant counts if it is this many standard errors.
MIN_STANDARD_ERRORS = 2.5
# A few large errors make the standard error large too, so this share of the loss always counts.
MIN_CLEAR_GAIN = 0.15

_NO_BETTER_THAN_GUESS = GradfitWarning(
    code="no_better_than_guess",
    message="On held-out rows the model is no better than a guess that ignores the features, "
    "allowing for chance. The columns may say nothing about the target, the rows may be too few to "
    "show it, or training may have stopped short.",
)


def check_skill(
    scorer: Scorer, estimate: Estimate, weighted: LabelledRows, scores: Scores
) -> list[GradfitWarning]:
    """A warning unless the model clearly beats a constant on its held-out rows.

    `weighted` holds those rows with the weights of the loss, which include any class weights.
    """
    model_losses = scorer.row_losses(LabelledPredictions(weighted, estimate.pooled.y_pred))
    constant_losses = scorer.row_losses(scorer.baseline(weighted, fitted_on=weighted))
    gain = Mean.of(constant_losses - model_losses + estimate.loss_bias, weighted)
    constant_loss = Mean.of(constant_losses, weighted).value
    enough = min(MIN_STANDARD_ERRORS * gain.standard_error, MIN_CLEAR_GAIN * constant_loss)
    if gain.value >= enough or _ranks_classes(scores, weighted):
        return []
    return [_NO_BETTER_THAN_GUESS]


def _ranks_classes(scores: Scores, labelled: LabelledRows) -> bool:
    """Whether a classifier's ROC AUC is clearly above 0.5, as an overconfident one's may be."""
    if not isinstance(scores, ClassificationScores) or scores.roc_auc is None:
        return False
    classes = labelled.y.astype(np.int64)
    if labelled.groups is not None:
        classes = classes[np.unique(labelled.groups, return_index=True)[1]]
    counts = np.bincount(classes)
    counts = counts[(counts > 0) & (counts < len(classes))]
    if not len(counts):
        return False
    # The variance of the Mann-Whitney statistic by chance, for each class against the rest.
    variances = (1 / counts + 1 / (len(classes) - counts)) / 12
    standard_error = math.sqrt(variances.mean() / (len(counts) - 1 or 1))
    return scores.roc_auc - 0.5 > MIN_STANDARD_ERRORS * standard_error
