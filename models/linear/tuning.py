"""Settings that are chosen from the training rows: the L2 penalty and Huber's delta."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from models.linear import design, newton
from models.linear.curvature import fits_in_matrix, measure_curvature
from models.linear.expansion import expand
from models.linear.problem import LinearProblem, to_device, to_host
from models.losses import Huber, Squared
from models.rows import Rows
from models.splits import assign_folds

MAX_ROWS = 50_000
MAX_SAMPLE_CELLS = 2**24
MAX_DENSE_CELLS = 2**23
FOLDS = 5
PATH_LENGTH = 30
# The threshold at which Huber's estimator is 95% as efficient as least squares on normal errors,
# and the deviation of such errors in median absolute deviations.
HUBER_THRESHOLD = 1.345
DEVIATIONS_PER_MAD = 1.4826


def _sample(rows: Rows) -> Rows:
    stored_width = rows.numbers.shape[1] + rows.codes.shape[1]
    return rows.sample(min(MAX_ROWS, MAX_SAMPLE_CELLS // max(stored_width, 1)))


def choose_l2(problem: LinearProblem, seed: int) -> float:
    """The penalty with the lowest cross-validated loss."""
    sample = replace(problem, rows=_sample(problem.rows))
    small = fits_in_matrix(sample) and len(sample.rows) * sample.rows.width <= MAX_DENSE_CELLS
    if len(sample.rows) < 3:
        return 1 / len(sample.rows)
    if small and isinstance(problem.loss, Squared) and not problem.l1:
        total = _by_leave_one_out(sample)
    else:
        total = _by_folds(sample, seed)
    # A penalty acts as a prior, whose weight against the summed loss is the same for more rows.
    return total / len(problem.rows)


def _by_leave_one_out(problem: LinearProblem) -> float:
    """Ridge regression's leave-one-out errors have a closed form, for all penalties at once."""
    rows = problem.rows.on_device()
    x, y = to_host(design.dense(rows)[:, :-1]), to_host(rows.target)
    weight = torch.ones_like(y) if rows.weight is None else to_host(rows.weight)
    share = weight / weight.sum() * problem.free[-1]
    x, y = (x - share.T @ x) * weight.sqrt(), (y - share.T @ y) * weight.sqrt()
    gram = x.T @ x
    spreads = gram.diagonal()[gram.diagonal() > problem.precision * len(y)]
    if not len(spreads):
        return 1.0
    eigenvalues, vectors = torch.linalg.eigh(gram)
    low, high = math.log10(spreads.min()) - 8, math.log10(eigenvalues[-1]) + 3
    ridges = torch.logspace(low, high, round(5 * (high - low)), dtype=torch.float64)
    rotated = x @ vectors
    shrink = 1 / (eigenvalues.clamp(min=0)[:, None] + ridges)
    residuals = y - rotated @ (shrink * (rotated.T @ y))
    leverage = share + rotated.square() @ shrink
    errors = (residuals / (1 - leverage)).square().sum(0).nan_to_num(math.inf)
    return 2 * float(ridges[errors.argmin()])


def _by_folds(problem: LinearProblem, seed: int) -> float:
    """Walk from a strong penalty to weaker ones until the held-out loss turns up."""
    rows, start = problem.rows, problem.constant_model()
    smooth = replace(problem, loss=problem.loss.smoothed(problem.evaluate(start).loss / 20 or 1.0))
    fold = torch.from_numpy(assign_folds(len(rows), FOLDS, seed, None))
    held = [(fold == index) for index in range(min(FOLDS, len(rows)))]
    strongest = 10 * float(measure_curvature(smooth, start).diagonal[:-1].max()) or 1.0
    fits = [replace(smooth, rows=rows.take((~mask).nonzero()[:, 0]), l2=strongest) for mask in held]
    fits = [expand(fit, to_the_last_digit=False) for fit in fits]
    checks = [replace(problem, rows=rows.take(mask.nonzero()[:, 0])) for mask in held]

    thetas = [start] * len(fits)
    scores: dict[float, float] = {}
    for step in range(PATH_LENGTH):
        l2 = strongest * 10 ** (-step / 2)
        pairs = zip(fits, thetas, strict=True)
        thetas = [newton.solve_roughly(replace(fit, l2=l2), theta) for fit, theta in pairs]
        scores[l2] = sum(c.evaluate(theta).loss for c, theta in zip(checks, thetas, strict=True))
        best = min(scores, key=scores.__getitem__)
        past_best = best > 5 * l2 and scores[l2] > 1.001 * scores[best]
        recent = list(scores.values())[-3:]
        flat = step >= PATH_LENGTH // 3 and max(recent) - min(recent) <= 1e-3 * scores[strongest]
        if past_best or flat:
            break
    return best * len(fits[0].rows)


def choose_huber_delta(rows: Rows) -> float:
    """Scale the threshold to the errors of a robust linear fit, whatever the target's units."""
    sample = _sample(rows).on_device()
    # A slight penalty stops a wide model from fitting every row and leaving no errors to measure.
    problem = LinearProblem(sample, Squared(), l2=1 / len(sample) if sample.levels else 0.0)
    theta = problem.constant_model()

    def threshold(theta: Tensor) -> float:
        errors = to_host(design.times(sample, to_device(theta, sample)) - sample.target)
        return (
            HUBER_THRESHOLD * DEVIATIONS_PER_MAD * float((errors - errors.median()).abs().median())
        )

    smallest = 1e-4 * math.sqrt(problem.evaluate(theta).loss) or 1.0
    delta = max(threshold(theta), smallest)
    for _ in range(10):
        theta = newton.solve_roughly(replace(problem, loss=Huber(delta)), theta)
        previous, delta = delta, max(threshold(theta), smallest)
        if abs(delta - previous) < 0.01 * previous:
            break
    return delta
