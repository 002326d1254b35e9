"""Hyperparameters that are chosen from the training rows: the L2 penalty and Huber's delta."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from models.data.tensors import EncodedRows, to_host
from models.families.linear import design
from models.families.linear.hessian import compute_hessian, fits_in_matrix
from models.families.linear.least_squares import with_statistics
from models.families.linear.newton import solve_roughly
from models.families.linear.problem import LinearProblem
from models.predictor import Manifest
from models.training.losses import Huber, Squared
from models.validation.splitters import round_robin_folds

MAX_SAMPLE_ROWS = 50_000
MAX_SAMPLE_CELLS = 2**24
MAX_DENSE_CELLS = 2**23
FOLDS = 5
MAX_PATH_LENGTH = 30
# At this many standard deviations, Huber's estimator is 95% as efficient as least squares.
HUBER_THRESHOLD = 1.345
# The standard deviation of normal errors, in median absolute deviations.
STD_PER_MAD = 1.4826


def _sample(rows: EncodedRows) -> EncodedRows:
    stored_width = rows.numbers.shape[1] + rows.codes.shape[1]
    return rows.sample(min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // max(stored_width, 1)))


def choose_l2(problem: LinearProblem, seed: int) -> float:
    """The penalty with the lowest cross-validated loss, on a sample of the rows."""
    sample = replace(problem, rows=_sample(problem.rows))
    if len(sample.rows) < 3:
        return 1 / len(sample.rows)
    is_small = fits_in_matrix(sample) and len(sample.rows) * sample.rows.width <= MAX_DENSE_CELLS
    if is_small and isinstance(problem.loss, Squared) and not problem.l1:
        penalty_on_sum = _by_leave_one_out(sample)
    else:
        penalty_on_sum = _by_folds(sample, seed)
    # A penalty acts as a prior, whose weight against the summed loss is the same for more rows.
    return penalty_on_sum / len(problem.rows)


def _by_leave_one_out(problem: LinearProblem) -> float:
    """Ridge regression's leave-one-out errors have a closed form, for all penalties at once."""
    rows = problem.rows.on_device()
    x = to_host(design.dense(rows)[:, :-1])
    y = to_host(rows.target)
    weight = torch.ones_like(y) if rows.weight is None else to_host(rows.weight)
    # Centring takes the place of the intercept, if there is one.
    intercept_leverage = weight / weight.sum() * problem.free[-1]
    x = (x - intercept_leverage.T @ x) * weight.sqrt()
    y = (y - intercept_leverage.T @ y) * weight.sqrt()

    gram = x.T @ x
    variances = gram.diagonal()[gram.diagonal() > problem.epsilon * len(y)]
    if not len(variances):
        return 1.0
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    low = math.log10(variances.min()) - 8
    high = math.log10(eigenvalues[-1]) + 3
    ridges = torch.logspace(low, high, round(5 * (high - low)), dtype=torch.float64)

    rotated = x @ eigenvectors
    shrinkage = 1 / (eigenvalues.clamp(min=0)[:, None] + ridges)
    residuals = y - rotated @ (shrinkage * (rotated.T @ y))
    leverage = intercept_leverage + rotated.square() @ shrinkage
    errors = (residuals / (1 - leverage)).square().sum(0).nan_to_num(math.inf)
    return 2 * float(ridges[errors.argmin()])


def _by_folds(problem: LinearProblem, seed: int) -> float:
    """Follow a warm-started path from a strong penalty, until the held-out loss turns up."""
    rows, start = problem.rows, problem.constant_model()
    smoothing_width = problem.evaluate(start).loss / 20 or 1.0
    smoothed = replace(problem, loss=problem.loss.smoothed(smoothing_width))
    strongest = 10 * float(compute_hessian(smoothed, start).diagonal[:-1].max()) or 1.0

    fold = torch.from_numpy(round_robin_folds(len(rows), FOLDS, seed))
    training, held_out = [], []
    for number in range(min(FOLDS, len(rows))):
        part = replace(smoothed, rows=rows.take((fold != number).nonzero()[:, 0]), l2=strongest)
        training.append(with_statistics(part, full_precision=False))
        held_out.append(replace(problem, rows=rows.take((fold == number).nonzero()[:, 0])))

    thetas = [start] * len(training)
    losses: dict[float, float] = {}
    for step in range(MAX_PATH_LENGTH):
        l2 = strongest * 10 ** (-step / 2)
        thetas = [
            solve_roughly(replace(part, l2=l2), theta)
            for part, theta in zip(training, thetas, strict=True)
        ]
        losses[l2] = sum(
            part.evaluate(theta).loss for part, theta in zip(held_out, thetas, strict=True)
        )
        best = min(losses, key=losses.__getitem__)
        is_past_best = best > 5 * l2 and losses[l2] > 1.001 * losses[best]
        recent = list(losses.values())[-3:]
        is_flat = max(recent) - min(recent) <= 1e-3 * losses[strongest]
        if is_past_best or (is_flat and step >= MAX_PATH_LENGTH // 3):
            break
    return best * len(training[0].rows)


def with_huber_delta(manifest: Manifest, rows: EncodedRows) -> Manifest:
    """The manifest with `huber_delta` chosen, if its loss needs one and the user gave none."""
    model = manifest.spec.model
    if model.loss != "huber" or model.huber_delta is not None:
        return manifest
    delta = _choose_huber_delta(rows) * manifest.target.transform.unit
    return manifest.replace(spec=manifest.spec.updated("model", huber_delta=delta))


def _choose_huber_delta(rows: EncodedRows) -> float:
    """Scale the threshold to the errors of a robust linear fit, whatever the target's units."""
    sample = _sample(rows).on_device()
    # A slight penalty stops a wide model from fitting every row and leaving no errors to measure.
    problem = LinearProblem(sample, Squared(), l2=1 / len(sample) if sample.levels else 0.0)
    theta = problem.constant_model()
    min_delta = 1e-4 * math.sqrt(problem.evaluate(theta).loss) or 1.0

    def delta_for(theta: Tensor) -> float:
        errors = to_host(design.times(sample, sample.to_device(theta)) - sample.target)
        median_absolute_deviation = float((errors - errors.median()).abs().median())
        return max(HUBER_THRESHOLD * STD_PER_MAD * median_absolute_deviation, min_delta)

    delta = delta_for(theta)
    for _ in range(10):
        theta = solve_roughly(replace(problem, loss=Huber(delta)), theta)
        previous, delta = delta, delta_for(theta)
        if abs(delta - previous) < 0.01 * previous:
            break
    return delta
