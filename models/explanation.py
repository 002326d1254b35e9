"""Each column's contribution to a prediction, against a reference row: the training mean of
every number, and the neutral level of every category.

By integrated gradients along the straight line between the two rows' first-stage values, which
for a linear model is exact in one step.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.cells import FloatArray
from models.encoder import Encoder
from models.linear.problem import to_host
from models.networks import Linear, Network
from models.predictor import Predictor
from models.rows import Rows

STEPS = 32
BLOCK_ROWS = 256
IMPORTANCE_ROWS, IMPORTANCE_STEPS = 256, 4


class Explanation(NamedTuple):
    """A row's base value and contributions add up to its prediction; for a classifier to the
    logit of the positive class, or of the predicted one beyond two; for Poisson to its log."""

    base_values: FloatArray
    contributions: FloatArray
    """(rows, the model's input columns)"""


def explain(
    predictor: Predictor, numbers: Tensor, codes: Tensor, steps: int = STEPS
) -> Explanation:
    encoder, target = predictor.manifest.encoder, predictor.manifest.target
    steps = 1 if isinstance(predictor.network, Linear) else steps
    reference = _reference_row(encoder, numbers, codes)
    size = BLOCK_ROWS if steps > 1 else 16 * BLOCK_ROWS
    blocks = zip(torch.split(numbers, size), torch.split(codes, size), strict=True)
    bases, shares = zip(
        *(_integrate(predictor.network, reference, b, steps) for b in blocks), strict=True
    )
    by_column = torch.zeros(len(numbers), len(encoder.inputs), dtype=torch.float64)
    by_column.index_add_(1, torch.tensor(encoder.owners), torch.cat(shares))
    base_values = torch.cat(bases) * target.scale + target.shift
    return Explanation(base_values.numpy(), (by_column * target.scale).numpy())


def _reference_row(encoder: Encoder, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    fill, centre, scale = encoder.fill_centre_scale
    means = np.concatenate([(fill - centre) / scale, np.zeros(len(encoder.flagged))])
    no_levels = codes.new_full((1, codes.shape[1]), encoder.levels)
    return torch.from_numpy(means)[None].to(numbers.dtype).to(numbers.device), no_levels


def _integrate(
    network: Network, reference: tuple[Tensor, Tensor], rows: tuple[Tensor, Tensor], steps: int
) -> tuple[Tensor, Tensor]:
    """Return the base values, and the contributions of the numeric and then the level features."""
    start, end = network.begin(*reference), network.begin(*rows)
    outputs = network.finish(end).mean(0)
    explained = outputs.argmax(1, keepdim=True)
    gradient = torch.zeros_like(end)
    # For a few rows, many steps cost about as much together as one does alone.
    middles = (torch.arange(steps, dtype=end.dtype, device=end.device)[:, None, None] + 0.5) / steps
    for along in torch.split(middles, max(1, BLOCK_ROWS // max(1, len(explained)))):
        points = torch.lerp(start[:, None], end[:, None], along).requires_grad_()
        finished = network.finish(points.flatten(1, 2)).mean(0)
        total = finished.gather(1, explained.repeat(len(along), 1)).sum()
        gradient += torch.autograd.grad(total, points)[0].sum(1) / steps
    shares = to_host(network.attribute(rows[0] - reference[0], rows[1], end - start, gradient))

    base = to_host(network.finish(start).mean(0)[0][explained[:, 0]])
    # What the finite steps missed is shared out in proportion, so that the sum is exact.
    missed = to_host(outputs.gather(1, explained)[:, 0]) - base - shares.sum(1)
    sizes = shares.abs() + torch.finfo(shares.dtype).tiny
    return base, shares + missed[:, None] * (sizes / sizes.sum(1, keepdim=True))


def measure_importance(predictor: Predictor, rows: Rows) -> list[float]:
    """Each input column's share of how far the contributions stray from their means."""
    sample = rows.sample(IMPORTANCE_ROWS).on_device()
    contributions = explain(predictor, sample.numbers, sample.codes, IMPORTANCE_STEPS).contributions
    spread = np.abs(contributions - contributions.mean(axis=0)).mean(axis=0)
    shares: list[float] = (spread / (spread.sum() or 1.0)).tolist()
    return shares
