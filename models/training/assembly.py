"""Putting together the optimizer and the validation that a planned job calls for."""

import math
from collections.abc import Callable
from functools import partial

from models.linear.problem import LinearProblem
from models.networks import Ensemble
from models.rows import Rows
from models.spec import JobSpec, TrainingSpec
from models.training.descent import Batches, GradientDescent
from models.training.folds import Folds
from models.training.lbfgs import Lbfgs
from models.training.loop import HeldOutLoss
from models.training.objectives import Learner, Objective, RowsObjective, whole_objective
from models.training.optimizer import Optimizer
from models.training.penalty import Penalty
from models.training.rules import Adam, Muon, Rule, Sgd
from models.training.step import Step

# Short runs do better with a short memory of the gradient's size.
QUICK_BETA2 = 0.95
PLAIN_DECAY, ENSEMBLE_DECAY = 0.01, 0.3


def build_optimizer(
    learner: Learner, problem: LinearProblem, folds: Folds | None, spec: JobSpec
) -> Optimizer:
    """Any optimizer that works from gradients alone."""
    training, rows = spec.training, problem.rows
    penalty = Penalty(learner, spec.model.l1, spec.model.ridge)
    if training.optimizer == "lbfgs":
        return Lbfgs(learner.weights, whole_objective(learner, problem), penalty)
    size = training.batch_rows(len(rows))
    objective: Callable[[Rows], Objective]
    if size == len(rows) and folds is None:
        whole = whole_objective(learner, problem)
        objective, batches = lambda _: whole, Batches(1, lambda: [rows])
    else:
        source = folds.rows if folds else rows
        objective = folds.objective if folds else partial(RowsObjective, learner)
        count = math.ceil(len(rows) / size)
        batches = Batches(count, partial(source.batches, size, training.shuffle))
    step = Step(objective, _rules(learner, training), penalty, training)
    return GradientDescent(learner.weights, step, batches)


def _rules(learner: Learner, spec: TrainingSpec) -> list[Rule]:
    network, weights = learner.network, learner.weights
    if spec.optimizer == "sgd":
        return [Sgd(weights, spec.momentum or 0.0)]
    if spec.optimizer == "adam":
        return [Adam(weights)]
    if not isinstance(network, Ensemble):
        return [Adam(weights, beta2=QUICK_BETA2, decay=PLAIN_DECAY)]
    *hidden, head = network.weights
    decayed = [network.curves, network.embeddings, network.gates, head]
    return [
        Muon(weights, learner.picker(hidden), ENSEMBLE_DECAY),
        Adam(weights, learner.picker(decayed), QUICK_BETA2, ENSEMBLE_DECAY),
        Adam(weights, learner.picker(network.biases), QUICK_BETA2),
    ]


def build_validation(
    learner: Learner, held: LinearProblem | None, folds: Folds | None, spec: JobSpec
) -> Callable[[], HeldOutLoss]:
    """An ensemble stops by its own folds, and reports them unless rows were set aside."""
    set_aside = whole_objective(learner, held) if held else None

    def validate() -> HeldOutLoss:
        reported = set_aside.value() if set_aside else None
        by_member = folds.losses() if folds else reported
        if by_member is not None and spec.validates_by_members:
            reported = by_member.mean()
        return HeldOutLoss(None if reported is None else float(reported), by_member)

    return validate
