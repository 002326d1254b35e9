"""Prediction intervals by normalised conformal prediction, from the errors on held-out rows.

An interval's half-width is a quantile of the held-out errors, each divided by the typical error at
its prediction. So intervals are wide where the model has been far off, and narrow where it has not.
"""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from models.data.arrays import FloatArray
from models.errors import InvalidInputError

MAX_STORED_ERRORS = 999
MAX_SCALE_BINS = 30
MIN_ROWS_PER_BIN = 80
# A bin's typical error is the mean of these quantiles, since intervals are asked for near 90%.
SCALE_QUANTILES = (0.8, 0.85, 0.9, 0.95)


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    """The conformity scores of a regression, which are stored with it."""

    errors: list[float] = Field(min_length=1)
    """Normalised absolute errors in rising order. Of many, evenly spaced quantiles are kept."""
    knots: list[float] = [0.0]
    """Predicted values in rising order."""
    scales: list[float] = [1.0]
    """The typical error at each knot."""
    target_range: float = 0.0
    """The distance from the lowest held-out target to the highest."""

    @model_validator(mode="after")
    def _check_knots(self) -> Self:
        if not self.knots or len(self.knots) != len(self.scales):
            raise ValueError("every knot needs a scale")
        return self

    @property
    def highest_level(self) -> float:
        """The highest level of interval that this many errors support."""
        return len(self.errors) / (len(self.errors) + 1)

    def half_widths(self, y_pred: FloatArray, level: float) -> FloatArray:
        """The distance from each prediction within which a share `level` of true values lie."""
        rank = math.ceil(round((len(self.errors) + 1) * level, 9))
        if rank > len(self.errors):
            raise InvalidInputError(
                "interval_unavailable",
                f"This model's held-out rows support levels up to {self.highest_level:.4g}. "
                "Ask for a lower one.",
            )
        return self.errors[max(rank, 1) - 1] * _typical_errors(y_pred, self.knots, self.scales)


class ForecastCalibration(BaseModel, frozen=True, allow_inf_nan=False):
    """The conformity scores for rows that are dated after all of the training rows."""

    column: str
    last_day: float
    """The latest training date, in days since 1970."""
    horizon: float = Field(gt=0)
    """How many days ahead the held-out rows were, on average."""
    calibration: Calibration

    def half_widths(self, y_pred: FloatArray, days: FloatArray, level: float) -> FloatArray:
        """Beyond the validated horizon, errors are taken to grow as those of a random walk do."""
        horizons = np.fmax((days - self.last_day) / self.horizon, 1)
        return self.calibration.half_widths(y_pred, level) * np.sqrt(horizons)


def calibrate(y_true: FloatArray, y_pred: FloatArray, error_scale: float) -> Calibration | None:
    """The calibration from held-out predictions, or None if any of them overflowed.

    The served model's errors are expected to be `error_scale` times as large as these.
    """
    errors = np.abs(y_pred - y_true) * error_scale
    if not np.isfinite(errors).all():
        return None
    knots, scales = _fit_scales(y_pred, errors)
    normalised = np.sort(errors / _typical_errors(y_pred, knots, scales))
    kept = min(len(errors), MAX_STORED_ERRORS)
    ranks = np.ceil(np.arange(1, kept + 1) * (len(errors) + 1) / (kept + 1)).astype(np.int64)
    return Calibration(
        errors=normalised[ranks - 1].tolist(),
        knots=knots,
        scales=scales,
        target_range=float(np.ptp(y_true)),
    )


def _fit_scales(y_pred: FloatArray, errors: FloatArray) -> tuple[list[float], list[float]]:
    """The median prediction and the typical error of each of some equally full bins."""
    bins = min(len(errors) // MIN_ROWS_PER_BIN, round(math.sqrt(len(errors)) / 5), MAX_SCALE_BINS)
    if bins < 2 or not errors.any():
        return [0.0], [1.0]
    # Bins are cut by value, so that equal predictions are never split between two.
    edges = np.unique(np.quantile(y_pred, np.arange(1, bins) / bins))
    bin_of_row = edges.searchsorted(y_pred)
    smallest_scale = 1e-3 * errors.mean()
    knots, scales = [], []
    for number in np.unique(bin_of_row):
        rows = bin_of_row == number
        knots.append(float(np.median(y_pred[rows])))
        scales.append(float(max(np.quantile(errors[rows], SCALE_QUANTILES).mean(), smallest_scale)))
    return knots, scales


def _typical_errors(y_pred: FloatArray, knots: list[float], scales: list[float]) -> FloatArray:
    """Interpolate between the knots. Past the last one, errors that were growing go on growing."""
    typical: FloatArray = np.interp(y_pred, knots, scales)
    if len(knots) > 1 and scales[-1] > scales[0]:
        slope = (scales[-1] - scales[0]) / (knots[-1] - knots[0])
        typical += slope * (y_pred - knots[-1]).clip(min=0)
    return typical
