"""Loss functions. Each is registered by name in `models.plugins`.

Outputs have the shape (..., rows, outputs), and targets and per-row values (..., rows, 1).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from models.data.schema import ColumnProfile
from models.data.tensors import EncodedRows, to_host
from models.plugins import LOSSES
from models.spec.sections import ModelSettings, Task

DEFAULT_LOSSES: dict[Task, str] = {"regression": "squared", "classification": "log"}
# Keeps a logarithm finite for a class or a count that no row has.
MIN_SHARE = 1e-12
BISECTION_STEPS = 60


class Loss(ABC):
    """The loss of each row, with the link between a network's outputs and its predictions.

    Gradient descent differentiates `value` by autograd. Newton's method, which fits linear models,
    uses `gradient` and `hessian_diagonal`.
    """

    task: ClassVar[Task] = "regression"
    settings: ClassVar[Mapping[str, float | None]] = {}
    """The fields of `model` that are for this loss alone, with their defaults."""
    degree: ClassVar[int] = 0
    """Scaling the target by s scales the loss by s**degree. At 0 the target may not be scaled."""
    has_link: ClassVar[bool] = False
    """Whether predictions differ from outputs."""
    lower_bound: ClassVar[float | None] = None
    """The least value that a target can have."""
    outputs: int = 1

    @classmethod
    def from_settings(cls, model: ModelSettings, classes: int, unit: float) -> "Loss":
        """The loss of a planned model, whose network measures the target in multiples of `unit`."""
        return cls()

    @classmethod
    def target_problem(cls, target: ColumnProfile) -> str | None:
        """Why the loss cannot be used on this target, as the end of a sentence about it."""
        return None

    @abstractmethod
    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The loss of each row."""

    @abstractmethod
    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The derivative of `value` by each output."""

    @abstractmethod
    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The second derivative of `value` by each output."""

    def hessian_product(self, outputs: Tensor, target: Tensor) -> Callable[[Tensor], Tensor]:
        """A function that multiplies a vector for each row by that row's Hessian."""
        return self.hessian_diagonal(outputs, target).mul

    def inverse_link(self, outputs: Tensor) -> Tensor:
        """Outputs as predictions: a number, or a probability for each class."""
        return outputs

    def link(self, predictions: Tensor) -> Tensor:
        """A regression's predictions as outputs."""
        return predictions

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        """The outputs of the best model that ignores the features."""
        return (target * weight).sum(0) / weight.sum()

    def smoothed(self, width: float) -> "Loss":
        """A twice-differentiable loss within about `width` of this one."""
        return self


def build_loss(model: ModelSettings, classes: int, unit: float) -> Loss:
    """The loss that a planned model names."""
    loss_class: type[Loss] = LOSSES.load(str(model.loss))
    return loss_class.from_settings(model, classes, unit)


def constant_outputs(loss: Loss, rows: EncodedRows) -> Tensor:
    """`Loss.best_constant` for encoded rows, on the CPU."""
    target = to_host(rows.target)
    weight = torch.ones_like(target) if rows.weight is None else to_host(rows.weight)
    return loss.best_constant(target, weight)


def constant_loss(loss: Loss, rows: EncodedRows) -> float:
    """The mean loss of the best model that ignores the features."""
    constant = rows.to_device(constant_outputs(loss, rows))
    total = sum(
        block.weigh(loss.value(constant.expand(len(block), -1), block.target)).sum()
        for block in rows.blocks()
    )
    return float(total) / len(rows)


@dataclass(frozen=True)
class Squared(Loss):
    """The squared error."""

    degree = 2

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).square()

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).mul_(2)

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        return torch.full_like(outputs, 2)


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to `delta`, and linear beyond it."""

    delta: float
    settings: ClassVar = {"huber_delta": None}
    degree = 2

    @classmethod
    def from_settings(cls, model: ModelSettings, classes: int, unit: float) -> Loss:
        return cls((model.huber_delta or unit) / unit)

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        distance = (outputs - target).abs()
        quadratic_part = distance.clamp(max=self.delta)
        return quadratic_part * (distance - quadratic_part / 2)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).clamp(-self.delta, self.delta)

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        # Beyond delta it is really 0. A small value keeps Newton's step finite while few rows are
        # within delta.
        distance = (outputs - target).abs()
        return torch.where(distance <= self.delta, 1, 0.1 * self.delta / distance)

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        low, high = target.min(), target.max()
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            too_high = (self.gradient(middle, target) * weight).sum() > 0
            low = torch.where(too_high, low, middle)
            high = torch.where(too_high, middle, high)
        return low.reshape(1)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, whose minimum is the quantile `level`."""

    level: float
    settings: ClassVar = {"quantile": 0.5}
    degree = 1

    @classmethod
    def from_settings(cls, model: ModelSettings, classes: int, unit: float) -> Loss:
        return cls(model.quantile or 0.5)

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target) * self.gradient(outputs, target)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs > target).to(outputs.dtype) - self.level

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        return torch.zeros_like(outputs)

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        ordered, order = target.flatten().sort()
        cumulative = weight.flatten()[order].cumsum(0)
        return ordered[(cumulative < self.level * cumulative[-1]).sum()].reshape(1)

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

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        error = outputs - target
        return 0.5 - self.level + error / (2 * (self.width + self._radius(error)))

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        radius = self._radius(outputs - target)
        return self.width / (2 * radius * (self.width + radius))


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, with a log link."""

    has_link = True
    lower_bound = 0.0

    @classmethod
    def target_problem(cls, target: ColumnProfile) -> str | None:
        if isinstance(target.min, float) and (target.min < 0 or target.max == 0):
            return "must be non-negative, and not all 0, for the poisson loss. Choose another loss."
        return None

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.exp() - target * (outputs + 1) + torch.xlogy(target, target)

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.exp() - target

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.exp()

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.exp()

    def link(self, predictions: Tensor) -> Tensor:
        return predictions.clamp(min=torch.finfo(predictions.dtype).tiny).log()

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        return super().best_constant(target, weight).clamp(min=MIN_SHARE).log()


class CrossEntropy(Loss):
    """The log loss: `Logistic` for two classes, and `Softmax` for more."""

    task = "classification"
    has_link = True

    @classmethod
    def from_settings(cls, model: ModelSettings, classes: int, unit: float) -> Loss:
        return Logistic() if classes == 2 else Softmax(classes)


@dataclass(frozen=True)
class Logistic(CrossEntropy):
    """Binary cross-entropy on one logit, that of the second class."""

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -functional.logsigmoid(outputs * (2 * target - 1))

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.sigmoid() - target

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.sigmoid() * (-outputs).sigmoid()

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return torch.cat([-outputs, outputs], dim=-1).sigmoid()

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        share = super().best_constant(target, weight)
        return (share + MIN_SHARE).log() - (1 - share + MIN_SHARE).log()


@dataclass(frozen=True)
class Softmax(CrossEntropy):
    """Cross-entropy on one logit for each class."""

    outputs: int

    def value(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -outputs.log_softmax(-1).gather(-1, _class_index(outputs, target))

    def gradient(self, outputs: Tensor, target: Tensor) -> Tensor:
        index = _class_index(outputs, target)
        return outputs.softmax(-1).scatter_add_(-1, index, outputs.new_full(index.shape, -1))

    def hessian_diagonal(self, outputs: Tensor, target: Tensor) -> Tensor:
        probability = outputs.softmax(-1)
        return probability * (1 - probability)

    def hessian_product(self, outputs: Tensor, target: Tensor) -> Callable[[Tensor], Tensor]:
        probability = outputs.softmax(-1)
        return lambda vector: probability * (vector - (probability * vector).sum(-1, keepdim=True))

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def best_constant(self, target: Tensor, weight: Tensor) -> Tensor:
        totals = weight.new_zeros(self.outputs).index_add_(0, target[:, 0].long(), weight[:, 0])
        logits = (totals / weight.sum() + MIN_SHARE).log()
        return logits - logits.mean()


def _class_index(outputs: Tensor, target: Tensor) -> Tensor:
    return target.long().expand(*outputs.shape[:-1], 1)
