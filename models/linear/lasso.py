"""The Newton step under an L1 penalty, which lands weights on exactly 0."""

import math

import torch
from torch import Tensor

from models.linear.curvature import Curvature, largest_eigenvalue

MAX_STEPS = 2000
TOLERANCE = 1e-5


def lasso_step(curvature: Curvature, theta: Tensor, gradient: Tensor, l1: Tensor) -> Tensor:
    """Minimise g·s + s·H·s/2 + ‖l1·(θ + s)‖₁ by accelerated proximal descent with restarts."""
    root = curvature.diagonal.sqrt()
    scale = torch.where(root > 0, 1 / root, 0)
    steepest = largest_eigenvalue(lambda v: scale * curvature.times(scale * v), theta, steps=30)
    rate = scale.square() / (1.1 * steepest or 1.0)
    threshold = rate * l1

    current = ahead = theta
    pace = 1.0
    for _ in range(MAX_STEPS):
        descended = ahead - rate * (gradient + curvature.times(ahead - theta))
        previous, current = current, descended - descended.clamp(-threshold, threshold)
        correction, move = (current - ahead) * root, current - previous
        if correction.norm() <= TOLERANCE * ((current - theta) * root).norm():
            break
        if (correction * move * root).sum() < 0:
            pace = 1.0
        last_pace, pace = pace, (1 + math.sqrt(1 + 4 * pace**2)) / 2
        ahead = current + (last_pace - 1) / pace * move
    return current - theta
