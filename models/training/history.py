"""The training history: what a run reports as it goes."""

from typing import NamedTuple

MAX_SHOWN_WEIGHTS = 32
MAX_RECORDED_STEPS = 10_000


class HistoryRecord(NamedTuple):
    """One epoch, or with `step` one update within it."""

    train_loss: float
    gradient_norm: float
    gradient: list[float] | None = None
    weights: list[float] | None = None
    learning_rate: float | None = None
    validation_loss: float | None = None
    epoch: int = 0
    step: int | None = None


class FitStage(NamedTuple):
    """How far a job has come through its fits: one for each fold and candidate, and a refit."""

    fit: int
    """Counted from 1."""
    fits: int
    epochs: int
    """The most epochs that the recorded fit will run."""
