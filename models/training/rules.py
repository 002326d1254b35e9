"""Rules that turn a gradient into a change of the weights.

torch's optimizer classes cost more a step than a small model does, and load its compiler.
"""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 3
# Brings an update's size to about Adam's, so that the two can share a learning rate.
MUON_UPDATE_SIZE = 0.25

Pick = Callable[[Tensor], list[Tensor]]
"""Gives a rule's own parts of a vector of all weights, or of their gradient."""


class Rule(Protocol):
    memory: list[Tensor]
    """All that it keeps from step to step."""

    def update(self, gradient: Tensor, rate: float) -> None: ...


class Sgd:
    def __init__(self, weights: Tensor, momentum: float) -> None:
        self._weights, self._momentum = weights, momentum
        self.memory = [torch.zeros_like(weights)] if momentum else []

    def update(self, gradient: Tensor, rate: float) -> None:
        for velocity in self.memory:
            gradient = velocity.mul_(self._momentum).add_(gradient)
        self._weights.sub_(gradient, alpha=rate)


class Adam:
    """With a `decay`, AdamW."""

    def __init__(
        self,
        weights: Tensor,
        pick: Pick = lambda whole: [whole],
        beta2: float = 0.999,
        decay: float = 0.0,
    ) -> None:
        self._weights, self._pick, self._beta2, self._decay = pick(weights), pick, beta2, decay
        self._means, self._squares = (
            [torch.zeros_like(w) for w in self._weights] for _ in range(2)
        )
        self._steps = weights.new_zeros((), dtype=torch.float32)
        self.memory = [*self._means, *self._squares, self._steps]

    def update(self, gradient: Tensor, rate: float) -> None:
        # The kernel behind `torch.optim.AdamW(fused=True)`.
        torch._fused_adamw_(
            self._weights,
            self._pick(gradient),
            self._means,
            self._squares,
            [],
            [self._steps.add_(1)] * len(self._weights),
            lr=rate,
            beta1=0.9,
            beta2=self._beta2,
            weight_decay=self._decay,
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
        )


class Muon:
    """Momentum whose singular values are evened out, so that weak directions learn as fast
    (Jordan et al., 2024). It takes stacks of matrices, where torch's own takes one at a time."""

    def __init__(self, weights: Tensor, pick: Pick, decay: float) -> None:
        self._stacks, self._pick, self._decay = pick(weights), pick, decay
        self.memory = [torch.zeros_like(stack) for stack in self._stacks]

    def update(self, gradient: Tensor, rate: float) -> None:
        for stack, own, momentum in zip(
            self._stacks, self._pick(gradient), self.memory, strict=True
        ):
            momentum.lerp_(own, 1 - MUON_MOMENTUM)
            update = _orthogonalise(own.lerp(momentum, MUON_MOMENTUM))
            size = MUON_UPDATE_SIZE * math.sqrt(max(stack.shape[1:]))
            stack.mul_(1 - rate * self._decay).sub_(update, alpha=rate * size)


def _orthogonalise(stack: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ
    tall = stack.shape[1] > stack.shape[2]
    x = stack.mT if tall else stack
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear
        )
    return x.mT if tall else x
