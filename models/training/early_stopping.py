"""Early stopping, which also restores the weights of the best epoch."""

import math

import torch
from torch import Tensor

from models.network import Network
from models.spec.sections import EarlyStopping
from models.training.callbacks import StateDict
from models.training.checkpoint import capture, restore


class BestWeights:
    """A copy of the weights at the lowest loss so far.

    Given one loss for each member of an ensemble, whose parameters all lead with a member
    dimension, it keeps each member's own best weights.
    """

    def __init__(self, network: Network) -> None:
        self._parameters = [parameter.detach() for parameter in network.parameters()]
        self._copies = [parameter.clone() for parameter in self._parameters]
        self._lowest = self._parameters[0].new_full((1,), math.inf)

    def update(self, losses: Tensor, min_delta: float) -> bool:
        """Copy the weights where the loss has improved, and return whether any has."""
        improved = losses < self._lowest - min_delta
        # Until there is a finite loss to go by, the latest weights are the best guess.
        wanted = improved | self._lowest.isinf()
        if wanted.any():
            self._lowest = torch.where(improved, losses, self._lowest)
            for copy, parameter in zip(self._copies, self._parameters, strict=True):
                mask = wanted.view(-1, *[1] * (parameter.dim() - 1))
                torch.where(mask, parameter, copy, out=copy)
        return bool(improved.any())

    def restore(self) -> None:
        """Put the best weights back into the network."""
        for copy, parameter in zip(self._copies, self._parameters, strict=True):
            parameter.copy_(copy)

    def state_dict(self) -> StateDict:
        copies = {str(index): copy for index, copy in enumerate(self._copies)}
        return copies | {"lowest": self._lowest}

    def load_state_dict(self, state: StateDict) -> None:
        self._lowest = state["lowest"].to(self._lowest)
        for index, copy in enumerate(self._copies):
            copy.copy_(state[str(index)])


class EarlyStopper:
    """Follows the validation loss, and says when it has stopped improving."""

    def __init__(
        self, network: Network, spec: EarlyStopping, loss_unit: float, per_member: bool
    ) -> None:
        self._patience = spec.patience
        self._min_delta = spec.min_delta / loss_unit
        self.best_epoch = 0
        """The epoch with the lowest mean loss; 0 if no loss has been finite."""
        self.at_best_epoch = BestWeights(network)
        self.served = BestWeights(network) if per_member else self.at_best_epoch
        """With `per_member`, each member of an ensemble is served as it was at its own best."""

    def should_stop(self, epoch: int, losses: Tensor) -> bool:
        """Take note of the validation losses after an epoch, one for each member."""
        if self.at_best_epoch.update(losses.mean(0, keepdim=True), self._min_delta):
            self.best_epoch = epoch
        if self.served is not self.at_best_epoch:
            self.served.update(losses, self._min_delta)
        return self.best_epoch > 0 and epoch - self.best_epoch >= self._patience

    def state_dict(self) -> StateDict:
        return capture(self._parts) | {"best_epoch": torch.tensor(self.best_epoch)}

    def load_state_dict(self, state: StateDict) -> None:
        restore(self._parts, state)
        self.best_epoch = int(state["best_epoch"])

    @property
    def _parts(self) -> dict[str, BestWeights]:
        return {"served": self.served, "at_best_epoch": self.at_best_epoch}
