"""The settings that a search varies, and the jobs that they make."""

import itertools
import math
import random
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from models.errors import InvalidInputError, quote_names
from models.spec import JobSpec, ModelSpec, PreprocessingSpec, Section, TrainingSpec
from service.jobs.schemas import JobCreate
from service.searches.schemas import MAX_TRIALS, Choices, Parameters, Range, Space

_SECTIONS: dict[str, type[Section]] = {
    "model": ModelSpec,
    "preprocessing": PreprocessingSpec,
    "training": TrainingSpec,
}
# The others decide the rows or their meaning, which must be the same for scores to compare.
SEARCHABLE = [
    *(f"{section}.{name}" for section, kind in _SECTIONS.items() for name in kind.model_fields),
    "features",
    "class_weight",
]
WHOLE = {
    "model.members",
    "preprocessing.min_level_rows",
    "training.epochs",
    "training.batch_size",
}
# Under these, two trials' losses are different quantities, so their curves cannot be compared.
CHANGES_THE_LOSS = {"model.loss", "model.quantile", "model.huber_delta", "class_weight"}
MOST_TRIED_IN_ORDER = 12

read_space = TypeAdapter[Space](Space).validate_python


class Design(NamedTuple):
    space: Space
    openings: list[Parameters]
    fixed: Parameters
    """Laid under every trial's parameters."""


def laid_over(body: dict[str, Any], parameters: Parameters) -> dict[str, Any]:
    body = dict(body)
    for path, value in parameters.items():
        section, _, name = path.rpartition(".")
        body |= {section: body.get(section, {}) | {name: value}} if section else {name: value}
    return body


def job_with(body: dict[str, Any], parameters: Parameters) -> JobCreate:
    try:
        return JobCreate.model_validate(laid_over(body, parameters))
    except ValidationError as error:
        detail = f"The space gives {parameters!r:.200}, and: {error.errors()[0]['msg']}."
        raise InvalidInputError("invalid_space", detail) from None


def given_design(space: Space, body: dict[str, Any]) -> Design:
    if unknown := [path for path in space if path not in SEARCHABLE]:
        raise InvalidInputError(
            "invalid_space",
            f"{quote_names(unknown)} cannot be searched. These can: {', '.join(SEARCHABLE)}.",
        )
    for path, dimension in space.items():
        if isinstance(dimension, Choices):
            values = dimension.choices
        else:  # The middle too, since a switch would take 0 and 1 and nothing between.
            middle = (dimension.low + dimension.high) / 2
            values = [dimension.low, dimension.high, round(middle) if path in WHOLE else middle]
        for value in values:
            job_with(body, {path: value})
    return Design(space, [], {})


def listed_trials(space: Space, openings: list[Parameters], seed: int) -> list[Parameters] | None:
    """The openings, then every other point in a random order, if the space has few enough."""
    lists = [dimension.choices for dimension in space.values() if isinstance(dimension, Choices)]
    if len(lists) < len(space) or math.prod(map(len, lists)) > MAX_TRIALS:
        return None
    points = [dict(zip(space, point, strict=True)) for point in itertools.product(*lists)]
    if len(points) > MOST_TRIED_IN_ORDER:  # so that a budget in seconds does not end in one corner
        random.Random(seed).shuffle(points)
    return openings + [point for point in points if point not in openings]


def default_design(body: dict[str, Any], candidates: list[JobSpec], rows: int) -> Design:
    """A space around the job's own defaults, which are tried first. What it spells out stays."""
    *rivals, planned = candidates
    space = _network_space(planned) if planned.model.type == "mlp" else _linear_space(planned, rows)
    space = {path: own for path, own in space.items() if _look_up(body, path) is None}
    if not space:
        detail = "The job spells out every setting of the default space. Give a space."
        raise InvalidInputError("invalid_space", detail)
    settings = planned.model_dump(mode="json")
    defaults: Parameters = {path: _look_up(settings, path) for path in space}
    if planned.model.type == "linear":
        return Design(space, [defaults], {})
    # More training and more width are what most often beat the defaults, which are made for speed.
    longer = {"training.epochs": 3 * (planned.training.epochs or 1)}
    wider = {"model.hidden": [2 * width for width in planned.model.hidden or ()]}
    changes: list[dict[str, Any]] = [{}, longer, wider, longer | wider]
    openings = [defaults | change for change in changes if change.keys() <= space.keys()]
    # Naming its layers would otherwise turn the ensemble into one plain network.
    kind = ("model.type", "model.members", "model.l1", "model.l2")
    for rival in rivals:
        openings.insert(0, {path: _look_up(rival.model_dump(), path) for path in kind})
    return Design(space, openings, {path: _look_up(settings, path) for path in kind})


def _look_up(body: dict[str, Any], path: str) -> Any:
    section, _, name = path.partition(".")
    return body.get(section, {}).get(name)


def _network_space(planned: JobSpec) -> Space:
    width, *deeper = planned.model.hidden or [1]
    depth, epochs = 1 + len(deeper), planned.training.epochs or 1
    shapes = [
        (width, depth),
        (2 * width, depth),
        (3 * width, depth),
        (2 * width, max(1, depth - 1)),
    ]
    space: Space = {
        "model.hidden": Choices(choices=[[units] * layers for units, layers in shapes]),
        "model.activation": Choices(choices=["relu", "gelu"]),
    }
    if planned.training.optimizer == "auto":
        space["training.epochs"] = Range(low=math.ceil(epochs / 2), high=6 * epochs, log=True)
    return space | _rate_space(planned, reach=3 if planned.training.optimizer == "auto" else 30)


def _linear_space(planned: JobSpec, rows: int) -> Space:
    space: Space = {
        "model.l2": Range(low=0.01 / rows, high=10, log=True),
        "preprocessing.scaling": Choices(choices=["standard", "robust", "minmax"]),
    }
    return space | _rate_space(planned, reach=30)


def _rate_space(planned: JobSpec, reach: float) -> Space:
    if (rate := planned.training.learning_rate) is None:
        return {}
    return {"training.learning_rate": Range(low=rate / reach, high=rate * reach, log=True)}
