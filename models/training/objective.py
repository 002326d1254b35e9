"""What gradient descent minimises: a network's mean loss, and a penalty on its weights."""

import torch
from torch import Tensor

from models.data.tensors import EncodedRows
from models.network import Network
from models.training.losses import Loss


class Objective:
    """The mean loss of a network on a set of rows, which are taken a bounded block at a time."""

    def __init__(self, network: Network, loss: Loss) -> None:
        self.network = network
        self.loss = loss

    def summed_loss(self, block: EncodedRows) -> Tensor:
        """The weighted loss of a block of rows."""
        outputs = self.network(block.numbers, block.codes)
        return block.weigh(self.loss.value(outputs, block.target)).sum()

    def backward(self, rows: EncodedRows, scale: float = 1.0) -> Tensor:
        """Add the gradient of `scale` times the mean loss to each `.grad`, and return that loss."""
        losses = []
        for block in rows.blocks(self.network.block_rows):
            loss = self.summed_loss(block) * (scale / len(rows))
            torch.autograd.backward(loss)
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    @torch.no_grad()
    def evaluate(self, rows: EncodedRows) -> Tensor:
        """The mean loss."""
        losses = list(map(self.summed_loss, rows.blocks(self.network.block_rows)))
        return sum(losses[1:], losses[0]) / len(rows)


class Penalty:
    """The elastic-net penalty l1·‖w‖₁ + l2/2·‖w‖², on the parameters that are named as weights.

    A plain subgradient of L1 would leave weak weights oscillating around 0. So, as in orthant-wise
    methods, a weight that an update would carry across 0 stops there.
    """

    def __init__(self, network: Network, l1: float, l2: float) -> None:
        self._l1 = l1
        self._l2 = l2
        named = network.named_parameters() if l1 or l2 else []
        self._weights = [parameter for name, parameter in named if "weight" in name]
        self._signs: list[Tensor] = []

    def value(self) -> float:
        weights = [weight.detach() for weight in self._weights]
        return sum(
            float(self._l1 * w.abs().sum() + self._l2 / 2 * w.square().sum()) for w in weights
        )

    def add_gradient(self) -> None:
        """Add the penalty's gradient to each weight's `.grad`. Call it before an update."""
        self._signs = []
        for parameter in self._weights:
            weight, gradient = parameter.detach(), parameter.grad
            assert gradient is not None
            gradient.add_(weight, alpha=self._l2)
            if not self._l1:
                continue
            # At 0 the penalty cancels any pull of up to l1, so a weak weight stays there.
            at_zero = weight == 0
            cancelled = gradient.clamp(-self._l1, self._l1)
            gradient += torch.where(at_zero, -cancelled, self._l1 * weight.sign())
            self._signs.append(torch.where(at_zero, -gradient.sign(), weight.sign()))

    def stop_at_zero(self) -> None:
        """Set to 0 the weights that have changed sign under L1. Call it after an update."""
        if self._l1:
            for parameter, sign in zip(self._weights, self._signs, strict=True):
                weight = parameter.detach()
                weight.masked_fill_(weight.sign() != sign, 0)
