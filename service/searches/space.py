"""Search spaces: the settings that a search varies, and the jobs that their values make."""

import itertools
import math
import random
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import JsonValue, TypeAdapter, ValidationError

from models.errors import InvalidInputError, quote_names
from models.families.base import get_family
from models.spec.job import JobSpec, ModelSpec
from models.spec.search import Choices, Parameters, Range, Space
from models.spec.sections import PreprocessingSpec, Section, TrainingSpec
from service.jobs.schemas import JobCreate
from service.searches.schemas import MAX_TRIALS

_SECTIONS: dict[str, type[Section]] = {
    "model": ModelSpec,
    "preprocessing": PreprocessingSpec,
    "training": TrainingSpec,
}
# The other settings decide the rows or their meaning, which must not vary if scores are to compare.
SEARCHABLE_SETTINGS = [
    *(f"{section}.{name}" for section, kind in _SECTIONS.items() for name in kind.model_fields),
    "features",
    "class_weight",
]
INTEGER_SETTINGS = {
    f"{section}.{name}"
    for section, kind in _SECTIONS.items()
    for name, schema in kind.model_json_schema()["properties"].items()
    if any(option.get("type") == "integer" for option in schema.get("anyOf", [schema]))
}
# Under these, two trials' losses are different quantities, so their curves cannot be compared.
LOSS_SETTINGS = {"model.loss", "model.quantile", "model.huber_delta", "class_weight"}
# A larger grid is shuffled, so that a budget in seconds does not run out in one corner of it.
MAX_ORDERED_GRID_POINTS = 12

read_space = TypeAdapter[Space](Space).validate_python


class SearchDesign(NamedTuple):
    """What a search will try: its space, and the points to try before sampling from it."""

    space: Space
    initial_trials: list[Parameters]
    fixed: Parameters
    """The settings that every trial has, unless its own parameters say otherwise."""


def with_parameters(body: dict[str, Any], parameters: Parameters) -> dict[str, Any]:
    """A copy of a job request's body, with each parameter set at its path."""
    body = dict(body)
    for path, value in parameters.items():
        section, _, name = path.rpartition(".")
        if section:
            body[section] = body.get(section, {}) | {name: value}
        else:
            body[name] = value
    return body


def job_with(body: dict[str, Any], parameters: Parameters) -> JobCreate:
    """The job request that these parameters make of a body, or an error if it is not valid."""
    try:
        return JobCreate.model_validate(with_parameters(body, parameters))
    except ValidationError as error:
        detail = f"The space gives {parameters!r:.200}, and: {error.errors()[0]['msg']}."
        raise InvalidInputError("invalid_space", detail) from None


def contains(dimension: Range | Choices, value: Any) -> bool:
    """Whether a value is one that could be drawn from this dimension of a space."""
    if isinstance(dimension, Choices):
        return value in dimension.choices
    return isinstance(value, int | float) and dimension.low <= value <= dimension.high


def given_design(space: Space, body: dict[str, Any], planned: JobSpec) -> SearchDesign:
    """The design for a user's own space, once its values are shown to make valid jobs.

    If the space holds the `planned` job's defaults, they are tried first.
    """
    unknown = [path for path in space if path not in SEARCHABLE_SETTINGS]
    if unknown:
        searchable = ", ".join(SEARCHABLE_SETTINGS)
        detail = f"{quote_names(unknown)} cannot be searched. These can: {searchable}."
        raise InvalidInputError("invalid_space", detail)
    for path, dimension in space.items():
        for value in _values_to_check(path, dimension):
            job_with(body, {path: value})
    defaults = _values_at(planned, space)
    holds_defaults = all(contains(space[path], value) for path, value in defaults.items())
    return SearchDesign(space, initial_trials=[defaults] if holds_defaults else [], fixed={})


def _values_to_check(path: str, dimension: Range | Choices) -> list[JsonValue]:
    if isinstance(dimension, Choices):
        return dimension.choices
    # The ends are not enough: a boolean setting would take 0 and 1, and nothing between.
    middle = (dimension.low + dimension.high) / 2
    if path in INTEGER_SETTINGS:
        middle = round(middle)
    return [dimension.low, dimension.high, middle]


def grid_points(
    space: Space, initial_trials: list[Parameters], seed: int
) -> list[Parameters] | None:
    """The initial trials and then every other point of the space, if it is a small enough grid."""
    lists = [dimension.choices for dimension in space.values() if isinstance(dimension, Choices)]
    has_ranges = len(lists) < len(space)
    if has_ranges or math.prod(len(choices) for choices in lists) > MAX_TRIALS:
        return None
    points = [dict(zip(space, point, strict=True)) for point in itertools.product(*lists)]
    if len(points) > MAX_ORDERED_GRID_POINTS:
        random.Random(seed).shuffle(points)
    return initial_trials + [point for point in points if point not in initial_trials]


def default_design(
    body: dict[str, Any], planned: JobSpec, tuned: JobSpec, rows: int
) -> SearchDesign:
    """The default space, less what the job sets. The `planned` job's defaults are tried first.

    The space is that of `tuned`: the same job, or one of its candidates if it compares several.
    """
    space, promising, fixed = get_family(tuned.model.type).default_search(tuned, rows)
    space = {path: dimension for path, dimension in space.items() if _look_up(body, path) is None}
    if not space:
        detail = "The job spells out every setting of the default space. Give a space."
        raise InvalidInputError("invalid_space", detail)
    defaults = _values_at(tuned, space)
    initial_trials = [defaults]
    if planned.model.type != tuned.model.type:
        initial_trials.insert(0, _values_at(planned, fixed))
    initial_trials += [defaults | change for change in promising if change.keys() <= space.keys()]
    return SearchDesign(space, initial_trials, _values_at(tuned, fixed))


def _values_at(spec: JobSpec, paths: Iterable[str]) -> Parameters:
    settings = spec.model_dump(mode="json")
    return {path: _look_up(settings, path) for path in paths}


def _look_up(body: dict[str, Any], path: str) -> Any:
    section, _, name = path.rpartition(".")
    return body.get(section, {}).get(name) if section else body.get(name)
