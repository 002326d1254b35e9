"""Training ranges: the values that a model has seen in a column, and those clearly beyond them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from models.data.arrays import FloatArray
from models.data.schema import Column
from models.errors import MAX_REPORTED, GradfitWarning

# A value is out of range once it is this many widths of the range beyond it.
NUMBER_MARGIN = 1.0
# New rows are nearly always later than the training ones, so dates get more room.
DATE_MARGIN = 1.5
# A light tail ends within this many times the distance from the median to the ninth decile.
LIGHT_TAIL_LENGTH = 3
# A tail's weight grows more slowly than its length, so that a value in the wrong units stands out.
TAIL_EXPONENT = 0.6
MAX_TAIL_WEIGHT = 10
# The share of a constant by which a value may differ from it, and still be that constant.
CONSTANT_TOLERANCE = 1e-6

SECONDS_PER_DAY = 86_400


class TrainingRange(BaseModel, frozen=True, allow_inf_nan=False):
    """The extremes of a column's training values, outliers aside. Dates are days since 1970."""

    low: float
    high: float
    low_limit: float
    """Values below this are out of range."""
    high_limit: float
    """Values above this are out of range."""

    @classmethod
    def fit(cls, column: Column, ordered: FloatArray) -> Self:
        """The range of a sorted sample, which includes the column's extremes."""
        low, high = float(ordered[0]), float(ordered[-1])
        margin = (high - low) * (DATE_MARGIN if column.type == "datetime" else NUMBER_MARGIN)
        low_limit = low - margin * float(tail_weight(-ordered[::-1], -low))
        high_limit = high + margin * float(tail_weight(ordered, high))
        return cls(low=low, high=high, low_limit=low_limit, high_limit=high_limit)

    @classmethod
    def of_constant(cls, value: float) -> Self:
        """The range of a column with one value, in which any other value is news."""
        margin = CONSTANT_TOLERANCE * (abs(value) or 1.0)
        return cls(low=value, high=value, low_limit=value - margin, high_limit=value + margin)

    @property
    def width(self) -> float:
        """The unit of distances beyond the range. For a constant that is its own size."""
        return (self.high - self.low) or abs(self.high) or 1.0


def tail_weight(ordered: FloatArray, end: float | FloatArray) -> FloatArray:
    """How heavy the upper tail of sorted values is, if it ends at `end`: 1 for a light one.

    The heavier a tail, the further beyond the largest value so far the next record may lie.
    """
    median = ordered[len(ordered) // 2]
    ninth_decile = ordered[9 * (len(ordered) - 1) // 10]
    with np.errstate(all="ignore"):
        length = (end - median) / (LIGHT_TAIL_LENGTH * (ninth_decile - median))
    return np.asarray(np.fmin(np.fmax(length, 1) ** TAIL_EXPONENT, MAX_TAIL_WEIGHT))


class RangeCheck(NamedTuple):
    """The training ranges of some columns, with their limits as vectors for a quick check."""

    columns: Sequence[str]
    ranges: Sequence[TrainingRange | None]
    """None for a column whose range is not known."""
    low_limits: FloatArray
    high_limits: FloatArray

    @classmethod
    def of(cls, ranges: dict[str, TrainingRange | None]) -> Self:
        low_limits = [known.low_limit if known else -np.inf for known in ranges.values()]
        high_limits = [known.high_limit if known else np.inf for known in ranges.values()]
        return cls(list(ranges), list(ranges.values()), np.array(low_limits), np.array(high_limits))

    def extrapolation(
        self,
        values: FloatArray,
        markers: FloatArray,
        warnings: list[GradfitWarning],
        *,
        are_dates: bool = False,
    ) -> FloatArray | None:
        """`Features.extrapolation` for a matrix of raw values, in which `markers` are missing."""
        is_beyond = (values < self.low_limits) | (values > self.high_limits)
        if not np.count_nonzero(is_beyond):  # quicker than `any` on a few cells
            return None
        for marker in markers:
            is_beyond &= values != marker
        if not is_beyond.any():
            return None

        extrapolation = np.zeros(len(values))
        for index in np.flatnonzero(is_beyond.any(axis=0)).tolist():
            known, column = self.ranges[index], values[:, index]
            assert known is not None
            distances = np.maximum(known.low - column, column - known.high) / known.width
            distances[~is_beyond[:, index]] = 0
            np.maximum(extrapolation, distances, out=extrapolation)
            if len(warnings) < MAX_REPORTED:
                farthest = column[distances.argmax()]
                warnings.append(_out_of_range(self.columns[index], farthest, known, are_dates))
        return extrapolation


def _out_of_range(column: str, value: float, known: TrainingRange, is_date: bool) -> GradfitWarning:
    shown, low, high = (value_text(each, is_date) for each in (value, known.low, known.high))
    seen = f"only {low}" if known.low == known.high else f"{low} to {high}"
    message = (
        f"Column {column!r} holds {shown}, and training saw {seen}. A prediction so far beyond "
        "the training data may be badly wrong. Check the value and its units."
    )
    return GradfitWarning(code="out_of_range", message=message)


def value_text(value: float, is_date: bool) -> str:
    """A number, or a date that is given in days since 1970, as messages show it."""
    if not is_date:
        return f"{value:.12g}"
    moment = np.datetime64(round(value * SECONDS_PER_DAY), "s")
    return str(moment).removesuffix("T00:00:00")
