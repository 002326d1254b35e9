"""Early stopping."""

import math

import torch
from torch import Tensor

from models.networks import Ensemble, Network
from models.spec import EarlyStopping
from models.training.checkpoint import State, capture, restore


class Snapshot:
    """The weights at the lowest loss so far: member by member, if it is offered one loss each."""

    def __init__(self, network: Network) -> None:
        self._parameters = [parameter.detach() for parameter in network.parameters()]
        self._kept = [parameter.clone() for parameter in self._parameters]
        self._lowest = self._parameters[0].new_full((1,), math.inf)

    def offer(self, losses: Tensor, least_fall: float) -> bool:
        """Return whether any loss was the lowest yet."""
        improved = losses < self._lowest - least_fall
        # Until there is a finite loss to go by, the latest weights are the best guess.
        wanted = improved | self._lowest.isinf()
        if wanted.any():
            self._lowest = torch.where(improved, losses, self._lowest)
            for kept, parameter in zip(self._kept, self._parameters, strict=True):
                by_member = wanted.view(-1, *[1] * (parameter.dim() - 1))
                torch.where(by_member, parameter, kept, out=kept)
        return bool(improved.any())

    def restore(self) -> None:
        for kept, parameter in zip(self._kept, self._parameters, strict=True):
            parameter.copy_(kept)

    def state_dict(self) -> State:
        return {str(index): kept for index, kept in enumerate(self._kept)} | {
            "lowest": self._lowest
        }

    def load_state_dict(self, state: State) -> None:
        self._lowest = state["lowest"].to(self._lowest)
        for index, kept in enumerate(self._kept):
            kept.copy_(state[str(index)])


class BestEpoch:
    def __init__(self, network: Network, spec: EarlyStopping, loss_unit: float) -> None:
        self._patience, self._least_fall = spec.patience, spec.min_delta / loss_unit
        self.by_member = Snapshot(network)
        self.together = Snapshot(network) if isinstance(network, Ensemble) else self.by_member
        """One epoch for all members. Their folds are scored with this: a member that chose its
        own epoch by a small fold would look better there than it is."""
        self.epoch = 0
        """The epoch of `together`; 0 if no loss has been finite."""

    def is_stalled(self, epoch: int, losses: Tensor) -> bool:
        """Take note of the members' losses after an epoch, and say whether to stop."""
        if self.together.offer(losses.mean(0, keepdim=True), self._least_fall):
            self.epoch = epoch
        if self.by_member is not self.together:
            self.by_member.offer(losses, self._least_fall)
        return 0 < self.epoch <= epoch - self._patience

    def state_dict(self) -> State:
        return capture(self._snapshots) | {"epoch": torch.tensor(self.epoch)}

    def load_state_dict(self, state: State) -> None:
        restore(self._snapshots, state)
        self.epoch = int(state["epoch"])

    @property
    def _snapshots(self) -> dict[str, Snapshot]:
        return {"by_member": self.by_member, "together": self.together}
