"""The convex problem of fitting a linear model.

θ is (features + 1, outputs) with the intercept last. It is small, so it lives on the CPU in
float64 whatever the device; only the passes over the rows run there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from models.linear import design
from models.losses import Loss
from models.rows import Rows


def to_host(tensor: Tensor) -> Tensor:
    if tensor.is_cpu and tensor.dtype == torch.float64:
        return tensor
    # In two moves, since MPS cannot convert to float64.
    return tensor.cpu().double()


def to_device(tensor: Tensor, rows: Rows) -> Tensor:
    return tensor.to(rows.numbers.dtype).to(rows.device)


@dataclass(frozen=True)
class Point:
    theta: Tensor
    loss: float
    objective: float
    """The loss with both penalties."""
    gradient: Tensor
    """Of the loss and the L2 penalty."""


class Expansion(NamedTuple):
    """A squared loss as a polynomial about one θ, which costs the same for any number of rows."""

    anchor: Tensor
    loss: float
    gradient: Tensor
    hessian: Tensor

    def at(self, theta: Tensor) -> tuple[float, Tensor]:
        offset = theta - self.anchor
        gradient = torch.addmm(self.gradient, self.hessian, offset)
        rise = float(offset.mul_(gradient + self.gradient).sum()) / 2
        return max(self.loss + rise, 0.0), gradient

    def joined(self, other: "Expansion", share: float) -> "Expansion":
        """For the rows of both, of whose weight the other's have this share."""
        loss, gradient = other.at(self.anchor)
        return Expansion(
            self.anchor,
            self.loss + share * (loss - self.loss),
            self.gradient.lerp(gradient, share),
            self.hessian.lerp(other.hessian, share),
        )


@dataclass(frozen=True)
class LinearProblem:
    rows: Rows
    loss: Loss
    l1: float = 0.0
    l2: float = 0.0
    pinned: tuple[int, ...] = ()
    """Rows of θ that stay 0."""
    hessian: Tensor | None = None
    """Of the loss alone, if that is the same everywhere and has been measured."""
    expansion: Expansion | None = None
    """Stands in for the rows, if it is as accurate as they are."""

    @property
    def precision(self) -> float:
        return torch.finfo(self.rows.numbers.dtype).eps

    @cached_property
    def free(self) -> Tensor:
        mask = torch.ones(self.rows.width + 1, 1, dtype=torch.float64)
        mask[list(self.pinned)] = 0
        return mask

    @cached_property
    def penalised(self) -> Tensor:
        mask = self.free.clone()
        mask[-1] = 0
        return mask

    def constant_model(self) -> Tensor:
        theta = torch.zeros(self.rows.width + 1, self.loss.outputs, dtype=torch.float64)
        theta[-1] = best_constant(self.rows, self.loss)
        return theta * self.free

    def l1_penalty(self, theta: Tensor) -> float:
        return self.l1 * float(theta[:-1].abs().sum()) if self.l1 else 0.0

    def pass_over_rows(self, theta: Tensor, carefully: bool = False) -> tuple[float, Tensor]:
        """The loss and its gradient."""
        pull_back = design.transposed_times_carefully if carefully else design.transposed_times
        weights = to_device(theta, self.rows)

        def sums_of(part: Rows) -> tuple[Tensor, Tensor]:
            total, gradient = weights.new_zeros(()), torch.zeros_like(weights)
            for block in part.blocks():
                outputs = design.times(block, weights)
                total += block.weigh(self.loss.value(outputs, block.target)).sum()
                gradient += pull_back(block, block.weigh(self.loss.slope(outputs, block.target)))
            return total, gradient

        total, gradient = design.summed(self.rows, self.loss.outputs, sums_of)
        return float(total) / len(self.rows), to_host(gradient) / len(self.rows)

    def evaluate(self, theta: Tensor, carefully: bool = False) -> Point:
        loss, gradient = (
            self.expansion.at(theta) if self.expansion else self.pass_over_rows(theta, carefully)
        )
        shrinkage = self.l2 * self.penalised * theta
        return Point(
            theta=theta,
            loss=loss,
            objective=loss + float((shrinkage * theta).sum()) / 2 + self.l1_penalty(theta),
            gradient=gradient * self.free + shrinkage,
        )


def best_constant(rows: Rows, loss: Loss) -> Tensor:
    target = to_host(rows.target)
    weight = torch.ones_like(target) if rows.weight is None else to_host(rows.weight)
    return loss.best_constant(target, weight)
