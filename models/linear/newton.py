"""`optimizer: auto` for linear models: gradient descent preconditioned by the Hessian.

Gradients always come from all rows, so an approximate Hessian costs steps and never accuracy.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, cast

from torch import Tensor

from models.linear.curvature import Curvature, MatrixCurvature, fits_in_matrix, measure_curvature
from models.linear.lasso import lasso_step
from models.linear.problem import LinearProblem, Point
from models.losses import Squared

MAX_ROUGH_STEPS, ROUGH_TOLERANCE = 25, 1e-4
GUESS_ROWS, HESSIAN_ROWS = 20_000, 50_000
HESSIAN_ROWS_PER_FEATURE = 50
# So many rows of a column share a line of the processor's cache.
SAMPLE_RUN = 8
MAX_HESSIAN_CELLS = 2**25
MAX_HALVINGS = 40
SMOOTHING_STAGES = 9


class Step(NamedTuple):
    before: Point
    theta: Tensor
    final: bool = False
    converged: bool = False
    """A final step that has not converged was stopped by rounding."""
    matrix: MatrixCurvature | None = None
    """The Hessian at `theta`, if it is known exactly."""


def solve_roughly(problem: LinearProblem, start: Tensor | None = None) -> Tensor:
    """Near the optimum, in bounded time: for choosing settings and for comparisons."""
    *_, last = islice(descend(problem, start, ROUGH_TOLERANCE), MAX_ROUGH_STEPS)
    return last.theta


def descend(
    problem: LinearProblem, start: Tensor | None = None, tolerance: float | None = None
) -> Iterator[Step]:
    """Step towards the optimum, until a step is final."""
    theta = _first_guess(problem) if start is None else start
    if problem.loss.smoothed(1.0) is problem.loss:
        yield from _Descent(problem, theta, tolerance).steps()
        return
    # A loss with a corner is approached through ever sharper smooth ones.
    scale = problem.evaluate(theta).loss or 1.0
    sharpest = max(tolerance or 0.0, 10.0**-SMOOTHING_STAGES, problem.precision * 100)
    for stage in range(SMOOTHING_STAGES + 1):
        sharpness = 10.0**-stage
        last = sharpness < 2 * sharpest
        smooth = replace(problem, loss=problem.loss.smoothed(scale * sharpness))
        for step in _Descent(smooth, theta, sharpness / len(problem.rows)).steps():
            before = replace(step.before, loss=problem.evaluate(theta).loss)
            theta = step.theta
            yield Step(before, theta, step.final and last, step.converged and last)
        if last:
            return


def _first_guess(problem: LinearProblem) -> Tensor:
    """On a long table, the early steps are as well taken on a sample."""
    count = max(GUESS_ROWS, HESSIAN_ROWS_PER_FEATURE * problem.rows.width)
    if isinstance(problem.loss, Squared) or len(problem.rows) < 5 * count:
        return problem.constant_model()
    # A sample may be separable where the table is not, so it always has some penalty.
    sample = replace(
        problem, rows=problem.rows.sample(count, SAMPLE_RUN), l2=max(problem.l2, 1 / count)
    )
    return solve_roughly(sample)


class _Descent:
    def __init__(self, problem: LinearProblem, theta: Tensor, tolerance: float | None) -> None:
        self.problem = problem
        self.point = problem.evaluate(theta)
        self.quadratic = isinstance(problem.loss, Squared)
        # Least squares is refined to the last digit, since each further step costs one pass.
        exact = self.quadratic and not problem.l1 and fits_in_matrix(problem)
        self.tolerance = tolerance or problem.precision ** (1.4 if exact else 0.85)
        # Below this, rounding hides a fall in the objective, and steps are taken on trust. An
        # exact Hessian earns that trust sooner, and an ill-conditioned problem needs it.
        rounding = problem.precision**0.5 if exact else 100 * problem.precision
        self.noise = rounding * self.point.objective
        if exact:
            # A start at a perfect fit has only the target's own rounding left to lose.
            size = float(problem.rows.target.square().mean())
            self.noise = max(self.noise, (10 * problem.precision) ** 2 * size)
        enough = max(HESSIAN_ROWS, HESSIAN_ROWS_PER_FEATURE * problem.rows.width)
        self.most_rows = min(len(problem.rows), MAX_HESSIAN_CELLS // problem.loss.outputs)
        self.sample = problem.rows if self.quadratic else problem.rows.sample(enough, SAMPLE_RUN)
        self.curvature = self._measure()
        self.matrix = cast(MatrixCurvature, self.curvature) if exact else None

    def steps(self) -> Iterator[Step]:
        previous = math.inf
        while True:
            point = self.point
            step, gain = self._propose(previous)
            unmeasurable = gain <= self.noise
            if gain <= self.tolerance * point.objective or (unmeasurable and gain > previous / 4):
                yield Step(
                    point, point.theta + step, final=True, converged=True, matrix=self.matrix
                )
                return
            if reached := self._search(step, gain, trust=unmeasurable):
                self.point, previous = reached, gain
                yield Step(point, reached.theta)
            elif not self._enlarge_sample():
                close = gain <= self.problem.precision**0.5 * point.objective
                yield Step(point, point.theta, final=True, converged=close)
                return

    def _measure(self) -> Curvature:
        return measure_curvature(replace(self.problem, rows=self.sample), self.point.theta)

    def _propose(self, previous_gain: float) -> tuple[Tensor, float]:
        """Return a step and the fall that its slope promises, with a new Hessian if need be."""
        step, gain = self._newton_step()
        if self.quadratic or gain < previous_gain / 100:
            return step, gain
        self.curvature = self._measure()
        step, gain = self._newton_step()
        # Near the optimum only a poor sample (one that misses rare levels) makes progress slow.
        slow = previous_gain / 4 < gain < 1e-4 * self.point.objective
        return self._newton_step() if slow and self._enlarge_sample() else (step, gain)

    def _newton_step(self) -> tuple[Tensor, float]:
        problem, theta, gradient = self.problem, self.point.theta, self.point.gradient
        if problem.l1:
            step = lasso_step(self.curvature, theta, gradient, problem.l1 * problem.penalised)
        else:
            step = -self.curvature.solve(gradient)
        l1_change = problem.l1 * float(((theta + step).abs() - theta.abs())[:-1].sum())
        return step, -float((gradient * step).sum()) - l1_change

    def _search(self, step: Tensor, gain: float, trust: bool) -> Point | None:
        """Halve the step until the objective falls. A sampled Hessian gets few tries."""
        carefully = self.matrix is not None and self.matrix.factor.ill_conditioned
        for halvings in range(MAX_HALVINGS if len(self.sample) >= self.most_rows else 3):
            length = 0.5**halvings
            reached = self.problem.evaluate(self.point.theta + length * step, carefully)
            allowed = self.noise if trust else -1e-4 * length * gain
            if reached.objective - self.point.objective <= allowed:
                return reached
        return None

    def _enlarge_sample(self) -> bool:
        if len(self.sample) >= self.most_rows:
            return False
        wanted = 4 * len(self.sample)
        # A sample is a copy, so one of nearly all rows is worse than the rows themselves.
        small = wanted * (self.problem.rows.width + 1) <= MAX_HESSIAN_CELLS
        self.sample = self.problem.rows.sample(wanted if small else self.most_rows)
        self.curvature = self._measure()
        return True
