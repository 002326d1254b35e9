"""Early stopping, member by member."""

import math

import torch
from torch import Tensor

from models.networks import Network
from models.spec import EarlyStopping
from models.training.checkpoint import State


class BestEpoch:
    """Remembers the weights with the lowest held-out loss."""

    def __init__(self, network: Network, spec: EarlyStopping, loss_unit: float) -> None:
        self._patience, self._least_fall = spec.patience, spec.min_delta / loss_unit
        self._parameters = [parameter.detach() for parameter in network.parameters()]
        self._kept = [parameter.clone() for parameter in self._parameters]
        self._lowest = self._parameters[0].new_full((1,), math.inf)
        self.epoch = 0
        """The last epoch at which a member improved."""

    def is_stalled(self, epoch: int, losses: Tensor) -> bool:
        """Take note of the members' losses after an epoch, and say whether to stop."""
        improved = losses < self._lowest - self._least_fall
        if improved.any():
            self.epoch = epoch
            self._lowest = torch.where(improved, losses, self._lowest)
            for kept, parameter in zip(self._kept, self._parameters, strict=True):
                by_member = improved.view(-1, *[1] * (parameter.dim() - 1))
                torch.where(by_member, parameter, kept, out=kept)
        return epoch - self.epoch >= self._patience

    def restore(self) -> None:
        for kept, parameter in zip(self._kept, self._parameters, strict=True):
            parameter.copy_(kept)

    def state_dict(self) -> State:
        kept = {str(index): tensor for index, tensor in enumerate(self._kept)}
        return {**kept, "lowest": self._lowest, "epoch": torch.tensor(self.epoch)}

    def load_state_dict(self, state: State) -> None:
        self._lowest, self.epoch = state["lowest"].to(self._lowest), int(state["epoch"])
        for index, kept in enumerate(self._kept):
            kept.copy_(state[str(index)])
