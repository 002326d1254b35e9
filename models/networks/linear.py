from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.linear.design import affine, level_weights
from models.networks.base import Network


class Linear(Network):
    """One linear layer over numbers and levels. It starts as `torch.nn.Linear` does."""

    block_rows = 2**20

    def __init__(self, features: int, outputs: int, fit_intercept: bool = True) -> None:
        super().__init__()
        start = nn.Linear(features, outputs, bias=fit_intercept)
        self.weight = nn.Parameter(start.weight.detach().T.contiguous())
        self.intercept = start.bias if fit_intercept else nn.Buffer(torch.zeros(outputs))

    def begin(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.predict(numbers, codes)[None]

    def predict(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return affine(numbers, codes, self.weight, self.intercept)

    def finish(self, values: Tensor) -> Tensor:
        return values

    def attribute(self, moved: Tensor, codes: Tensor, change: Tensor, gradient: Tensor) -> Tensor:
        width = moved.shape[1]
        by_level = level_weights(self.weight, width)[codes] @ gradient[0, :, :, None]
        return torch.cat([moved * (gradient[0] @ self.weight[:width].T), by_level[..., 0]], 1)

    def centre_levels(self, numbers: int, levels: Sequence[range]) -> None:
        for codes in levels:
            weights = self.weight.detach()[numbers + codes.start : numbers + codes.stop]
            self.intercept.detach().add_(mean := weights.mean(0))
            weights.sub_(mean)

    @property
    def theta(self) -> Tensor:
        """The weights, with the intercept as the last row."""
        return torch.cat([self.weight.detach(), self.intercept.detach()[None]])

    @torch.no_grad()
    def load(self, theta: Tensor) -> None:
        theta = theta.to(self.weight.dtype)
        self.weight.copy_(theta[:-1])
        self.intercept.copy_(theta[-1])
