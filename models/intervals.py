"""Prediction intervals by split conformal inference: from the errors on held-out rows."""

import math

import numpy as np
from pydantic import BaseModel, Field

from models.cells import FloatArray
from models.errors import InvalidInputError

MOST_KEPT = 999


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    errors: list[float] = Field(min_length=1)
    """Absolute errors in rising order, thinned evenly if there were many."""

    @property
    def highest_level(self) -> float:
        return len(self.errors) / (len(self.errors) + 1)

    def half_width(self, level: float) -> float:
        count = len(self.errors)
        rank = math.ceil(round((count + 1) * level, 9))
        if rank > count:
            raise InvalidInputError(
                "interval_unavailable",
                f"This model's held-out rows support levels up to {self.highest_level:.4g}. "
                "Ask for a lower one.",
            )
        return self.errors[max(rank, 1) - 1]


def calibrate(actual: FloatArray, predicted: FloatArray) -> Calibration | None:
    errors = np.sort(np.abs(predicted - actual))
    kept = min(len(errors), MOST_KEPT)
    ranks = -(-np.arange(1, kept + 1) * (len(errors) + 1) // (kept + 1))
    return Calibration(errors=errors[ranks - 1].tolist()) if np.isfinite(errors[-1]) else None
