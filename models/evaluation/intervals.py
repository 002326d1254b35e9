"""Prediction intervals by split conformal prediction, from the errors on held-out rows."""

import math

import numpy as np
from pydantic import BaseModel, Field

from models.data.arrays import FloatArray
from models.errors import InvalidInputError

MAX_STORED_ERRORS = 999


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    """The conformity scores of a regression, which are stored with it."""

    errors: list[float] = Field(min_length=1)
    """Absolute errors in rising order. Of many, evenly spaced quantiles are kept."""

    @property
    def highest_level(self) -> float:
        """The highest level of interval that so many errors support."""
        return len(self.errors) / (len(self.errors) + 1)

    def half_width(self, level: float) -> float:
        """The distance from a prediction within which a share `level` of true values lie."""
        count = len(self.errors)
        rank = math.ceil(round((count + 1) * level, 9))
        if rank > count:
            raise InvalidInputError(
                "interval_unavailable",
                f"This model's held-out rows support levels up to {self.highest_level:.4g}. "
                "Ask for a lower one.",
            )
        return self.errors[max(rank, 1) - 1]


def calibrate(y_true: FloatArray, y_pred: FloatArray) -> Calibration | None:
    """The calibration from held-out predictions, or None if any of them overflowed."""
    errors = np.sort(np.abs(y_pred - y_true))
    if not np.isfinite(errors[-1]):
        return None
    kept = min(len(errors), MAX_STORED_ERRORS)
    ranks = np.ceil(np.arange(1, kept + 1) * (len(errors) + 1) / (kept + 1)).astype(np.int64)
    return Calibration(errors=errors[ranks - 1].tolist())
