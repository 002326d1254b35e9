"""Putting together the optimizer, validation and stopping that a planned job calls for."""

import math
from collections.abc import Callable

import torch

from models.losses import Loss
from models.networks import Network
from models.rows import Rows
from models.spec import JobSpec, TrainingSpec
from models.training.descent import Batches, GradientDescent
from models.training.lbfgs import Lbfgs
from models.training.loop import HeldOutLoss
from models.training.objectives import RowsObjective, whole_objective
from models.training.optimizer import Optimizer
from models.training.penalty import Penalty

WEIGHT_DECAY = 0.01


def build_optimizer(network: Network, loss: Loss, rows: Rows, spec: JobSpec) -> Optimizer:
    """Any optimizer that works from gradients alone."""
    penalty = Penalty(network.penalised(), spec.model.l1, spec.model.ridge)
    if spec.training.optimizer == "lbfgs":
        return Lbfgs(network, whole_objective(network, loss, rows), penalty)
    batches = _batches(network, loss, rows, spec.training)
    return GradientDescent(_update_rule(network, spec.training), batches, penalty, spec.training)


def _update_rule(network: Network, spec: TrainingSpec) -> torch.optim.Optimizer:
    parameters, rate = list(network.parameters()), spec.learning_rate or 0.0
    match spec.optimizer:
        case "sgd":
            return torch.optim.SGD(parameters, rate, momentum=spec.momentum or 0.0)
        case "adam":
            return torch.optim.Adam(parameters, rate, fused=True)
        case _:
            return torch.optim.AdamW(
                parameters, rate, betas=(0.9, 0.95), weight_decay=WEIGHT_DECAY, fused=True
            )


def _batches(network: Network, loss: Loss, rows: Rows, spec: TrainingSpec) -> Batches:
    size = spec.batch_rows(len(rows))
    if size == len(rows):
        whole = [whole_objective(network, loss, rows)]
        return Batches(1, lambda: whole)
    return Batches(
        math.ceil(len(rows) / size),
        lambda: (RowsObjective(network, loss, batch) for batch in rows.batches(size, spec.shuffle)),
    )


def build_validation(
    network: Network, loss: Loss, rows: Rows | None, spec: JobSpec
) -> Callable[[], HeldOutLoss] | None:
    if rows is None:
        return None
    # The automatic optimizer takes too few steps to repay a Gram matrix.
    few_epochs = spec.training.optimizer == "auto"
    objective = (RowsObjective if few_epochs else whole_objective)(network, loss, rows)

    def validate() -> HeldOutLoss:
        losses = objective.value()
        return HeldOutLoss(float(losses), losses)

    return validate
