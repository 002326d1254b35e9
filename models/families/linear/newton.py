"""Newton's method with a backtracking line search: `optimizer: auto` for a linear model.

Gradients always come from all rows, so a Hessian from a sample costs steps and never accuracy.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, cast

import torch
from torch import Tensor

from models.data.tensors import to_host
from models.families.linear.hessian import DenseHessian, Hessian, compute_hessian, fits_in_matrix
from models.families.linear.network import LinearNetwork
from models.families.linear.problem import Iterate, LinearProblem
from models.training.callbacks import StateDict
from models.training.diagnostics import power_iteration
from models.training.losses import Squared
from models.training.solvers import EpochResult, Solver, make_record

MAX_ROUGH_STEPS = 25
ROUGH_TOLERANCE = 1e-4
FIRST_GUESS_ROWS = 20_000
HESSIAN_ROWS = 50_000
HESSIAN_ROWS_PER_FEATURE = 50
MAX_HESSIAN_SAMPLE_CELLS = 2**25
# The number of a column's rows that share a line of the processor's cache.
SAMPLE_RUN_ROWS = 8
MAX_HALVINGS = 40
MAX_HALVINGS_WITH_SAMPLE = 3
ARMIJO_CONSTANT = 1e-4
SMOOTHING_STAGES = 9
MAX_FISTA_STEPS = 2000
FISTA_TOLERANCE = 1e-5


class NewtonStep(NamedTuple):
    """One step, from the iterate `before` to `theta`."""

    before: Iterate
    theta: Tensor
    is_last: bool = False
    has_converged: bool = False
    """A last step that has not converged was stopped by rounding errors."""
    hessian: DenseHessian | None = None
    """The Hessian at `theta`, if it is known exactly."""


class NewtonSolver(Solver):
    """One Newton step an epoch."""

    def __init__(self, network: LinearNetwork, problem: LinearProblem, is_warm: bool) -> None:
        self._network = network
        self._problem = problem
        self._parameters = list(network.parameters())
        self._steps = self._steps_from_network() if is_warm else newton_steps(problem)
        self.last_step: NewtonStep

    def run_epoch(self, epoch: int) -> EpochResult:
        step = self.last_step = next(self._steps)
        self._network.load_theta(step.theta)
        # θ has a row for the intercept even if the model has none.
        size = sum(parameter.numel() for parameter in self._parameters)
        gradient = step.before.gradient.flatten()[:size]
        record = make_record(step.before.loss, gradient, self._parameters)
        return EpochResult(record, is_last=step.is_last)

    def load_state_dict(self, state: StateDict) -> None:
        self._steps = self._steps_from_network()

    def _steps_from_network(self) -> Iterator[NewtonStep]:
        start = to_host(self._network.theta.detach()) * self._problem.free
        return newton_steps(self._problem, start)


def solve_roughly(problem: LinearProblem, start: Tensor | None = None) -> Tensor:
    """A θ near the optimum, in bounded time: enough to choose settings and to compare with."""
    *_, last = islice(newton_steps(problem, start, ROUGH_TOLERANCE), MAX_ROUGH_STEPS)
    return last.theta


def newton_steps(
    problem: LinearProblem, start: Tensor | None = None, tolerance: float | None = None
) -> Iterator[NewtonStep]:
    """The steps to the optimum. `tolerance` is the relative fall at which they stop."""
    theta = _first_guess(problem) if start is None else start
    is_smooth = problem.loss.smoothed(1.0) is problem.loss
    if is_smooth:
        yield from _Newton(problem, theta, tolerance).steps()
        return

    # A loss with a corner is approached by continuation, through ever narrower smoothings.
    scale = problem.evaluate(theta).loss or 1.0
    min_width = max(tolerance or 0.0, 10.0**-SMOOTHING_STAGES, problem.epsilon * 100)
    for stage in range(SMOOTHING_STAGES + 1):
        width = 10.0**-stage
        is_last_stage = width < 2 * min_width
        smoothed = replace(problem, loss=problem.loss.smoothed(scale * width))
        for step in _Newton(smoothed, theta, width / len(problem.rows)).steps():
            before = replace(step.before, loss=problem.evaluate(theta).loss)
            theta = step.theta
            yield NewtonStep(
                before, theta, step.is_last and is_last_stage, step.has_converged and is_last_stage
            )
        if is_last_stage:
            return


def _first_guess(problem: LinearProblem) -> Tensor:
    """The constant model, or on a long table the optimum of a sample."""
    sample_rows = max(FIRST_GUESS_ROWS, HESSIAN_ROWS_PER_FEATURE * problem.rows.width)
    if isinstance(problem.loss, Squared) or len(problem.rows) < 5 * sample_rows:
        return problem.constant_model()
    # A sample may be separable where the table is not, so it always has some penalty.
    sample = problem.rows.sample(sample_rows, SAMPLE_RUN_ROWS)
    return solve_roughly(replace(problem, rows=sample, l2=max(problem.l2, 1 / sample_rows)))


class _Newton:
    """Newton's method on a smooth loss. A step's `decrement` is its first-order fall in loss."""

    def __init__(self, problem: LinearProblem, theta: Tensor, tolerance: float | None) -> None:
        self.problem = problem
        self.current = problem.evaluate(theta)
        self.is_quadratic = isinstance(problem.loss, Squared)
        # With an exact Hessian, each further step is one round of iterative refinement. That is
        # cheap, so least squares goes on to the last digit.
        is_exact = self.is_quadratic and not problem.l1 and fits_in_matrix(problem)
        self.tolerance = tolerance or problem.epsilon ** (1.4 if is_exact else 0.85)
        self.noise_floor = self._noise_floor(is_exact)

        self.max_sample_rows = min(
            len(problem.rows), MAX_HESSIAN_SAMPLE_CELLS // problem.loss.outputs
        )
        self.sample = problem.rows
        if not self.is_quadratic:
            sample_rows = max(HESSIAN_ROWS, HESSIAN_ROWS_PER_FEATURE * problem.rows.width)
            self.sample = problem.rows.sample(sample_rows, SAMPLE_RUN_ROWS)
        self.hessian = self._compute_hessian()
        self.exact_hessian = cast(DenseHessian, self.hessian) if is_exact else None

    def _noise_floor(self, is_exact: bool) -> float:
        """The decrement below which rounding hides any fall, and steps skip the line search."""
        epsilon = self.problem.epsilon
        if not is_exact:
            return 100 * epsilon * self.current.objective
        # An exact Hessian can be trusted sooner, which an ill-conditioned problem needs. And a
        # start at a perfect fit has only the rounding of the target itself left to lose.
        target_rounding = (10 * epsilon) ** 2 * float(self.problem.rows.target.square().mean())
        return max(epsilon**0.5 * self.current.objective, target_rounding)

    def steps(self) -> Iterator[NewtonStep]:
        previous_decrement = math.inf
        while True:
            current = self.current
            step, decrement = self._propose(previous_decrement)
            is_noise = decrement <= self.noise_floor
            has_stalled = is_noise and decrement > previous_decrement / 4
            if decrement <= self.tolerance * current.objective or has_stalled:
                theta = current.theta + step
                yield NewtonStep(current, theta, True, True, self.exact_hessian)
                return
            if reached := self._line_search(step, decrement, is_noise):
                self.current = reached
                previous_decrement = decrement
                yield NewtonStep(current, reached.theta)
            elif not self._enlarge_sample():
                is_close = decrement <= self.problem.epsilon**0.5 * current.objective
                yield NewtonStep(current, current.theta, is_last=True, has_converged=is_close)
                return

    def _compute_hessian(self) -> Hessian:
        return compute_hessian(replace(self.problem, rows=self.sample), self.current.theta)

    def _propose(self, previous_decrement: float) -> tuple[Tensor, float]:
        """A step and its decrement. The old Hessian is kept for as long as it converges fast."""
        step, decrement = self._newton_step()
        if self.is_quadratic or decrement < previous_decrement / 100:
            return step, decrement
        self.hessian = self._compute_hessian()
        step, decrement = self._newton_step()
        # Near the optimum, only a sample that misses rare levels makes progress this slow.
        is_slow = previous_decrement / 4 < decrement < 1e-4 * self.current.objective
        if is_slow and self._enlarge_sample():
            return self._newton_step()
        return step, decrement

    def _newton_step(self) -> tuple[Tensor, float]:
        problem, theta, gradient = self.problem, self.current.theta, self.current.gradient
        if problem.l1:
            step = _proximal_step(self.hessian, theta, gradient, problem.l1 * problem.penalised)
        else:
            step = -self.hessian.solve(gradient)
        l1_change = problem.l1 * float(((theta + step).abs() - theta.abs())[:-1].sum())
        return step, -float((gradient * step).sum()) - l1_change

    def _line_search(self, step: Tensor, decrement: float, is_noise: bool) -> Iterate | None:
        """Halve the step until it meets Armijo's condition, or give up."""
        precisely = bool(self.exact_hessian and self.exact_hessian.inverse.is_ill_conditioned)
        # If a sampled Hessian gives a poor step, a larger sample helps more than a shorter step.
        is_sampled = len(self.sample) < self.max_sample_rows
        for halvings in range(MAX_HALVINGS_WITH_SAMPLE if is_sampled else MAX_HALVINGS):
            length = 0.5**halvings
            reached = self.problem.evaluate(self.current.theta + length * step, precisely)
            max_change = self.noise_floor if is_noise else -ARMIJO_CONSTANT * length * decrement
            if reached.objective - self.current.objective <= max_change:
                return reached
        return None

    def _enlarge_sample(self) -> bool:
        """Compute the Hessian from more rows, and return whether there were any."""
        if len(self.sample) >= self.max_sample_rows:
            return False
        rows = 4 * len(self.sample)
        # A sample is a copy, so a very large one costs more than the rows themselves.
        if rows * (self.problem.rows.width + 1) > MAX_HESSIAN_SAMPLE_CELLS:
            rows = self.max_sample_rows
        self.sample = self.problem.rows.sample(rows)
        self.hessian = self._compute_hessian()
        return True


def _proximal_step(hessian: Hessian, theta: Tensor, gradient: Tensor, l1: Tensor) -> Tensor:
    """The Newton step under an L1 penalty, which lands weights on exactly 0.

    It minimises g·s + s·H·s/2 + ‖l1·(θ + s)‖₁ by FISTA, with Jacobi scaling and adaptive restarts.
    """
    root = hessian.diagonal.sqrt()
    scale = torch.where(root > 0, 1 / root, 0)
    lipschitz = power_iteration(lambda vector: scale * hessian.times(scale * vector), theta, 30)
    rate = scale.square() / (1.1 * lipschitz or 1.0)
    threshold = rate * l1

    current = lookahead = theta
    momentum = 1.0
    for _ in range(MAX_FISTA_STEPS):
        descended = lookahead - rate * (gradient + hessian.times(lookahead - theta))
        previous = current
        current = descended - descended.clamp(-threshold, threshold)  # soft thresholding
        correction = (current - lookahead) * root
        if correction.norm() <= FISTA_TOLERANCE * ((current - theta) * root).norm():
            break
        move = current - previous
        if (correction * move * root).sum() < 0:  # the momentum points uphill
            momentum = 1.0
        next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        lookahead = current + (momentum - 1) / next_momentum * move
        momentum = next_momentum
    return current - theta
