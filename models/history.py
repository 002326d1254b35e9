"""What a run reports as it goes."""

from typing import NamedTuple

MAX_SHOWN_WEIGHTS = 32
MAX_RECORDED_STEPS = 10_000


class Record(NamedTuple):
    """One epoch, or with `step` one update within it."""

    train_loss: float
    gradient_norm: float
    gradient: list[float] | None = None
    weights: list[float] | None = None
    learning_rate: float | None = None
    validation_loss: float | None = None
    epoch: int = 0
    step: int | None = None


class Stage(NamedTuple):
    fit: int
    """Counted from 1."""
    fits: int
    epochs: int
    """The most that the fit whose epochs are recorded will run."""
