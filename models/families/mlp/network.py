"""The plain multilayer perceptron, and what it shares with the ensemble."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from models.data.tensors import to_host
from models.families.linear.design import level_weights
from models.families.linear.network import LinearNetwork
from models.families.mlp.settings import Activation, MlpSettings
from models.network import Attribution, Network

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "identity": nn.Identity,
}

# The points along the path of integrated gradients.
PRECISE_STEPS = 32
ROUGH_STEPS = 4
ATTRIBUTION_BLOCK_ROWS = 256


class MlpNetwork(Network):
    """A network in two stages: an embedding of each feature by itself, and a head that mixes them.

    Both stages lead with a dimension for the members of an ensemble, which is 1 for one network.
    """

    @abstractmethod
    def embed(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(members, rows, embedding width)"""

    @abstractmethod
    def head(self, embedding: Tensor) -> Tensor:
        """(members, rows, outputs)"""

    @abstractmethod
    def split_by_feature(
        self, number_change: Tensor, codes: Tensor, embedding_change: Tensor, gradient: Tensor
    ) -> Tensor:
        """Split `embedding_change`·`gradient` among the numeric and then the categorical features.

        The embedding changed because the numbers did, and because unseen levels became `codes`.
        """

    @abstractmethod
    def centre_levels(self, numbers: int, level_ranges: Sequence[range]) -> None:
        """Move each categorical feature's mean level into the first layer's bias.

        Known levels predict as before. An unseen one, which has no weights, becomes an average one.
        """

    def attribute(
        self, numbers: Tensor, codes: Tensor, reference: tuple[Tensor, Tensor], *, precise: bool
    ) -> Attribution:
        """By integrated gradients, along the line from the reference's embedding to the row's."""
        steps = PRECISE_STEPS if precise else ROUGH_STEPS
        blocks = (torch.split(tensor, ATTRIBUTION_BLOCK_ROWS) for tensor in (numbers, codes))
        parts = [
            self._integrated_gradients(block_numbers, block_codes, reference, steps)
            for block_numbers, block_codes in zip(*blocks, strict=True)
        ]
        return Attribution(*map(torch.cat, zip(*parts, strict=True)))

    def _integrated_gradients(
        self, numbers: Tensor, codes: Tensor, reference: tuple[Tensor, Tensor], steps: int
    ) -> Attribution:
        start, end = self.embed(*reference), self.embed(numbers, codes)
        outputs = self.head(end).mean(0)
        explained = outputs.argmax(1, keepdim=True)

        midpoints = (torch.arange(steps, dtype=end.dtype, device=end.device) + 0.5) / steps
        # For a few rows, many steps cost about as much together as one does alone.
        steps_at_once = max(1, ATTRIBUTION_BLOCK_ROWS // max(1, len(numbers)))
        gradient = torch.zeros_like(end)
        for fractions in torch.split(midpoints[:, None, None], steps_at_once):
            points = torch.lerp(start[:, None], end[:, None], fractions).requires_grad_()
            at_points = self.head(points.flatten(1, 2)).mean(0)
            total = at_points.gather(1, explained.repeat(len(fractions), 1)).sum()
            gradient += torch.autograd.grad(total, points)[0].sum(1) / steps
        shares = to_host(
            self.split_by_feature(numbers - reference[0], codes, end - start, gradient)
        )

        # What the finite steps missed is shared out in proportion, so that the sum is exact.
        base_values = to_host(self.head(start).mean(0)[0][explained[:, 0]])
        missed = to_host(outputs.gather(1, explained)[:, 0]) - base_values - shares.sum(1)
        sizes = shares.abs() + torch.finfo(shares.dtype).tiny
        proportions = sizes / sizes.sum(1, keepdim=True)
        return Attribution(base_values, shares + missed[:, None] * proportions)


class PlainNetwork(MlpNetwork):
    """The textbook network: linear layers with an activation between them."""

    def __init__(self, settings: MlpSettings, features: int, outputs: int) -> None:
        super().__init__()
        widths = [*(settings.hidden or ()), outputs]
        self.first = LinearNetwork(features, widths[0])
        self.rest = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))
        self.activation = ACTIVATIONS[settings.activation or "relu"]()
        self.dropout = nn.Dropout(settings.dropout or 0.0)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.head(self.first(numbers, codes))

    def embed(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.first.forward(numbers, codes)[None]

    def head(self, embedding: Tensor) -> Tensor:
        values = embedding
        for layer in self.rest:
            values = self.activation(values)
            values = layer(self.dropout(values) if self.dropout.p else values)
        return values

    def split_by_feature(
        self, number_change: Tensor, codes: Tensor, embedding_change: Tensor, gradient: Tensor
    ) -> Tensor:
        weight, width = self.first.weight, number_change.shape[1]
        by_number = number_change * (gradient[0] @ weight[:width].T)
        by_level = level_weights(weight, width)[codes] @ gradient[0, :, :, None]
        return torch.cat([by_number, by_level[..., 0]], 1)

    def centre_levels(self, numbers: int, level_ranges: Sequence[range]) -> None:
        self.first.centre_levels(numbers, level_ranges)
