"""The convex problem of fitting a linear model.

θ is (features + 1, outputs), with the intercept last. It is small, so it stays on the CPU in
float64 whatever the device. Only the passes over the rows run there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from models.data.tensors import EncodedRows, to_host
from models.families.linear import design
from models.families.linear.prior import Prior
from models.training.losses import Loss, constant_outputs


@dataclass(frozen=True)
class Iterate:
    """A value of θ, with the objective and its gradient there."""

    theta: Tensor
    loss: float
    objective: float
    """The loss with both penalties."""
    gradient: Tensor
    """Of the loss and the L2 penalty."""


class SufficientStatistics(NamedTuple):
    """A mean squared loss as a quadratic in θ, whose cost does not depend on the number of rows.

    The quadratic is given by its value, gradient and Hessian at one point, the `anchor`.
    """

    anchor: Tensor
    loss: float
    gradient: Tensor
    hessian: Tensor

    def at(self, theta: Tensor) -> tuple[float, Tensor]:
        """The loss and its gradient."""
        offset = theta - self.anchor
        gradient = torch.addmm(self.gradient, self.hessian, offset)
        rise = float(offset.mul_(gradient + self.gradient).sum()) / 2
        return max(self.loss + rise, 0.0), gradient

    def merge(self, other: "SufficientStatistics", share: float) -> "SufficientStatistics":
        """The statistics of both sets of rows, where `other` has this `share` of their weight."""
        loss, gradient = other.at(self.anchor)
        return SufficientStatistics(
            self.anchor,
            self.loss + share * (loss - self.loss),
            self.gradient.lerp(gradient, share),
            self.hessian.lerp(other.hessian, share),
        )


@dataclass(frozen=True)
class LinearProblem:
    """Minimise the mean loss of X·θ on some rows, plus l1·‖w‖₁ + l2/2·‖w‖²."""

    rows: EncodedRows
    loss: Loss
    l1: float = 0.0
    l2: float = 0.0
    pinned: tuple[int, ...] = ()
    """The rows of θ that stay 0."""
    hessian: Tensor | None = None
    """The Hessian of the loss alone, if it is the same everywhere and has been computed."""
    statistics: SufficientStatistics | None = None
    """Used in place of the rows, if they are as accurate."""
    prior: Prior | None = None
    """In a warm start, the earlier rows, which count in the mean loss beside these."""

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the passes over the rows."""
        return torch.finfo(self.rows.numbers.dtype).eps

    @cached_property
    def free(self) -> Tensor:
        """A mask with 1 for each row of θ that may move."""
        mask = torch.ones(self.rows.width + 1, 1, dtype=torch.float64)
        mask[list(self.pinned)] = 0
        return mask

    @cached_property
    def penalised(self) -> Tensor:
        """A mask with 1 for each row of θ that the penalties apply to."""
        mask = self.free.clone()
        mask[-1] = 0
        return mask

    def constant_model(self) -> Tensor:
        """The best θ that ignores the features."""
        theta = torch.zeros(self.rows.width + 1, self.loss.outputs, dtype=torch.float64)
        theta[-1] = constant_outputs(self.loss, self.rows)
        return theta * self.free

    def pass_over_rows(self, theta: Tensor, precisely: bool = False) -> tuple[float, Tensor]:
        """The loss and its gradient, from the rows themselves."""
        transposed = design.transposed_times_precisely if precisely else design.transposed_times
        weights = self.rows.to_device(theta)

        def sums_of(part: EncodedRows) -> tuple[Tensor, Tensor]:
            total, gradient = weights.new_zeros(()), torch.zeros_like(weights)
            for block in part.blocks():
                outputs = design.times(block, weights)
                total += block.weigh(self.loss.value(outputs, block.target)).sum()
                gradient += transposed(
                    block, block.weigh(self.loss.gradient(outputs, block.target))
                )
            return total, gradient

        total, gradient = design.sum_over_rows(self.rows, self.loss.outputs, sums_of)
        return float(total) / len(self.rows), to_host(gradient) / len(self.rows)

    def evaluate(self, theta: Tensor, precisely: bool = False) -> Iterate:
        """The objective and its gradient at θ."""
        if self.statistics:
            loss, gradient = self.statistics.at(theta)
        else:
            loss, gradient = self.pass_over_rows(theta, precisely)
        if self.prior:
            loss, gradient = self.prior.pool(theta, loss, gradient)
        l2_gradient = self.l2 * self.penalised * theta
        l2_penalty = float((l2_gradient * theta).sum()) / 2
        l1_penalty = self.l1 * float(theta[:-1].abs().sum()) if self.l1 else 0.0
        objective = loss + l2_penalty + l1_penalty
        return Iterate(theta, loss, objective, gradient * self.free + l2_gradient)
