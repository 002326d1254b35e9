"""Fitting a plain network or an ensemble."""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch

from models.data.arrays import FloatArray, rows_per_block
from models.data.target import LabelledRows
from models.data.tensors import EncodedRows
from models.errors import GradfitWarning
from models.evaluation.estimate import MEAN_LOSSES
from models.evaluation.metrics import scalar_metrics
from models.evaluation.scoring import LabelledPredictions
from models.families import descent
from models.families.fitting import FitResult, FitTask, check_size
from models.families.linear.newton import solve_roughly
from models.families.linear.problem import LinearProblem
from models.families.linear.tuning import with_huber_delta
from models.families.mlp import recipes
from models.families.mlp.bagging import BaggingObjective, with_folds
from models.families.mlp.embeddings import PiecewiseLinearBasis, fit_basis
from models.families.mlp.ensemble import EnsembleNetwork
from models.families.mlp.network import MlpNetwork, PlainNetwork
from models.families.mlp.settings import MlpSettings
from models.predictor import Manifest, Predictor
from models.training.checkpoint import RandomState
from models.training.diagnostics import Diagnostics
from models.training.loop import TrainingLoop, ValidationLoss
from models.training.objective import Objective

# A network has stopped short if it is this much worse than a linear model with this penalty.
CONVERGENCE_MARGIN = 0.1
REFERENCE_L2 = 0.01
REFERENCE_SAMPLE_ROWS = 5000

NetworkType = TypeVar("NetworkType", bound=MlpNetwork)


def build_plain(manifest: Manifest) -> PlainNetwork:
    """An untrained plain network."""
    features = len(manifest.preprocessor.numeric_features) + manifest.preprocessor.levels
    return PlainNetwork(MlpSettings.of(manifest.spec.model), features, manifest.loss.outputs)


def build_ensemble(manifest: Manifest, basis: PiecewiseLinearBasis) -> EnsembleNetwork:
    """An untrained ensemble on a fitted basis."""
    return EnsembleNetwork(
        MlpSettings.of(manifest.spec.model),
        basis,
        manifest.preprocessor.numeric_features,
        manifest.preprocessor.level_ranges,
        manifest.loss.outputs,
    )


def fit_plain(task: FitTask) -> FitResult:
    """Train one network, which stops early by the task's validation rows."""
    training, validation = task.encode()
    manifest = with_huber_delta(task.manifest, training)
    spec = manifest.spec
    network = _initial_network(task, lambda: build_plain(manifest))
    objective = Objective(network, manifest.loss)

    def validate() -> ValidationLoss:
        return ValidationLoss.of(objective.evaluate(validation)) if validation else ValidationLoss()

    loop = TrainingLoop(network, spec.training, task.callback, manifest.loss_unit, validate)
    optimizers = None
    if spec.training.optimizer == "auto":
        optimizers = recipes.plain_optimizers(network, spec.training.learning_rate or 0)
    diagnostics = Diagnostics(objective, training, spec, manifest.preprocessor)
    descent.descend(loop, objective, training, spec, diagnostics, optimizers)
    warnings = _check_converged(loop, manifest, training, diagnostics)
    predictor = _as_predictor(manifest, network)
    return FitResult(predictor, training, validation, warnings=warnings, best_epoch=loop.best_epoch)


def fit_ensemble(task: FitTask) -> FitResult:
    """Train all members together. Each stops early by its own fold of the training rows."""
    training, validation = task.encode()
    manifest = with_huber_delta(task.manifest, training)
    spec = manifest.spec
    start = task.warm_start
    basis = (
        copy.deepcopy(start.basis) if isinstance(start, EnsembleNetwork) else fit_basis(training)
    )
    network = _initial_network(task, lambda: build_ensemble(manifest, basis))
    training = with_folds(training, task.training.groups, spec, network.members)
    bagging = BaggingObjective(network, manifest.loss, training)
    if start is None:
        bagging.initialise_network()
    whole_ensemble = Objective(network, manifest.loss)
    validates_itself = spec.validation.is_unspecified

    def validate() -> ValidationLoss:
        by_member = bagging.out_of_fold_losses()
        if validation:
            return ValidationLoss(float(whole_ensemble.evaluate(validation)), by_member)
        return ValidationLoss(float(by_member.mean()) if validates_itself else None, by_member)

    loop = TrainingLoop(
        network, spec.training, task.callback, manifest.loss_unit, validate, stop_per_member=True
    )
    optimizers = None
    if spec.training.optimizer == "auto":
        optimizers = recipes.ensemble_optimizers(network, spec.training.learning_rate or 0)
    diagnostics = Diagnostics(whole_ensemble, training, spec, manifest.preprocessor)
    descent.descend(loop, bagging, training, spec, diagnostics, optimizers)
    warnings = _check_converged(loop, manifest, training, diagnostics)

    out_of_fold = None
    bias: dict[str, float] = {}
    if validates_itself:
        # A member that had chosen its own epoch by a small fold would look better there than it is.
        # So the members are scored as they were at the one epoch that was best on average.
        if loop.early_stopper:
            loop.early_stopper.at_best_epoch.restore()
        out_of_fold, bias = _validate_by_members(bagging, manifest, task.training)
        if loop.early_stopper:
            loop.early_stopper.served.restore()
    return FitResult(
        _as_predictor(manifest, network),
        training,
        validation,
        out_of_fold,
        bias,
        warnings=warnings,
        best_epoch=loop.best_epoch,
    )


def _validate_by_members(
    bagging: BaggingObjective, manifest: Manifest, labelled: LabelledRows
) -> tuple[FloatArray, dict[str, float]]:
    """Each row's prediction by the member that held it out, and how much averaging improves on it.

    Averaging m members removes the share 1 - 1/m of the loss that their disagreement causes. The
    rows that two members held out show half of that loss, without any member having seen them.
    """
    predictor = Predictor(manifest, bagging.network)
    blocks = torch.split(bagging.out_of_fold_outputs(), rows_per_block(manifest.loss.outputs))
    out_of_fold = predictor.predictions_from(blocks, len(labelled.rows))
    indexes, pair = bagging.paired_outputs()
    if not len(indexes):
        return out_of_fold, {}

    paired = labelled.where(np.isin(np.arange(len(labelled.rows)), indexes))
    first, second, averaged = (
        scalar_metrics(
            manifest.scorer.score(
                LabelledPredictions(paired, predictor.predictions_from([outputs], len(indexes)))
            )
        )
        for outputs in (pair[0], pair[1], pair.mean(0))
    )
    bias = {}
    for name in MEAN_LOSSES:
        alone, other, together = first.get(name), second.get(name), averaged.get(name)
        if alone is not None and other is not None and together is not None:
            gain_of_two = max((alone + other) / 2 - together, 0.0)
            bias[name] = 2 * gain_of_two * (1 - 1 / bagging.network.members)
    return out_of_fold, bias


def _initial_network(task: FitTask, build: Callable[[], NetworkType]) -> NetworkType:
    with torch.device("meta"):  # which allocates nothing, however large the network
        check_size(sum(parameter.numel() for parameter in build().parameters()))
    RandomState(task.device).seed(task.manifest.spec.seed)
    network = build()
    if task.warm_start:
        network.load_state_dict(task.warm_start.state_dict())
    return network.to(task.device)


def _as_predictor(manifest: Manifest, network: MlpNetwork) -> Predictor:
    preprocessor = manifest.preprocessor
    # Under L1 the neutral level is already 0, where the penalty holds most weights.
    if not manifest.spec.model.l1:
        network.centre_levels(len(preprocessor.numeric_features), preprocessor.level_ranges)
    return Predictor(manifest, network)


def _check_converged(
    loop: TrainingLoop, manifest: Manifest, rows: EncodedRows, diagnostics: Diagnostics
) -> list[GradfitWarning]:
    """Warn if a user's own optimizer settings left the network worse than a linear model."""
    if manifest.spec.training.optimizer == "auto" or descent.stopped_on_purpose(loop):
        return []
    sample = rows.sample(max(REFERENCE_SAMPLE_ROWS, 20 * rows.width))
    linear = LinearProblem(sample, manifest.loss, l2=REFERENCE_L2)
    reached = float(Objective(loop.network, manifest.loss).evaluate(sample))
    best = linear.evaluate(solve_roughly(linear)).objective
    constant = linear.evaluate(linear.constant_model()).objective
    explains_nearly_all = reached < 0.01 * constant
    if explains_nearly_all or reached - best <= CONVERGENCE_MARGIN * (best + 1e-4 * constant):
        return []
    unit = manifest.loss_unit
    return [diagnostics.not_converged(reached * unit, best * unit, "that of a linear model")]
