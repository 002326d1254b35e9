"""Scoring a model's responses against the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from models.cells import FloatArray
from models.memory import stack_blocks
from models.metrics import Scores, over_folds, score_classification, score_regression
from models.predictor import Manifest
from models.target import Labelled, joined


class Answered(NamedTuple):
    truth: Labelled
    responses: FloatArray


def evaluate(manifest: Manifest, truth: Labelled, responses: FloatArray) -> Scores:
    if manifest.target.classes:
        return score_classification(truth, responses, manifest.target.classes)
    return score_regression(truth, responses[:, 0], row_losses(manifest, truth, responses))


def evaluate_constant(manifest: Manifest, truth: Labelled, fitted_on: Labelled) -> Scores:
    return evaluate(manifest, *answer_constant(manifest, truth, fitted_on))


def answer_constant(manifest: Manifest, truth: Labelled, fitted_on: Labelled) -> Answered:
    """The baseline: the best prediction that ignores the features."""
    loss, values = manifest.loss_in_own_units, torch.from_numpy(fitted_on.values)[:, None]
    weights = np.ones(len(values)) if fitted_on.weights is None else fitted_on.weights
    constant = loss.response(loss.best_constant(values, torch.from_numpy(weights)[:, None])).numpy()
    return Answered(truth, np.broadcast_to(constant, (len(truth.rows), len(constant))))


def row_losses(manifest: Manifest, truth: Labelled, responses: FloatArray) -> FloatArray:
    """The model's own loss, in the target's units."""
    if manifest.target.classes:
        of_actual = responses[np.arange(len(responses)), truth.values.astype(np.int64)]
        return np.asarray(-np.log(of_actual.clip(min=np.finfo(np.float64).eps)))
    loss, predicted = manifest.loss_in_own_units, torch.tensor(responses)
    return loss.value(loss.link(predicted), torch.from_numpy(truth.values)[:, None])[:, 0].numpy()


def evaluate_folds(manifest: Manifest, folds: Sequence[Answered]) -> tuple[Scores, list[Scores]]:
    """The folds' mean figures, with the tables of all their rows together; and each fold's."""
    each = [evaluate(manifest, *fold) for fold in folds]
    if len(each) == 1:
        return each[0], []
    return evaluate(manifest, *together(folds)).model_copy(update=over_folds(each, np.mean)), each


def together(folds: Sequence[Answered]) -> Answered:
    if len(folds) == 1:
        return folds[0]
    truth = joined(fold.truth for fold in folds)
    blocks = [fold.responses for fold in folds]
    return Answered(truth, stack_blocks(blocks, len(truth.rows), blocks[0].shape[1]))
