"""Model selection: choosing among candidates that predicted the same held-out rows."""

from collections.abc import Sequence

import numpy as np

from models.data.arrays import FloatArray
from models.data.target import loss_weights
from models.evaluation.scoring import Predictions
from models.families.base import Selection
from models.predictor import Manifest

# A single hold-out set is divided into this many interleaved parts.
PARTS_OF_SINGLE_FOLD = 5


def select_best(manifest: Manifest, candidates: Sequence[list[Predictions]]) -> Selection:
    """The candidate with the lowest held-out loss, and predictions that do not flatter it.

    A winner's own metrics include the luck that made it win. So each part of the held-out rows
    takes its predictions from the candidate that the other parts would have chosen.
    """
    folds = len(candidates[0])
    parts = PARTS_OF_SINGLE_FOLD if folds == 1 else 1
    totals = np.zeros((len(candidates), folds, parts))
    for index, candidate in enumerate(candidates):
        for fold, predictions in enumerate(candidate):
            losses = _weighted_losses(manifest, predictions)
            totals[index, fold] = [losses[part::parts].sum() for part in range(parts)]
    overall = totals.sum(axis=(1, 2), keepdims=True)
    chosen_by_others = (overall - totals).argmin(axis=0)

    held_out = []
    for fold, (labelled, first_y_pred) in enumerate(candidates[0]):
        y_pred = np.empty_like(first_y_pred)
        for part, chosen in enumerate(chosen_by_others[fold]):
            y_pred[part::parts] = candidates[chosen][fold].y_pred[part::parts]
        held_out.append(Predictions(labelled, y_pred))
    return Selection(int(overall.argmin()), held_out)


def _weighted_losses(manifest: Manifest, predictions: Predictions) -> FloatArray:
    labelled = predictions.labelled
    weights = loss_weights(labelled, manifest.target, manifest.spec, labelled)
    losses = manifest.scorer.row_losses(predictions)
    return losses if weights is None else losses * weights
