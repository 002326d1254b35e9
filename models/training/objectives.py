"""The mean loss of a network on some rows, and its gradient."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from models.linear.curvature import MatrixCurvature, fits_in_matrix
from models.linear.problem import LinearProblem, to_device
from models.losses import Loss, Squared
from models.networks import Linear, Network
from models.rows import Rows

ROWS_PER_FEATURE_FOR_GRAM = 10


class Objective(Protocol):
    def __len__(self) -> int:
        """The number of rows."""

    def value(self) -> Tensor:
        """The loss of the network's prediction, with shape (1,)."""

    def backward(self, scale: float = 1.0) -> Tensor:
        """Set the parameters' gradients to those of `scale` times the loss, and return that."""


@dataclass(frozen=True)
class RowsObjective:
    network: Network
    loss: Loss
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    @torch.no_grad()
    def value(self) -> Tensor:
        total = self.rows.target.new_zeros(1, device=self.rows.device)
        for block in self.rows.blocks(self.network.block_rows):
            outputs = self.network.predict(block.numbers, block.codes)
            total += block.weigh(self.loss.value(outputs, block.target)).sum()
        return total / len(self)

    def backward(self, scale: float = 1.0) -> Tensor:
        share, total = scale / len(self), self.rows.target.new_zeros((), device=self.rows.device)
        for block in self.rows.blocks(self.network.block_rows):
            outputs = self.network(block.numbers, block.codes)
            plain = outputs.detach()
            outputs.backward(block.weigh(self.loss.slope(plain, block.target)) * share)
            total += block.weigh(self.loss.value(plain, block.target)).sum()
        return total * (share / len(outputs))


class Quadratic:
    """A linear model's squared loss from its Gram matrix, at a cost that ignores the row count.

    The loss is expanded about its optimum, where the usual form would cancel to noise.
    """

    def __init__(self, network: Linear, rows: Rows) -> None:
        problem = LinearProblem(rows, Squared())
        start = problem.evaluate(problem.constant_model())
        curvature = MatrixCurvature(problem, start.theta)
        anchor = problem.evaluate(start.theta - curvature.solve(start.gradient))
        self._network, self._count, self._floor = network, len(rows), anchor.loss
        self._anchor = to_device(anchor.theta, rows)
        self._slope = to_device(anchor.gradient, rows)
        self._hessian = to_device(curvature.matrix, rows)
        estimate = float(self._evaluate(to_device(start.theta, rows))[0])
        self.is_accurate = abs(estimate - start.loss) <= 1e-10 * start.loss

    def __len__(self) -> int:
        return self._count

    def _evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        offset = theta - self._anchor
        gradient = torch.addmm(self._slope, self._hessian, offset)
        loss = (offset * (gradient + self._slope)).sum() / 2 + self._floor
        return loss.clamp_(min=0), gradient

    def value(self) -> Tensor:
        return self._evaluate(self._network.theta)[0][None]

    def backward(self, scale: float = 1.0) -> Tensor:
        loss, gradient = self._evaluate(self._network.theta)
        gradient *= scale
        self._network.weight.grad = gradient[:-1]
        self._network.intercept.grad = gradient[-1]
        return loss * scale


def whole_objective(network: Network, loss: Loss, rows: Rows) -> Objective:
    """The cheapest objective for rows that will be evaluated in one piece, many times."""
    if (
        isinstance(network, Linear)
        and isinstance(loss, Squared)
        and len(rows) > ROWS_PER_FEATURE_FOR_GRAM * rows.width
        and fits_in_matrix(LinearProblem(rows, loss))
    ):
        quadratic = Quadratic(network, rows)
        if quadratic.is_accurate:
            return quadratic
    return RowsObjective(network, loss, rows)
