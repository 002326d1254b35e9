"""Scoring a model's responses against the truth."""

import numpy as np
import torch

from models.cells import Floats
from models.metrics import Scores, score_classification, score_regression
from models.predictor import Manifest
from models.target import Labelled


def evaluate(manifest: Manifest, truth: Labelled, responses: Floats) -> Scores:
    if manifest.target.classes:
        return score_classification(truth, responses, manifest.target.classes)
    loss, predicted = manifest.loss_in_own_units, torch.tensor(responses)
    losses = loss.value(loss.link(predicted), torch.from_numpy(truth.values)[:, None])
    return score_regression(truth, responses[:, 0], losses[:, 0].numpy())


def evaluate_constant(manifest: Manifest, truth: Labelled, fitted_on: Labelled) -> Scores:
    """The baseline: the best prediction that ignores the features."""
    loss, values = manifest.loss_in_own_units, torch.from_numpy(fitted_on.values)[:, None]
    weights = np.ones(len(values)) if fitted_on.weights is None else fitted_on.weights
    constant = loss.response(loss.best_constant(values, torch.tensor(weights)[:, None])).numpy()
    return evaluate(manifest, truth, np.broadcast_to(constant, (len(truth.rows), len(constant))))
