"""Loss landscapes of stored models. These functions run in an assistant."""

import math
from typing import NamedTuple

import torch

from models.equations import INTERCEPT
from models.errors import InvalidInputError
from models.history import MAX_SHOWN_WEIGHTS
from models.landscape import CONTOUR_POINTS, Landscape
from service.plots.origins import as_trained, own_dataset
from service.predictions.cache import process_model_cache
from service.registry.operations import read_model
from service.registry.schemas import LandscapeQuery, LandscapeRead, ModelRead
from service.runtime.resources import resources


class Descent(NamedTuple):
    names: tuple[str, str]
    path: tuple[list[float], list[float]]
    grids: tuple[list[float], list[float]]
    losses: list[list[float]]


def _open(reference: str) -> tuple[ModelRead, Landscape]:
    with resources().database.begin() as session:
        model = read_model(session, reference)
    own = own_dataset(model)
    return model, Landscape(*as_trained(process_model_cache().load(model.id).predictor, own))


def loss_landscape(reference: str, query: LandscapeQuery) -> LandscapeRead:
    model, landscape = _open(reference)
    feature = query.feature or landscape.names[0]
    index = landscape.index_of(feature)
    values = {INTERCEPT: model.intercept} | {c.feature: c.value for c in model.coefficients or ()}
    fitted = values.get(feature) or 0.0
    reach = abs(fitted) or 1.0
    start = fitted - reach if query.start is None else query.start
    stop = fitted + reach if query.stop is None else query.stop
    weights = torch.linspace(start, stop, query.points, dtype=torch.float64)
    losses = landscape.along(index, weights - fitted).tolist()
    return LandscapeRead(
        feature=feature,
        fitted=fitted,
        weights=weights.tolist(),
        losses=[loss if math.isfinite(loss) else None for loss in losses],
    )


def descent(model_id: str, visited: list[list[float]], x: str | None, y: str | None) -> Descent:
    """The path of two weights through `visited`, over the loss with the others at their last."""
    _, landscape = _open(model_id)
    others = [name for name in landscape.names if name not in (x, y)]
    names = [name or (others.pop(0) if others else "") for name in (x, y)]
    if not visited or not all(names) or names[0] == names[1]:
        raise InvalidInputError(
            "no_descent_path",
            f"A descent path needs two different weights of a model with 2 to {MAX_SHOWN_WEIGHTS}.",
        )
    if len(visited[0]) != len(landscape.names):
        detail = "The history is that of a first fit, which had other levels than the model has."
        raise InvalidInputError("no_descent_path", detail)
    grids, paths = {}, []
    for index in map(landscape.index_of, names):
        path = [weights[index] for weights in visited]
        margin = 0.25 * ((max(path) - min(path)) or abs(path[0]) or 1.0)
        low, high = min(path) - margin, max(path) + margin
        grids[index] = torch.linspace(low, high, CONTOUR_POINTS, dtype=torch.float64)
        paths.append(path)
    across, up = (grid.tolist() for grid in grids.values())
    losses = landscape.around(visited[-1], grids).tolist()
    return Descent((names[0], names[1]), (paths[0], paths[1]), (across, up), losses)
