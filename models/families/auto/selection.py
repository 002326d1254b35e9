"""Model selection: the simplest candidate that is as good as the best, within noise."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from models.data.arrays import FloatArray, IndexArray
from models.data.target import LabelledRows
from models.evaluation.estimate import Estimate, Mean
from models.evaluation.scoring import LabelledPredictions
from models.families.base import Selection
from models.predictor import Manifest

# However noisy the comparison, a simpler candidate may not lose more than this share of the loss.
MAX_SHORTFALL = 0.03
# A single hold-out set is divided into this many interleaved parts.
PARTS_OF_SINGLE_FOLD = 5


def select_best(manifest: Manifest, candidates: Sequence[Estimate]) -> Selection:
    """Choose among `candidates`, simplest first, on the rows that the first one held out.

    A winner's own metrics include the luck that made it win. So if leaving out a part of the rows
    would change the choice, each part takes its predictions from the choice of the other parts.
    """
    folds = candidates[0].folds
    aligned = [_align(candidate, folds) for candidate in candidates]
    labelled = manifest.with_loss_weights(candidates[0].pooled.labelled)
    losses = np.array(
        [
            manifest.scorer.row_losses(candidate.pooled) - candidate.loss_bias
            for candidate in aligned
        ]
    )
    winner = _one_standard_error_rule(losses, labelled)

    if len(folds) > 1:
        part = np.repeat(np.arange(len(folds)), [len(fold.y_pred) for fold in folds])
    else:
        part = np.arange(len(labelled.rows)) % PARTS_OF_SINGLE_FOLD
    by_part = [
        _one_standard_error_rule(losses[:, part != number], labelled.where(part != number))
        for number in range(part.max() + 1)
    ]
    if set(by_part) == {winner}:
        return Selection(winner, candidates[winner])
    return Selection(winner, _mix(aligned, np.array(by_part)[part]))


def _one_standard_error_rule(losses: FloatArray, labelled: LabelledRows) -> int:
    """The first candidate whose mean loss is within a standard error of the lowest."""
    means = np.nan_to_num([Mean.of(row, labelled).value for row in losses], nan=np.inf)
    best = int(means.argmin())
    for index in range(best):
        shortfall = Mean.of(losses[index] - losses[best], labelled)
        if shortfall.value <= min(shortfall.standard_error, MAX_SHORTFALL * means[best]):
            return index
    return best


def _align(candidate: Estimate, folds: list[LabelledPredictions]) -> Estimate:
    """The candidate's predictions in these folds. A self-validated one has them in a single set."""
    if [len(fold.y_pred) for fold in candidate.folds] == [len(fold.y_pred) for fold in folds]:
        return candidate
    ((labelled, y_pred),) = candidate.folds
    picked = [
        LabelledPredictions(fold.labelled, y_pred[labelled.rows.searchsorted(fold.labelled.rows)])
        for fold in folds
    ]
    return candidate._replace(folds=picked)


def _mix(candidates: list[Estimate], chosen: IndexArray) -> Estimate:
    """Each row as its `chosen` candidate predicted it."""
    y_pred = np.empty_like(candidates[0].pooled.y_pred)
    bias = defaultdict[str, float](float)
    for index, candidate in enumerate(candidates):
        rows = chosen == index
        y_pred[rows] = candidate.pooled.y_pred[rows]
        for name, value in candidate.bias.items():
            bias[name] += value * float(rows.mean())
    folds = candidates[0].folds
    ends = np.cumsum([len(fold.y_pred) for fold in folds])
    parts = zip(folds, np.split(y_pred, ends[:-1]), strict=True)
    return Estimate([LabelledPredictions(fold.labelled, part) for fold, part in parts], bias)
