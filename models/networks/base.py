from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Network(nn.Module, ABC):
    """Maps encoded rows to outputs of shape (members, rows, outputs), in two stages.

    Only an ensemble has several members; each of its parameters then leads with that dimension.
    """

    block_rows = 8192
    """The most rows to put through at once on a CPU, which bounds the memory for activations."""

    @abstractmethod
    def begin(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """The stage in which features do not yet interact: (members, rows, values)."""

    @abstractmethod
    def finish(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def attribute(self, moved: Tensor, codes: Tensor, change: Tensor, gradient: Tensor) -> Tensor:
        """Split change · gradient among the features: (rows, numeric features + level features).

        `change` is what moving the numbers by `moved`, and no level to `codes`, did to `begin`.
        """

    @abstractmethod
    def centre_levels(self, numbers: int, levels: Sequence[range]) -> None:
        """Move each column's mean level into the first bias. Known levels predict as they did,
        and an unseen one, which has no weights, now counts as an average one."""

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.finish(self.begin(numbers, codes))

    def predict(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(rows, outputs): the mean over the members."""
        outputs = self.forward(numbers, codes)
        return outputs[0] if outputs.shape[0] == 1 else outputs.mean(0)

    def penalised(self) -> Tensor:
        """1 for each weight that L1 and L2 apply to, and 0 for the rest."""
        named = self.named_parameters()
        return torch.cat([own.new_full((own.numel(),), "weight" in name) for name, own in named])

    def gather_weights(self) -> Tensor:
        """Make every parameter a view of the one vector that is returned, so that a step of
        training is a few operations rather than a few for each parameter."""
        flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters()])
        named = list(self.named_parameters())
        parts = torch.split(flat, [parameter.numel() for _, parameter in named])
        for (path, parameter), part in zip(named, parts, strict=True):
            owner, _, name = path.rpartition(".")
            setattr(self.get_submodule(owner), name, nn.Parameter(part.view(parameter.shape)))
        return flat
