"""One step of gradient descent: a batch's gradient, and the change that it makes to the weights."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from models.rows import Rows
from models.spec import TrainingSpec
from models.training.objectives import Objective
from models.training.penalty import Penalty
from models.training.rules import Rule

# As in `torch.nn.utils.clip_grad_norm_`.
CLIP_EPSILON = 1e-6


@dataclass(frozen=True)
class Step:
    objective: Callable[[Rows], Objective]
    rules: list[Rule]
    penalty: Penalty
    spec: TrainingSpec

    def __call__(self, batch: Rows, rate: float) -> tuple[Tensor | float, Tensor]:
        """Return the batch's loss, and its gradient before clipping or normalising."""
        scale = self.spec.loss_multiple(len(batch))
        loss, gradient = self.objective(batch).differentiate(scale)
        signs = self.penalty.add_to(gradient)
        direction = self._limited(gradient)
        for rule in self.rules:
            rule.update(direction, rate)
        self.penalty.keep_signs(signs)
        return loss, gradient

    def _limited(self, gradient: Tensor) -> Tensor:
        if self.spec.normalize_gradient:
            gradient = gradient / gradient.norm().clamp(min=torch.finfo(gradient.dtype).tiny)
        if limit := self.spec.clip_gradient:
            gradient = gradient * (limit / (gradient.norm() + CLIP_EPSILON)).clamp(max=1)
        return gradient
