"""Choosing between models that answered the same held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.cells import FloatArray
from models.evaluation import Answered, row_losses
from models.predictor import Manifest
from models.target import training_weights

PARTS = 5


class Choice(NamedTuple):
    winner: int
    held_out: list[Answered]
    """Each part of the rows as answered by the model that the other parts would have chosen.

    The winner's own figures would be flattered by the luck that made it win; these are not.
    """


def choose(manifest: Manifest, candidates: Sequence[Sequence[Answered]]) -> Choice:
    """`candidates` holds each model's folds. They are judged by the loss of `manifest`."""
    if len(candidates) == 1:
        return Choice(0, list(candidates[0]))
    # The parts are the folds, or where there is one fold, every fifth row of it.
    stride = PARTS if len(candidates[0]) == 1 else 1
    totals = np.array(
        [
            [losses[part::stride].sum() for losses in by_fold for part in range(stride)]
            for by_fold in ([_losses(manifest, fold) for fold in folds] for folds in candidates)
        ]
    )
    overall = totals.sum(axis=1, keepdims=True)
    chosen = iter((overall - totals).argmin(axis=0).tolist())
    held_out = []
    for answers in zip(*candidates, strict=True):
        responses = np.empty_like(answers[0].responses)
        for part in range(stride):
            responses[part::stride] = answers[next(chosen)].responses[part::stride]
        held_out.append(Answered(answers[0].truth, responses))
    return Choice(int(overall.argmin()), held_out)


def _losses(manifest: Manifest, fold: Answered) -> FloatArray:
    weights = training_weights(fold.truth, manifest.target, manifest.spec, like=fold.truth)
    return row_losses(manifest, *fold) * (1.0 if weights is None else weights)
