"""Muon (Jordan et al., 2024) for stacks of weight matrices. torch's own takes one at a time."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 3
# Brings an update's size to about Adam's, so that the two can share a learning rate.
UPDATE_SIZE = 0.25


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are evened out, so that weak directions learn as fast."""

    def __init__(self, stacks: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(stacks, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for stack in group["params"]:
            if not self.state[stack]:
                self.state[stack]["momentum"] = torch.zeros_like(stack)
            momentum = self.state[stack]["momentum"].lerp_(stack.grad, 1 - MOMENTUM)
            update = _orthogonalise(stack.grad.lerp(momentum, MOMENTUM))
            size = UPDATE_SIZE * math.sqrt(max(stack.shape[1:]))
            stack.mul_(1 - group["lr"] * group["weight_decay"])
            stack.sub_(update, alpha=group["lr"] * size)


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
