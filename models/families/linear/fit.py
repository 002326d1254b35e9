"""Fitting a linear model: by Newton's method under `optimizer: auto`, and else by descent."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.data.target import LabelledRows, loss_weights
from models.data.tensors import EncodedRows, to_host
from models.errors import GradfitWarning
from models.families.descent import descend, stopped_on_purpose
from models.families.fitting import (
    FitResult,
    FitTask,
    RowEncoder,
    check_size,
)
from models.families.linear.inference import Inference, describe, infer_at_optimum
from models.families.linear.least_squares import (
    LeastSquaresEncoder,
    QuadraticObjective,
    compute_statistics,
    statistics_pay_off,
    with_statistics,
)
from models.families.linear.network import LinearNetwork, RowSummary
from models.families.linear.newton import NewtonSolver, solve_roughly
from models.families.linear.prior import PooledObjective
from models.families.linear.problem import Iterate, LinearProblem, SufficientStatistics
from models.families.linear.settings import LinearSettings
from models.families.linear.summary import make_prior, stationary_gradient, summarise_rows
from models.families.linear.tuning import choose_l2, with_huber_delta
from models.network import Network
from models.predictor import Manifest, Predictor
from models.spec.job import JobSpec
from models.training import devices
from models.training.callbacks import Callback
from models.training.checkpoint import RandomState
from models.training.diagnostics import Diagnostics, power_iteration
from models.training.loop import DivergenceError, TrainingLoop, ValidationLoss
from models.training.objective import Objective

# With fewer rows, Newton's method may as well take every gradient from the rows themselves.
MIN_ROWS_FOR_STATISTICS = 20_000
# From here on, the training rows' means and scales are as good as those of all rows.
MIN_ROWS_TO_ENCODE_ONCE = 100_000
# Descent has converged if its objective is within this share of the optimum's.
CONVERGENCE_MARGIN = 1e-3


def uses_newton(spec: JobSpec) -> bool:
    return spec.training.optimizer == "auto"


def build_network(manifest: Manifest) -> LinearNetwork:
    """An untrained network, with random weights."""
    preprocessor = manifest.preprocessor
    features = len(preprocessor.numeric_features) + preprocessor.levels
    check_size(features * manifest.loss.outputs)
    fit_intercept = LinearSettings.of(manifest.spec.model).fit_intercept
    return LinearNetwork(features, manifest.loss.outputs, fit_intercept)


def fit_linear(task: FitTask) -> FitResult:
    """Encode the task's rows, resolve its hyperparameters, and fit them."""
    spec = task.manifest.spec
    will_refit_once = uses_newton(spec) and spec.refits and not spec.validation.folds
    if task.validation and will_refit_once and len(task.training.rows) >= MIN_ROWS_TO_ENCODE_ONCE:
        return _fit_with_quick_refit(task, task.validation)
    training, validation = task.encode(_row_encoder(task))
    manifest = _resolve_hyperparameters(task.manifest, training)
    fit = _LinearFit(manifest, training, validation, task.callback, _start(task), task.warm_start)
    return fit.run()


def _fit_with_quick_refit(task: FitTask, held_out: LabelledRows) -> FitResult:
    """Encode a long table once for both fits. The second reuses the first one's Gram matrices."""
    both = LabelledRows.concatenate([task.training, held_out])
    count = len(task.training.rows)
    weights = loss_weights(both, task.manifest.target, task.manifest.spec, both)
    all_rows = _row_encoder(task).encode(both, weights)
    training = all_rows[:count].with_weights(task.weights(task.training))
    validation = all_rows[count:].with_weights(task.weights(held_out))
    manifest = _resolve_hyperparameters(task.manifest, training)
    first = _LinearFit(
        manifest, training, validation, task.callback, task.warm_start, task.warm_start
    )
    result = first.run()
    if (validation.codes == validation.levels).any():
        return result  # the refit needs a new preprocessor, to learn the held-out rows' new levels

    def refit(callback: Callback) -> tuple[LabelledRows, FitResult]:
        held_out_share = float(np.average(np.arange(len(all_rows)) >= count, weights=both.weights))
        statistics = first.merged_statistics(held_out_share)
        second = _LinearFit(
            manifest, all_rows, None, callback, first.network, task.warm_start, statistics
        )
        return both, second.run()

    return replace(result, quick_refit=refit)


def _row_encoder(task: FitTask) -> RowEncoder:
    spec = task.manifest.spec
    has_mini_batches = isinstance(spec.training.batch_size, int)
    encoder = LeastSquaresEncoder if uses_newton(spec) else RowEncoder
    dtype = devices.widest_float(task.device)
    return encoder(task.table, task.manifest, task.device, dtype, "C" if has_mini_batches else "F")


def _start(task: FitTask) -> Network | None:
    """The network to start from. A penalised classifier has one optimum, near its first fold's."""
    spec, previous = task.manifest.spec, task.previous
    if previous and uses_newton(spec) and spec.task == "classification" and spec.model.l2_value:
        names = task.manifest.preprocessor.feature_names()
        if previous.manifest.preprocessor.feature_names() == names:
            return previous.network
    return task.warm_start


def _resolve_hyperparameters(manifest: Manifest, rows: EncodedRows) -> Manifest:
    manifest = with_huber_delta(manifest, rows)
    spec = manifest.spec
    if spec.model.l2 != "auto":
        return manifest
    l2 = choose_l2(_problem(manifest, rows), spec.seed) * spec.training.loss_multiple(len(rows))
    # The penalty goes with the mean loss, which a prior makes the mean of more rows.
    l2 *= len(rows) / (len(rows) + (LinearSettings.of(spec.model).prior_rows or 0))
    return manifest.replace(spec=spec.updated("model", l2=l2))


def _problem(manifest: Manifest, rows: EncodedRows) -> LinearProblem:
    spec = manifest.spec
    # The problem is always a mean, so penalties that go with a summed loss are scaled down.
    multiple = spec.training.loss_multiple(len(rows))
    l1, l2 = spec.model.l1 / multiple, spec.model.l2_value / multiple
    return LinearProblem(rows, manifest.loss, l1, l2, _pinned_weights(manifest))


def _pinned_weights(manifest: Manifest) -> tuple[int, ...]:
    """The rows of θ that stay 0: an intercept that is not fitted, and reference levels.

    Without a penalty, a feature's levels can only be measured against one of them, the first.
    """
    model, preprocessor = LinearSettings.of(manifest.spec.model), manifest.preprocessor
    reference_levels = []
    if model.l1 == 0 and model.l2 == 0 and uses_newton(manifest.spec):
        width = len(preprocessor.numeric_features)
        reference_levels = [width + codes.start for codes in preprocessor.level_ranges]
    if model.fit_intercept:
        return tuple(reference_levels)
    return (-1, *reference_levels[1:])  # the first feature's levels act as the intercept


class _LinearFit:
    """One fit to rows that are already encoded."""

    def __init__(
        self,
        manifest: Manifest,
        training: EncodedRows,
        validation: EncodedRows | None,
        callback: Callback,
        start: Network | None,
        earlier: Network | None,
        statistics: SufficientStatistics | None = None,
    ) -> None:
        """It sets out from `start`. In a warm start, the `earlier` network's rows still count."""
        self.manifest = manifest
        self.spec = manifest.spec
        self.settings = LinearSettings.of(manifest.spec.model)
        self.is_warm = start is not None
        problem = _problem(manifest, training)
        prior = None
        if isinstance(earlier, LinearNetwork) and self.settings.prior_rows:
            prior = make_prior(earlier, problem, manifest)
        self.problem = self._with_statistics(replace(problem, statistics=statistics, prior=prior))
        self.held_out = self._held_out_problem(problem, validation) if validation else None
        self.network = self._initial_network(start)
        self.optimum: Iterate | None = None
        self.held_out_objective = self._objective(self.held_out) if self.held_out else None
        self.loop = TrainingLoop(
            self.network, self.spec.training, callback, manifest.loss_unit, self._validate
        )

    def run(self) -> FitResult:
        equations, warnings = self._solve() if uses_newton(self.spec) else self._descend()
        preprocessor = self.manifest.preprocessor
        # Under L1 the neutral level is already 0, where the penalty holds most weights.
        if self.settings.fit_intercept and not self.settings.l1:
            self.network.centre_levels(
                len(preprocessor.numeric_features), preprocessor.level_ranges
            )
        self.network.summary = self._summarise_rows()
        return FitResult(
            Predictor(self.manifest, self.network),
            self.problem.rows,
            self.held_out.rows if self.held_out else None,
            equations=equations,
            warnings=warnings,
            best_epoch=self.loop.best_epoch,
        )

    def _summarise_rows(self) -> RowSummary | None:
        theta = to_host(self.network.theta.detach())
        problem, gradient = self.problem, stationary_gradient(self.problem, theta)
        if self.optimum is None:
            return summarise_rows(problem, theta, problem.evaluate(theta).loss, gradient)
        if problem.l1:  # whose share of the gradient cannot be told from a weight of 0
            gradient += self.optimum.gradient
        return summarise_rows(problem, theta, self.optimum.loss, gradient)

    def merged_statistics(self, held_out_share: float) -> SufficientStatistics | None:
        """The statistics of the training and held-out rows together, if both have them."""
        if self.problem.statistics and self.held_out and self.held_out.statistics:
            return self.problem.statistics.merge(self.held_out.statistics, held_out_share)
        return None

    def _with_statistics(self, problem: LinearProblem) -> LinearProblem:
        if uses_newton(self.spec) and len(problem.rows) < MIN_ROWS_FOR_STATISTICS:
            return problem
        return with_statistics(problem, full_precision=uses_newton(self.spec))

    def _held_out_problem(self, problem: LinearProblem, rows: EncodedRows) -> LinearProblem:
        held_out = replace(problem, rows=rows)
        if not uses_newton(self.spec):
            return self._with_statistics(held_out)
        # Nothing is solved on these rows, so their statistics are accurate enough whenever those
        # of the training rows are.
        if self.problem.statistics and statistics_pay_off(held_out):
            return replace(held_out, statistics=compute_statistics(held_out))
        return held_out

    def _initial_network(self, start: Network | None) -> LinearNetwork:
        rows = self.problem.rows
        RandomState(rows.device).seed(self.spec.seed)
        network = build_network(self.manifest).to(rows.numbers.dtype)
        if self.problem.prior:
            network.load_theta(self.problem.prior.anchor)
        elif isinstance(start, LinearNetwork):
            network.load_theta(start.theta)
        elif isinstance(self.settings.init, float):
            theta = torch.full_like(network.theta, self.settings.init)
            theta[-1] = 0
            network.load_theta(theta)
        return network.to(rows.device)

    def _objective(self, problem: LinearProblem) -> Objective:
        """The cheapest objective for all of the problem's rows at once."""
        if problem.statistics:
            return QuadraticObjective(self.network, problem.statistics)
        return Objective(self.network, problem.loss)

    def _validate(self) -> ValidationLoss:
        if self.held_out and self.held_out_objective:
            return ValidationLoss.of(self.held_out_objective.evaluate(self.held_out.rows))
        return ValidationLoss()

    def _solve(self) -> Inference:
        solver = NewtonSolver(self.network, self.problem, self.is_warm)
        try:
            self.loop.run(solver)
        except DivergenceError as error:
            raise self._diagnostics().diverged(error) from None
        if solver.last_step.has_converged:
            self.optimum = solver.last_step.before
        return infer_at_optimum(self.problem, solver.last_step, self.manifest)

    def _descend(self) -> Inference:
        rows, diagnostics = self.problem.rows, self._diagnostics()
        if self.spec.training.batch_rows(len(rows)) == len(rows):
            objective = self._objective(self.problem)
        else:
            objective = Objective(self.network, self.problem.loss)
        if self.problem.prior:
            objective = PooledObjective(objective, self.problem.prior)
        descend(self.loop, objective, rows, self.spec, diagnostics)
        theta = to_host(self.network.theta.detach())
        warnings = (
            [] if stopped_on_purpose(self.loop) else self._check_converged(theta, diagnostics)
        )
        return Inference(describe(theta, self.manifest.preprocessor), warnings)

    def _check_converged(self, theta: Tensor, diagnostics: Diagnostics) -> list[GradfitWarning]:
        problem = self.problem
        reached = problem.evaluate(theta).objective
        best = problem.evaluate(solve_roughly(problem)).objective
        constant = problem.evaluate(problem.constant_model()).objective
        # The constant's term allows for a perfect fit, whose optimum is 0.
        if reached - best <= CONVERGENCE_MARGIN * (best + 1e-4 * constant):
            return []
        return [diagnostics.not_converged(reached, best, "its optimum")]

    def _diagnostics(self) -> Diagnostics:
        return Diagnostics(
            Objective(self.network, self.problem.loss),
            self.problem.rows,
            self.spec,
            self.manifest.preprocessor,
            has_intercept=self.settings.fit_intercept,
            max_eigenvalue=self._max_eigenvalue,
        )

    def _max_eigenvalue(self) -> float:
        """The top eigenvalue of squared loss's Hessian. Its gradient is linear in θ."""
        problem = replace(self.problem, l1=0.0, l2=0.0)
        origin = problem.constant_model()
        at_origin = problem.evaluate(origin).gradient
        step = 1e3  # a long step keeps the difference clear of rounding errors

        def hessian_times(direction: Tensor) -> Tensor:
            moved = problem.evaluate(origin + step * direction * problem.free)
            return (moved.gradient - at_origin) / step

        return power_iteration(hessian_times, origin, 200)
