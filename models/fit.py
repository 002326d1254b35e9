"""Fitting one model to one set of training rows."""

import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from models.equations import Equation
from models.errors import GradfitWarning, TrainingError
from models.linear.coefficients import describe
from models.linear.expansion import about_a_constant, expand, is_worth_expanding
from models.linear.optimum import examine, pinned_weights
from models.linear.problem import Expansion, LinearProblem, to_host
from models.linear.tuning import choose_huber_delta, choose_l2
from models.networks import Ensemble, Linear, Network, Pieces, build_network
from models.networks.curves import fit_pieces, sample_size
from models.predictor import Manifest, Predictor
from models.rows import Rows
from models.spec import EarlyStopping
from models.training.assembly import build_optimizer, build_validation
from models.training.checkpoint import Monitor, Randomness
from models.training.diagnosis import Diagnosis
from models.training.folds import Folds
from models.training.loop import DivergenceError, Progress, run_epochs
from models.training.objectives import Learner
from models.training.optimizer import Optimizer
from models.training.preconditioned import Preconditioned
from models.training.stopping import BestEpoch

MAX_WEIGHTS = 100_000_000
DIVERGENCE_ROWS = 2048
# With fewer, the solver may as well take every gradient from the rows.
FEWEST_ROWS_TO_EXPAND = 20_000
# The penalty of the linear model that a network is compared with.
REFERENCE_L2 = 0.01


class Fit(NamedTuple):
    predictor: Predictor
    equations: list[Equation]
    warnings: list[GradfitWarning]
    best_epoch: int | None
    fold_outputs: Tensor | None
    """For an ensemble that is validated by its folds."""
    expansions: tuple[Expansion, Expansion] | None
    """Of the loss on the training rows and on the held-out ones."""


def settle(manifest: Manifest, rows: Rows) -> Manifest:
    """Choose the settings that depend on the training rows."""

    def with_model(**settings: float) -> Manifest:
        model = manifest.spec.model.model_copy(update=settings)
        spec = manifest.spec.model_copy(update={"model": model})
        return Manifest(spec=spec, encoder=manifest.encoder, target=manifest.target)

    if manifest.spec.model.loss == "huber" and manifest.spec.model.huber_delta is None:
        manifest = with_model(huber_delta=choose_huber_delta(rows) * manifest.target.scale)
    if manifest.spec.model.l2 == "auto":
        l2 = choose_l2(_linear_problem(manifest, rows), manifest.spec.seed)
        manifest = with_model(l2=l2 * manifest.spec.training.loss_multiple(len(rows)))
    return manifest


def _linear_problem(manifest: Manifest, rows: Rows) -> LinearProblem:
    model, training = manifest.spec.model, manifest.spec.training
    if model.type != "linear":
        return LinearProblem(rows, manifest.loss, l2=REFERENCE_L2)
    per_batch = training.loss_multiple(len(rows))
    pinned = pinned_weights(manifest.spec, manifest.encoder)
    return LinearProblem(rows, manifest.loss, model.l1 / per_batch, model.ridge / per_batch, pinned)


@dataclass
class Fitter:
    manifest: Manifest
    rows: Rows
    validation: Rows | None
    monitor: Monitor
    start: Network | None = None
    """A trained network to continue from, which is left as it is."""
    expansion: Expansion | None = None
    """Of the loss on `rows`, if earlier fits have measured it."""

    def __post_init__(self) -> None:
        self.spec, self.loss = self.manifest.spec, self.manifest.loss
        problem = _linear_problem(self.manifest, self.rows)
        self.problem = self._expanded(replace(problem, expansion=self.expansion))
        self.held = self._held(replace(problem, rows=self.validation)) if self.validation else None
        self.loss_unit = self.manifest.target.scale**self.loss.degree
        self.network = self._starting_network()
        self.learner = Learner(self.network, self.loss)
        self.folds = None
        if isinstance(self.network, Ensemble):
            self.folds = Folds(self.learner, self.rows, self.spec.seed, self.start is None)
        stopping = self.spec.training.early_stopping
        self.best = (
            BestEpoch(self.network, stopping, self.loss_unit)
            if isinstance(stopping, EarlyStopping)
            else None
        )

    def fit(self) -> Fit:
        network, encoder = self.network, self.manifest.encoder
        if isinstance(network, Linear) and self.spec.is_solved:
            equations, warnings = self._solve(network)
        else:
            warnings = self._descend()
            equations = (
                describe(to_host(network.theta), encoder) if isinstance(network, Linear) else []
            )
        by_members = self.folds if self.spec.validates_by_members else None
        fold_outputs = self._fold_outputs(by_members) if by_members else None
        # L1 has its own neutral level, the 0 that it holds most weights at.
        if self.spec.model.fit_intercept and not self.spec.model.l1:
            network.centre_levels(encoder.width, encoder.level_ranges)
        predictor = Predictor(self.manifest, network.requires_grad_(False))
        best_epoch = (self.best.epoch or None) if self.best else None
        own, held = self.problem.expansion, self.held.expansion if self.held else None
        expansions = (own, held) if own and held else None
        return Fit(predictor, equations, warnings, best_epoch, fold_outputs, expansions)

    def _expanded(self, problem: LinearProblem) -> LinearProblem:
        spec = self.spec
        is_short = spec.is_solved and len(problem.rows) < FEWEST_ROWS_TO_EXPAND
        if spec.model.type != "linear" or is_short:
            return problem
        return expand(problem, to_the_last_digit=spec.is_solved)

    def _held(self, held: LinearProblem) -> LinearProblem:
        if not self.spec.is_solved:
            return self._expanded(held)
        # Nothing is solved on these rows, so their digits suffice if the training rows' do.
        is_safe = self.problem.expansion and is_worth_expanding(held)
        return replace(held, expansion=about_a_constant(held)) if is_safe else held

    def _fold_outputs(self, folds: Folds) -> Tensor:
        if self.best is None:
            return folds.outputs()
        self.best.together.restore()
        outputs = folds.outputs()
        self.best.by_member.restore()
        return outputs

    def _starting_network(self) -> Network:
        @cache
        def pieces() -> Pieces:
            if isinstance(self.start, Ensemble):
                return copy.deepcopy(self.start.pieces)
            with torch.device("cpu"):
                sample = self.rows.sample(sample_size(self.rows.numbers.shape[1]))
                return fit_pieces(sample.numbers.cpu(), len(self.rows))

        def build() -> Network:
            return build_network(self.spec.model, self.manifest.encoder, self.loss.outputs, pieces)

        size = self.rows.width * self.loss.outputs
        if self.spec.model.hidden:
            with torch.device("meta"):
                size = sum(parameter.numel() for parameter in build().parameters())
        if size > MAX_WEIGHTS:
            raise TrainingError(
                "model_too_large",
                f"The model would have {size:,} weights, and the limit is {MAX_WEIGHTS:,}. "
                "Use narrower layers, or exclude the columns with the most levels.",
            )
        Randomness(self.rows.device).seed(self.spec.seed)
        network = build().to(self.rows.numbers.dtype)
        if self.start:
            network.load_state_dict(self.start.state_dict())
        elif isinstance(network, Linear) and isinstance(self.spec.model.init, float):
            theta = torch.full_like(network.theta, self.spec.model.init)
            theta[-1] = 0
            network.load(theta)
        return network.to(self.rows.device)

    def _run(self, optimizer: Optimizer) -> Progress:
        return run_epochs(
            self.network,
            optimizer,
            self.spec.training.epochs or 1,
            validate=build_validation(self.learner, self.held, self.folds, self.spec),
            best=self.best,
            loss_unit=self.loss_unit,
            monitor=self.monitor,
        )

    def _solve(self, network: Linear) -> tuple[list[Equation], list[GradfitWarning]]:
        optimizer = Preconditioned(network, self.problem, self.start is None)
        try:
            self._run(optimizer)
        except DivergenceError as error:
            raise self._diagnosis().diverged(error) from None
        return examine(self.problem, optimizer.last_step, self.manifest.encoder, self.spec)

    def _descend(self) -> list[GradfitWarning]:
        diagnosis = self._diagnosis()
        try:
            run = self._run(build_optimizer(self.learner, self.problem, self.folds, self.spec))
            # A sample is enough to clear a run, but may miss the rows that would.
            suspect = diagnosis.loss_if_worse(self.network, self.rows.sample(DIVERGENCE_ROWS))
            if suspect and (loss := diagnosis.loss_if_worse(self.network, self.rows)):
                raise DivergenceError(run.epoch, loss * self.loss_unit)
        except DivergenceError as error:
            raise diagnosis.diverged(error) from None
        # Early stopping means to stop short, unless what it stopped was a rising training loss.
        on_purpose = run.stopped_early and run.last_loss < run.first_loss
        if self.spec.training.optimizer == "auto" or on_purpose:
            return []
        notice = diagnosis.stopped_short(self.network, self.loss_unit)
        return [notice] if notice else []

    def _diagnosis(self) -> Diagnosis:
        untrained = copy.deepcopy(self.network)
        return Diagnosis(self.spec, self.manifest.encoder, untrained, self.problem)
