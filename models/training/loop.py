"""The one training loop: history, stopping, divergence and checkpoints for every kind of run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.networks import Network
from models.training.checkpoint import Monitor, Randomness, State, Stateful, capture, restore
from models.training.optimizer import Optimizer
from models.training.stopping import BestEpoch

# Far enough for the history to show the explosion, and short of overflow.
EXPLOSION = 1e30


class DivergenceError(Exception):
    def __init__(self, epoch: int, loss: float) -> None:
        self.epoch, self.loss = epoch, loss


class HeldOutLoss(NamedTuple):
    reported: float | None
    by_member: Tensor | None
    """What early stopping goes by."""


@dataclass
class Progress:
    epoch: int = 0
    first_loss: float = 0.0
    last_loss: float = 0.0
    stopped_early: bool = False

    def state_dict(self) -> State:
        return {"progress": torch.tensor([self.epoch, self.first_loss], dtype=torch.float64)}

    def load_state_dict(self, state: State) -> None:
        epoch, self.first_loss = state["progress"].tolist()
        self.epoch = int(epoch)


def run_epochs(
    network: Network,
    optimizer: Optimizer,
    epochs: int,
    *,
    validate: Callable[[], HeldOutLoss],
    best: BestEpoch | None,
    loss_unit: float,
    monitor: Monitor,
) -> Progress:
    """Train `network` in place. `loss_unit` puts a loss in the target's own units."""
    progress = Progress()
    parts: dict[str, Stateful] = {
        "progress": progress,
        "network": network,
        "optimizer": optimizer,
        "random": Randomness(next(network.parameters()).device),
        **({"best": best} if best else {}),
    }
    if monitor.resume_from:
        restore(parts, monitor.resume_from)

    modules = list(network.modules())
    while True:
        epoch = progress.epoch = progress.epoch + 1
        _set_training(modules, True)
        record, steps, final = optimizer.run_epoch(epoch)
        _set_training(modules, False)
        progress.first_loss = progress.first_loss or record.train_loss
        progress.last_loss = record.train_loss

        reported, by_member = validate()
        if reported is not None and math.isfinite(reported * loss_unit):
            record = record._replace(validation_loss=reported * loss_unit)
        if best and by_member is not None:
            progress.stopped_early = best.is_stalled(epoch, by_member)

        for entry in (*steps, record):
            loss = entry.train_loss * loss_unit
            if not math.isfinite(loss + entry.gradient_norm + sum(entry.weights or ())):
                raise DivergenceError(epoch, loss)
            monitor.report(entry._replace(epoch=epoch, train_loss=loss))
        if record.train_loss > EXPLOSION * abs(progress.first_loss):
            raise DivergenceError(epoch, record.train_loss * loss_unit)
        if final or progress.stopped_early or epoch == epochs:
            break
        monitor.offer_checkpoint(epoch, lambda: capture(parts))

    if best:
        best.by_member.restore()
    return progress


def _set_training(modules: list[nn.Module], training: bool) -> None:
    """As `Module.train` does, which takes longer than a small model's epoch."""
    for module in modules:
        vars(module)["training"] = training
