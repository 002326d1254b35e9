"""A stored model's training loss as a function of one or two of its weights.

These functions run in a pool process.
"""

import math
from typing import NamedTuple

import torch

from models.errors import InvalidInputError
from models.evaluation.equations import INTERCEPT
from models.families.base import LossLandscape, get_family
from models.training.history import MAX_SHOWN_WEIGHTS
from service.plots.training_data import as_trained, open_training_dataset
from service.predictions.cache import process_model_cache
from service.registry.operations import read_model
from service.registry.schemas import LandscapeQuery, LandscapeRead, ModelRead
from service.runtime.resources import resources

# How far the contours reach beyond a descent path, as a share of the path's extent.
CONTOUR_MARGIN = 0.25
CONTOUR_POINTS = 41


class WeightPath(NamedTuple):
    """The values that one weight took during training, and a grid of values around them."""

    name: str
    visited: list[float]
    grid: list[float]


class DescentPath(NamedTuple):
    """The path of two weights during training, with the loss at each point of their grids."""

    x: WeightPath
    y: WeightPath
    losses: list[list[float]]


def loss_landscape(reference: str, query: LandscapeQuery) -> LandscapeRead:
    """The loss over a range of one weight, with the other weights as they were fitted."""
    model, landscape = _open(reference)
    feature = query.feature or landscape.names[0]
    index = landscape.index_of(feature)
    coefficients = {entry.feature: entry.value for entry in model.coefficients or ()}
    fitted_weights = {INTERCEPT: model.intercept} | coefficients
    fitted = fitted_weights.get(feature) or 0.0
    radius = abs(fitted) or 1.0
    start = fitted - radius if query.start is None else query.start
    stop = fitted + radius if query.stop is None else query.stop
    weights = torch.linspace(start, stop, query.points, dtype=torch.float64)
    # The coefficients are those of the positive class, and the network's may be the other's.
    sign = process_model_cache().by_id(model.id).predictor.manifest.target.output_sign
    losses = landscape.along(index, sign * (weights - fitted)).tolist()
    return LandscapeRead(
        feature=feature,
        fitted=fitted,
        weights=weights.tolist(),
        losses=[loss if math.isfinite(loss) else None for loss in losses],
    )


def descent_path(
    model_id: str, history: list[list[float]], x: str | None, y: str | None
) -> DescentPath:
    """The path of the weights `x` and `y`, over the loss with all others at their final values.

    `history` holds all the weights after each epoch or step.
    """
    _, landscape = _open(model_id)
    names = _choose_weights(landscape.names, x, y)
    if not history or len(set(names)) < 2:
        raise InvalidInputError(
            "no_descent_path",
            f"A descent path needs two different weights of a model with 2 to {MAX_SHOWN_WEIGHTS}.",
        )
    if len(history[0]) != len(landscape.names):
        detail = "The history is that of a first fit, which had other levels than the model has."
        raise InvalidInputError("no_descent_path", detail)
    grids = {}
    paths = []
    for name in names:
        index = landscape.index_of(name)
        visited = [weights[index] for weights in history]
        grids[index] = _grid_around(visited)
        paths.append(WeightPath(name, visited, grids[index].tolist()))
    losses = landscape.around(history[-1], grids).tolist()
    return DescentPath(paths[0], paths[1], losses)


def _open(reference: str) -> tuple[ModelRead, LossLandscape]:
    with resources().database.begin() as session:
        model = read_model(session, reference)
    dataset = open_training_dataset(model)
    predictor = process_model_cache().load(model.id).predictor
    return model, get_family(model.type).loss_landscape(*as_trained(predictor, dataset))


def _choose_weights(available: list[str], x: str | None, y: str | None) -> list[str]:
    """The names asked for. The first unused weights stand in for any that were left out."""
    unused = [name for name in available if name not in (x, y)]
    chosen = []
    for name in (x, y):
        if name:
            chosen.append(name)
        elif unused:
            chosen.append(unused.pop(0))
    return chosen


def _grid_around(values: list[float]) -> torch.Tensor:
    low, high = min(values), max(values)
    # A weight that never moved still needs a grid of some width.
    extent = (high - low) or abs(low) or 1.0
    margin = CONTOUR_MARGIN * extent
    return torch.linspace(low - margin, high + margin, CONTOUR_POINTS, dtype=torch.float64)
