"""Optimizers: torch's own, and Muon for stacks of matrices."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from models.spec.sections import TrainingSpec

FUSED_DEVICE_TYPES = ("cpu", "cuda", "mps")

# The coefficients of the quintic Newton-Schulz iteration, from Jordan et al. (2024).
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 3
# Brings the size of Muon's update to about Adam's, so that the two can share a learning rate.
MUON_UPDATE_SIZE = 0.25


def named_optimizer(parameters: Iterable[Tensor], spec: TrainingSpec) -> Optimizer:
    """The optimizer that a planned job names."""
    assert spec.learning_rate is not None
    match spec.optimizer:
        case "sgd":
            return SGD(parameters, spec.learning_rate, momentum=spec.momentum or 0.0)
        case "adam":
            return adamw([{"params": list(parameters)}], spec.learning_rate)
    raise ValueError(f"{spec.optimizer!r} is not an optimizer with a learning rate")


def adamw(groups: list[dict[str, Any]], rate: float, beta2: float = 0.999) -> Optimizer:
    """AdamW, which is plain Adam for a parameter group that sets no `weight_decay`."""
    fused = groups[0]["params"][0].device.type in FUSED_DEVICE_TYPES
    return AdamW(groups, rate, betas=(0.9, beta2), weight_decay=0.0, fused=fused)


def preload() -> None:
    """Import what `torch.optim` imports on first use, which would delay a job by seconds."""
    SGD([torch.empty(0, requires_grad=True)])


class Muon(Optimizer):
    """Nesterov momentum with orthogonalised updates, so that weak directions learn as fast.

    `torch.optim.Muon` takes single matrices in bfloat16. This takes a stack of them, one for each
    member of an ensemble, in their own precision.
    """

    def __init__(
        self, stacks: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.9
    ) -> None:
        super().__init__(stacks, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for stack in group["params"]:
                state = self.state[stack]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(stack)
                average = state["momentum_buffer"].lerp_(stack.grad, 1 - momentum)
                update = _orthogonalise(stack.grad.lerp(average, momentum))
                update_size = MUON_UPDATE_SIZE * math.sqrt(max(stack.shape[1:]))
                stack.mul_(1 - rate * group["weight_decay"])
                stack.sub_(update, alpha=rate * update_size)


def _orthogonalise(stack: Tensor) -> Tensor:
    """Move each matrix's singular values towards 1, by the Newton-Schulz iteration."""
    linear, cubic, quintic = NEWTON_SCHULZ
    is_tall = stack.shape[1] > stack.shape[2]
    x = stack.mT if is_tall else stack
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x.mT if is_tall else x
