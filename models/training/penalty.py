"""L1 and L2 penalties for optimizers that see only gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass
class Penalty:
    weights: Sequence[Tensor]
    l1: float
    l2: float

    def value(self) -> float:
        weights = [weight.detach() for weight in self.weights]
        return sum(float(self.l1 * w.abs().sum() + self.l2 / 2 * w.square().sum()) for w in weights)

    def add_gradient(self) -> list[Tensor]:
        """Return the sign that each weight may have after the update, for `keep_signs`."""
        signs = []
        for parameter in self.weights if self.l1 or self.l2 else ():
            weight, gradient = parameter.detach(), parameter.grad
            assert gradient is not None
            gradient.add_(weight, alpha=self.l2)
            if self.l1:
                # At 0 the penalty absorbs any pull up to l1, so a weak weight stays there.
                at_zero, sign = weight == 0, weight.sign()
                shrunk = functional.softshrink(gradient, self.l1)
                gradient.copy_(torch.where(at_zero, shrunk, gradient + self.l1 * sign))
                signs.append(torch.where(at_zero, -shrunk.sign(), sign))
        return signs

    def keep_signs(self, signs: list[Tensor]) -> None:
        """Stop at 0 the weights that the update carried across it."""
        for parameter, sign in zip(self.weights, signs, strict=False):
            parameter.detach().masked_fill_(parameter.sign() != sign, 0)
