"""The mean loss of a network on some rows, and its gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import torch
from torch import Tensor

from models.linear.problem import Expansion, LinearProblem, to_host
from models.losses import Loss
from models.networks import Linear, Network
from models.rows import Rows
from models.training.backpropagation import differentiable


class Objective(Protocol):
    def value(self) -> Tensor:
        """The loss of the network's prediction, with shape (1,)."""

    def differentiate(self, scale: float = 1.0) -> tuple[Tensor | float, Tensor]:
        """`scale` times the loss, and the gradient of that as one vector, until the next call."""


class Learner:
    """A network in training, with all its weights in one vector."""

    def __init__(self, network: Network, loss: Loss) -> None:
        self.network, self.loss = network, loss
        self.weights = network.gather_weights()
        self._parameters = list(network.parameters())
        self.forward = differentiable(network)

    def picker(self, wanted: Iterable[Tensor]) -> Callable[[Tensor], list[Tensor]]:
        """A function that finds these parameters' parts in a vector like `weights`."""
        ends = accumulate(parameter.numel() for parameter in self._parameters)
        end_of: dict[Tensor, int] = dict(zip(self._parameters, ends, strict=True))
        places = [(slice(end_of[p] - p.numel(), end_of[p]), p.shape) for p in wanted]
        return lambda flat: [flat[span].view(shape) for span, shape in places]


@dataclass(frozen=True)
class RowsObjective:
    learner: Learner
    rows: Rows

    def value(self) -> Tensor:
        return mean_loss(self.learner.network, self.learner.loss, self.rows)

    def differentiate(self, scale: float = 1.0) -> tuple[Tensor, Tensor]:
        blocks = self.rows.blocks(self.learner.network.block_rows)
        share = scale / len(self.rows)
        total, gradient = self._on_block(next(blocks), share)
        for block in blocks:
            gradient = gradient.clone()
            more, steeper = self._on_block(block, share)
            total, gradient = total + more, gradient.add_(steeper)
        return total, gradient

    def _on_block(self, block: Rows, share: float) -> tuple[Tensor, Tensor]:
        loss, (outputs, backward) = self.learner.loss, self.learner.forward(block)
        losses = block.weigh(loss.value(outputs, block.target))
        gradient = backward(block.weigh(loss.slope(outputs, block.target)).mul_(share))
        # The mean is over an ensemble's members too.
        return losses.mean() * (share * len(block)), gradient


@torch.no_grad()
def mean_loss(network: Network, loss: Loss, rows: Rows) -> Tensor:
    total = rows.target.new_zeros(1, device=rows.device)
    for block in rows.blocks(network.block_rows):
        outputs = network.predict(block.numbers, block.codes)
        total += block.weigh(loss.value(outputs, block.target)).sum()
    return total / len(rows)


@dataclass(frozen=True)
class Quadratic:
    """A linear model's squared loss, at a cost that ignores the number of rows."""

    weights: Tensor
    whole: Expansion

    @cached_property
    def _expansion(self) -> Expansion:
        """Without the intercept, if the model has none."""
        whole, size = self.whole, len(self.weights)
        anchor = whole.anchor.clone()
        anchor[size:] = 0
        loss, gradient = whole.at(anchor)
        return Expansion(anchor[:size], loss, gradient[:size], whole.hessian[:size, :size])

    def value(self) -> Tensor:
        return self.weights.new_full((1,), self.differentiate()[0])

    def differentiate(self, scale: float = 1.0) -> tuple[float, Tensor]:
        loss, gradient = self._expansion.at(to_host(self.weights).unsqueeze(1))
        gradient = gradient.view(-1) if scale == 1 else gradient.view(-1) * scale
        return loss * scale, gradient.to(self.weights)


def whole_objective(learner: Learner, problem: LinearProblem) -> Objective:
    """The cheapest objective for all of a problem's rows at once."""
    if problem.expansion and isinstance(learner.network, Linear):
        return Quadratic(learner.weights, problem.expansion)
    return RowsObjective(learner, problem.rows)
