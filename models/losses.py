"""Losses, each with the derivatives that the optimizers need.

Outputs are (..., rows, outputs); targets and per-row values are (..., rows, 1).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from models.spec import ModelSpec

# Keeps the logit of a class that no weighted row has finite.
SMALLEST_SHARE = 1e-12


class Loss(ABC):
    outputs: int = 1
    degree: ClassVar[int] = 0
    """Scaling the target by s scales the loss by s**degree; 0 where it cannot be scaled."""
    has_link: ClassVar[bool] = False
    """Whether `response` changes the outputs."""

    @abstractmethod
    def value(self, outputs: Tensor, target: Tensor) -> Tensor: ...

    @abstractmethod
    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The derivative of `value` by the outputs."""

    @abstractmethod
    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The second derivative by each output."""

    def hessian(self, outputs: Tensor, target: Tensor) -> Callable[[Tensor], Tensor]:
        """How the slope answers a small change in the outputs."""
        return self.curvature(outputs, target).mul

    def response(self, outputs: Tensor) -> Tensor:
        """Outputs as predictions: a number, or a probability for each class."""
        return outputs

    def link(self, predictions: Tensor) -> Tensor:
        """The inverse of `response`, for a regression."""
        return predictions

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        """The outputs of the best model that ignores the features."""
        return (target * weight).sum(0) / weight.sum()

    def smoothed(self, width: float) -> "Loss":
        """A twice-differentiable loss within about `width` of this one."""
        return self


@dataclass(frozen=True)
class Squared(Loss):
    degree = 2

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).square()

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (error := outputs - target).add_(error)

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        return torch.full_like(outputs, 2)


@dataclass(frozen=True)
class Huber(Loss):
    delta: float
    degree = 2

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        distance = (outputs - target).abs()
        inner = distance.clamp(max=self.delta)
        return inner * (distance - inner / 2)

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).clamp(-self.delta, self.delta)

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        # Truly 0 beyond delta; a little keeps the step finite while few rows are within it.
        distance = (outputs - target).abs()
        return torch.where(distance <= self.delta, 1, 0.1 * self.delta / distance)

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        low, high = target.min(), target.max()
        for _ in range(60):
            middle = (low + high) / 2
            above = (self.slope(middle, target) * weight).sum() > 0
            low, high = torch.where(above, low, middle), torch.where(above, middle, high)
        return low.reshape(1)


@dataclass(frozen=True)
class Quantile(Loss):
    level: float
    degree = 1

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target) * self.slope(outputs, target)

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs > target).to(outputs.dtype) - self.level

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        return torch.zeros_like(outputs)

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        ordered, order = target.flatten().sort()
        below = weight.flatten()[order].cumsum(0)
        return ordered[(below < self.level * below[-1]).sum()].reshape(1)

    def smoothed(self, width: float) -> Loss:
        return SmoothQuantile(self.level, width)


@dataclass(frozen=True)
class SmoothQuantile(Quantile):
    """The pinball loss with a logarithmic barrier, as interior-point methods see it."""

    width: float

    def _radius(self, error: Tensor) -> Tensor:
        return (error.square() + self.width**2).sqrt()

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        error = outputs - target
        excess = self._radius(error) - self.width
        barrier = self.width * torch.log1p(excess / (2 * self.width))
        return (0.5 - self.level) * error + (excess - barrier) / 2

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        error = outputs - target
        return 0.5 - self.level + error / (2 * (self.width + self._radius(error)))

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        radius = self._radius(outputs - target)
        return self.width / (2 * radius * (self.width + radius))


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance, with a log link."""

    has_link = True

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.exp() - target * (outputs + 1) + torch.xlogy(target, target)

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.exp() - target

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.exp()

    def response(self, outputs: Tensor) -> Tensor:
        return outputs.exp()

    def link(self, predictions: Tensor) -> Tensor:
        return predictions.clamp(min=torch.finfo(predictions.dtype).tiny).log()

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        return super().best_constant(target, weight).clamp(min=SMALLEST_SHARE).log()


@dataclass(frozen=True)
class Logistic(Loss):
    has_link = True

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -functional.logsigmoid(outputs * (2 * target - 1))

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.sigmoid() - target

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.sigmoid() * (-outputs).sigmoid()

    def response(self, outputs: Tensor) -> Tensor:
        return torch.cat([-outputs, outputs], dim=-1).sigmoid()

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        share = super().best_constant(target, weight)
        return (share + SMALLEST_SHARE).log() - (1 - share + SMALLEST_SHARE).log()


@dataclass(frozen=True)
class Softmax(Loss):
    outputs: int
    has_link = True

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -outputs.log_softmax(-1).gather(-1, _class_index(outputs, target))

    def slope(self, outputs: Tensor, target: Tensor) -> Tensor:
        index = _class_index(outputs, target)
        return outputs.softmax(-1).scatter_add_(-1, index, outputs.new_full(index.shape, -1))

    def curvature(self, outputs: Tensor, target: Tensor) -> Tensor:
        probability = outputs.softmax(-1)
        return probability * (1 - probability)

    def hessian(self, outputs: Tensor, target: Tensor) -> Callable[[Tensor], Tensor]:
        probability = outputs.softmax(-1)
        return lambda change: probability * (change - (probability * change).sum(-1, keepdim=True))

    def response(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        shares = weight.new_zeros(self.outputs).index_add_(0, target[:, 0].long(), weight[:, 0])
        logits = (shares / weight.sum() + SMALLEST_SHARE).log()
        return logits - logits.mean()


def _class_index(outputs: Tensor, target: Tensor) -> Tensor:
    return target.long().expand(*outputs.shape[:-1], 1)


def build_loss(model: ModelSpec, classes: int, target_scale: float) -> Loss:
    """The loss of a planned model, for a target divided by `target_scale`."""
    match model.loss:
        case "huber":
            return Huber((model.huber_delta or target_scale) / target_scale)
        case "quantile":
            return Quantile(model.quantile or 0.5)
        case "poisson":
            return Poisson()
        case "log":
            return Logistic() if classes == 2 else Softmax(classes)
        case _:
            return Squared()
