"""The one training loop: history, validation, early stopping, divergence and checkpoints."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from models.network import Network
from models.spec.sections import EarlyStopping, TrainingSpec
from models.training.callbacks import Callback, StateDict
from models.training.checkpoint import RandomState, Stateful, capture, restore
from models.training.early_stopping import EarlyStopper
from models.training.history import HistoryRecord
from models.training.solvers import Solver

# A loss that has grown this many times has exploded: the history shows it, yet nothing overflows.
MAX_LOSS_GROWTH = 1e30
# A checkpoint of another version is ignored, and its run starts again.
CHECKPOINT_VERSION = 2
# The number of recent epochs that are checked for a rising loss.
RECENT_EPOCHS = 11


class DivergenceError(Exception):
    """A loss that exploded. `models.training.diagnostics` turns it into advice."""

    def __init__(self, epoch: int, loss: float, final_loss: float | None = None) -> None:
        self.epoch = epoch
        self.loss = loss
        """The epoch's loss, as the history shows it."""
        self.final_loss = final_loss
        """The loss after the epoch's updates, if only that shows the explosion."""


class ValidationLoss(NamedTuple):
    """The losses on held-out rows after an epoch."""

    reported: float | None = None
    """The one that the history shows."""
    for_stopping: Tensor | None = None
    """Those that early stopping goes by: one, or one for each member of an ensemble."""

    @classmethod
    def of(cls, loss: Tensor) -> "ValidationLoss":
        """The same mean loss for both purposes."""
        return cls(float(loss), loss.reshape(1))


class TrainingLoop:
    """Runs a solver's epochs on one network, which it trains in place.

    Multiplying by `loss_unit` gives a loss in the target's own units.
    """

    def __init__(
        self,
        network: Network,
        spec: TrainingSpec,
        callback: Callback,
        loss_unit: float,
        validate: Callable[[], ValidationLoss] = ValidationLoss,
        stop_per_member: bool = False,
    ) -> None:
        self.network = network
        self.spec = spec
        self.callback = callback
        self.loss_unit = loss_unit
        self._validate = validate
        self.early_stopper = None
        if isinstance(spec.early_stopping, EarlyStopping):
            self.early_stopper = EarlyStopper(
                network, spec.early_stopping, loss_unit, stop_per_member
            )
        self.epoch = 0
        self.first_loss = 0.0
        self.recent_losses = deque[float](maxlen=RECENT_EPOCHS)
        self.stopped_early = False

    @property
    def last_loss(self) -> float:
        """The training loss of the latest epoch."""
        return self.recent_losses[-1]

    @property
    def best_epoch(self) -> int | None:
        """The epoch that early stopping restored, if it did."""
        if self.early_stopper and self.early_stopper.best_epoch:
            return self.early_stopper.best_epoch
        return None

    def run(self, solver: Solver) -> None:
        """Train until the last epoch, convergence or early stopping, or raise `DivergenceError`."""
        parts: dict[str, Stateful] = {
            "loop": self,
            "network": self.network,
            "solver": solver,
            "random": RandomState(next(self.network.parameters()).device),
        }
        if self.early_stopper:
            parts["early_stopper"] = self.early_stopper
        checkpoint = self.callback.resume_from
        if checkpoint and checkpoint.get("loop/version") == CHECKPOINT_VERSION:
            restore(parts, checkpoint)

        while not self._run_epoch(solver):
            self.callback.on_epoch_end(self.epoch, lambda: capture(parts))
        if self.early_stopper:
            self.early_stopper.served.restore()

    def _run_epoch(self, solver: Solver) -> bool:
        """Run the next epoch, and return whether it was the last."""
        self.callback.check_interrupt()
        self.epoch += 1
        self.network.train()
        record, steps, is_last = solver.run_epoch(self.epoch)
        self.network.eval()
        self.first_loss = self.first_loss or record.train_loss
        self.recent_losses.append(record.train_loss)

        reported, for_stopping = self._validate()
        if reported is not None and math.isfinite(reported * self.loss_unit):
            record = record._replace(validation_loss=reported * self.loss_unit)
        if self.early_stopper and for_stopping is not None:
            self.stopped_early = self.early_stopper.should_stop(self.epoch, for_stopping)

        for entry in (*steps, record):
            self._report(entry)
        if self.last_loss > MAX_LOSS_GROWTH * abs(self.first_loss):
            raise DivergenceError(self.epoch, self.last_loss * self.loss_unit)
        return is_last or self.stopped_early or self.epoch == (self.spec.epochs or 1)

    def _report(self, record: HistoryRecord) -> None:
        loss = record.train_loss * self.loss_unit
        if not math.isfinite(loss + record.gradient_norm + sum(record.weights or ())):
            raise DivergenceError(self.epoch, math.inf)
        self.callback.on_record(record._replace(epoch=self.epoch, train_loss=loss))

    def state_dict(self) -> StateDict:
        return {
            "version": torch.tensor(CHECKPOINT_VERSION),
            "epoch": torch.tensor(self.epoch),
            "first_loss": torch.tensor(self.first_loss, dtype=torch.float64),
            "recent_losses": torch.tensor(list(self.recent_losses), dtype=torch.float64),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.epoch = int(state["epoch"])
        self.first_loss = float(state["first_loss"])
        self.recent_losses.extend(state["recent_losses"].tolist())
