"""Search spaces: the values that a hyperparameter search may try."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import Field, JsonValue, model_validator

from models.spec.sections import Section

MAX_CHOICES = 100

# Values of settings by their paths, such as `training.epochs`.
Parameters = dict[str, JsonValue]


class Range(Section):
    """An interval to draw from. For a setting that takes whole numbers, only those are drawn."""

    low: float = Field(ge=-1e30)
    high: float = Field(le=1e30)
    log: bool = Field(default=False, description="Give each order of magnitude the same chance")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must lie above 0")
        return self


class Choices(Section):
    """A list of values to pick from."""

    choices: list[JsonValue] = Field(min_length=1, max_length=MAX_CHOICES)


Space = dict[str, Range | Choices]


class DefaultSearch(NamedTuple):
    """What a family proposes to search when the user gives no space."""

    space: Space
    promising: Sequence[Parameters] = ()
    """Changes to the job's defaults that are tried first, straight after the defaults."""
    fixed: Sequence[str] = ()
    """Paths of settings that every trial takes from the planned job."""
