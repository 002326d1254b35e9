from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from models.networks.base import Network
from models.networks.linear import Linear
from models.spec import Activation

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "identity": nn.Identity,
}


class Mlp(Network):
    """The textbook network: linear layers with an activation between them."""

    def __init__(
        self,
        features: int,
        hidden: Sequence[int],
        outputs: int,
        activation: Activation,
        dropout: float,
    ) -> None:
        super().__init__()
        self.first = Linear(features, hidden[0])
        self.rest = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([*hidden, outputs]))
        self.activation = ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)

    def begin(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.first.begin(numbers, codes)

    def finish(self, values: Tensor) -> Tensor:
        for layer in self.rest:
            values = layer(self.dropout(self.activation(values)))
        return values

    def attribute(self, moved: Tensor, codes: Tensor, change: Tensor, gradient: Tensor) -> Tensor:
        return self.first.attribute(moved, codes, change, gradient)

    def centre_levels(self, numbers: int, levels: Sequence[range]) -> None:
        self.first.centre_levels(numbers, levels)
