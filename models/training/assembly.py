"""Putting together the optimizer and the validation that a planned job calls for."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from models.losses import Loss
from models.networks import Ensemble, Network
from models.rows import Rows
from models.spec import JobSpec, TrainingSpec
from models.training.descent import Batches, GradientDescent
from models.training.folds import Folds
from models.training.lbfgs import Lbfgs
from models.training.loop import HeldOutLoss
from models.training.muon import Muon
from models.training.objectives import RowsObjective, whole_objective
from models.training.optimizer import Optimizer
from models.training.penalty import Penalty

PLAIN_DECAY, ENSEMBLE_DECAY = 0.01, 0.3


def build_optimizer(
    network: Network, loss: Loss, rows: Rows, folds: Folds | None, spec: JobSpec
) -> Optimizer:
    """Any optimizer that works from gradients alone."""
    training, penalty = spec.training, Penalty(network.penalised(), spec.model.l1, spec.model.ridge)
    if training.optimizer == "lbfgs":
        return Lbfgs(network, whole_objective(network, loss, rows), penalty)
    size = training.batch_rows(len(rows))
    if size == len(rows) and folds is None:
        whole = [whole_objective(network, loss, rows)]
        batches = Batches(1, lambda: whole)
    else:
        source = folds.rows if folds else rows
        objective = folds.objective if folds else partial(RowsObjective, network, loss)
        count = math.ceil(len(rows) / size)
        batches = Batches(count, lambda: map(objective, source.batches(size, training.shuffle)))
    return GradientDescent(_update_rules(network, training), batches, penalty, training)


def _update_rules(network: Network, spec: TrainingSpec) -> list[torch.optim.Optimizer]:
    parameters, rate = list(network.parameters()), spec.learning_rate or 0.0
    if spec.optimizer == "sgd":
        return [torch.optim.SGD(parameters, rate, momentum=spec.momentum or 0.0)]
    if spec.optimizer == "adam":
        return [torch.optim.Adam(parameters, rate, fused=True)]
    adamw = partial(torch.optim.AdamW, lr=rate, betas=(0.9, 0.95), fused=True)
    if not isinstance(network, Ensemble):
        return [adamw(parameters, weight_decay=PLAIN_DECAY)]
    *hidden, head = network.weights
    decayed = [network.curves, network.embeddings, network.gates, head]
    groups: list[dict[str, Any]] = [
        {"params": decayed},
        {"params": list(network.biases), "weight_decay": 0.0},
    ]
    return [Muon(hidden, rate, ENSEMBLE_DECAY), adamw(groups, weight_decay=ENSEMBLE_DECAY)]


def build_validation(
    network: Network, loss: Loss, rows: Rows | None, folds: Folds | None, spec: JobSpec
) -> Callable[[], HeldOutLoss]:
    """An ensemble stops by its own folds, and reports them unless rows were set aside."""
    # The automatic optimizer takes too few steps to repay a Gram matrix.
    build = RowsObjective if spec.training.optimizer == "auto" else whole_objective
    set_aside = build(network, loss, rows) if rows else None

    def validate() -> HeldOutLoss:
        reported = set_aside.value() if set_aside else None
        by_member = folds.losses() if folds else reported
        if by_member is not None and spec.validates_by_members:
            reported = by_member.mean()
        return HeldOutLoss(None if reported is None else float(reported), by_member)

    return validate
