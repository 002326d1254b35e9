"""What the loop asks of an optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from models.history import MAX_SHOWN_WEIGHTS, Record
from models.training.checkpoint import State


class Epoch(NamedTuple):
    record: Record
    steps: Sequence[Record] = ()
    final: bool = False
    """The optimizer can go no further."""


class Optimizer(ABC):
    @abstractmethod
    def run_epoch(self, number: int) -> Epoch:
        """Update the network's weights. Epochs count from 1."""

    def state_dict(self) -> State:
        """Empty for an optimizer that can go on from the weights alone."""
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027
        """Called once the network's weights are restored."""


def norm_of(gradient: Tensor) -> float:
    return float(torch.linalg.vector_norm(gradient))


def if_few(values: Tensor) -> list[float] | None:
    """For a model small enough to follow weight by weight."""
    return values.flatten().tolist() if values.numel() <= MAX_SHOWN_WEIGHTS else None
