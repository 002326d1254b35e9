"""What the loop asks of an optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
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


def gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def if_few(tensors: Sequence[Tensor]) -> list[float] | None:
    """The values, for a model small enough to follow weight by weight."""
    few = sum(tensor.numel() for tensor in tensors) <= MAX_SHOWN_WEIGHTS
    return flatten(tensors).tolist() if few else None
