"""Row summaries: what a linear model stores of its rows, and the prior that is made from that."""

from dataclasses import replace

import torch
from torch import Tensor

from models.data.tensors import to_host
from models.families.linear import design
from models.families.linear.hessian import hessian_by_output, row_hessians
from models.families.linear.network import LinearNetwork, RowSummary
from models.families.linear.prior import Prior
from models.families.linear.problem import LinearProblem
from models.families.linear.settings import LinearSettings
from models.features.preprocessor import Preprocessor
from models.predictor import Manifest
from models.spec.sections import Scaling

HESSIAN_SAMPLE_ROWS = 20_000
# The variance of a bell-shaped column once it is scaled.
SCALED_VARIANCES: dict[Scaling, float] = {"standard": 1.0, "robust": 0.55, "minmax": 0.03}


def summarise_rows(
    problem: LinearProblem, theta: Tensor, loss: float, gradient: Tensor
) -> RowSummary | None:
    """The summary of a problem's rows and of its prior's, or None if it would overflow."""
    rows = len(problem.rows) + (problem.prior.rows if problem.prior else 0)
    problem = replace(problem, l2=0.0, pinned=(), loss=problem.loss.smoothed(loss / 4 or 1.0))
    summary = RowSummary(*theta.shape)
    if problem.hessian is None or not summary.is_dense:
        problem = replace(problem, rows=problem.rows.sample(HESSIAN_SAMPLE_ROWS))
    hessian = hessian_by_output if summary.is_dense else _compact_hessian
    summary.hessian.copy_(hessian(problem, theta))
    summary.gradient.copy_(gradient)
    summary.loss.fill_(loss)
    summary.rows.fill_(rows)
    return summary if all(tensor.isfinite().all() for tensor in summary.buffers()) else None


def _compact_hessian(problem: LinearProblem, theta: Tensor) -> Tensor:
    intercept_row, diagonal = torch.zeros_like(theta), torch.zeros_like(theta)
    for block, row_hessian in row_hessians(problem, theta):
        squared = replace(block, numbers=block.numbers.square())
        intercept_row += to_host(design.transposed_times(block, row_hessian))
        diagonal += to_host(design.transposed_times(squared, row_hessian))
    hessian = torch.stack([intercept_row.T, diagonal.T], dim=1)
    return hessian.lerp(problem.prior.hessian, problem.prior.share) if problem.prior else hessian


def stationary_gradient(problem: LinearProblem, theta: Tensor) -> Tensor:
    """The gradient that the loss has at θ if θ is the optimum: the opposite of the L2 penalty's."""
    return -problem.l2 * problem.penalised * theta


def make_prior(earlier: LinearNetwork, problem: LinearProblem, manifest: Manifest) -> Prior:
    """The prior that the `earlier` network's rows put on the `problem` of some new rows."""
    settings = LinearSettings.of(manifest.spec.model)
    anchor = to_host(earlier.theta.detach())
    if settings.fit_intercept:
        _zero_reference_levels(anchor, problem, manifest.preprocessor)
    rows, new_rows = float(settings.prior_rows or 0), len(problem.rows)
    new_loss, new_gradient = problem.pass_over_rows(anchor)
    if summary := earlier.summary:
        rows = min(rows, float(summary.rows))
        loss, gradient = float(summary.loss), to_host(summary.gradient)
        hessian = to_host(summary.hessian)
    else:
        loss, gradient = new_loss, stationary_gradient(problem, anchor)
        hessian = _guess_hessian(problem, anchor, manifest)

    if settings.prior_has_dataset:
        # The new rows are taken out of the summary, so that they count once.
        rows = max(rows - new_rows, 1)
        loss += new_rows / rows * (loss - new_loss)
        gradient = gradient + new_rows / rows * (gradient - new_gradient)
    return Prior(anchor, loss, gradient, hessian, rows, share=rows / (rows + new_rows))


def _zero_reference_levels(
    theta: Tensor, problem: LinearProblem, preprocessor: Preprocessor
) -> None:
    """Move the weight of each pinned level into the intercept, which changes no prediction."""
    width = len(preprocessor.numeric_features)
    for codes in preprocessor.level_ranges:
        first = width + codes.start
        if first in problem.pinned:
            reference = theta[first].clone()
            theta[first : width + codes.stop] -= reference
            theta[-1] += reference


def _guess_hessian(problem: LinearProblem, anchor: Tensor, manifest: Manifest) -> Tensor:
    """The Hessian of a model that stores none, from its scaling, with equally common levels."""
    preprocessor = manifest.preprocessor
    sample = problem.rows.sample(HESSIAN_SAMPLE_ROWS).on_device()
    numbers = anchor.new_tensor([feature.reference for feature in preprocessor.numeric_features])
    shares = anchor.new_tensor(
        [1 / len(codes) for codes in preprocessor.level_ranges for _ in codes]
    )
    variance: Tensor | float | None = SCALED_VARIANCES.get(manifest.spec.preprocessing.scaling)
    if variance is None:  # unscaled, so only the new rows show how the columns vary
        variance = (to_host(sample.numbers) - numbers).square().mean(0)
    means = torch.cat([numbers, shares, anchor.new_ones(1)])
    squares = torch.cat([numbers.square() + variance, shares, anchor.new_ones(1)])

    # A few new rows may all lie where the loss is flat, so the average row is tried as well.
    loss = problem.loss.smoothed(problem.pass_over_rows(anchor)[0] / 4 or 1.0)
    outputs = design.times(sample, sample.to_device(anchor))
    at_new_rows = loss.hessian_diagonal(outputs, sample.target).mean(0)
    average = sample.to_device(means @ anchor)[None]
    at_average = loss.hessian_diagonal(average, loss.inverse_link(average)[:, :1])[0]
    row_hessian = to_host(torch.maximum(at_new_rows, at_average))
    if not RowSummary.has_room_for_matrices(*anchor.shape):
        return row_hessian[:, None, None] * torch.stack([means, squares])
    return row_hessian[:, None, None] * (means.outer(means) + torch.diag(squares - means.square()))
