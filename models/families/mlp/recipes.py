"""Recipes: how networks are sized and trained under `optimizer: auto`."""

import math
from typing import Any, NamedTuple

from torch.optim import Optimizer

from models.families.mlp.ensemble import EnsembleNetwork
from models.families.mlp.network import PlainNetwork
from models.training.optimizers import Muon, adamw

DEFAULT_MEMBERS = 8
# Short runs do better with a short memory of the gradient's size.
ADAM_BETA2 = 0.95
PLAIN_WEIGHT_DECAY = 0.01
ENSEMBLE_WEIGHT_DECAY = 0.3


class Recipe(NamedTuple):
    """The defaults for one size of table."""

    hidden: list[int]
    batch_size: int
    steps: float
    learning_rate: float
    warmup: float


def ensemble_recipe(rows: int) -> Recipe:
    """Tuned on 25 public tables. The accuracy benchmark measures it."""
    if rows < 2000:
        width = 48
    elif rows < 100_000:
        width = 64
    else:
        width = 128
    rows_per_member = min(max(64, int(4 * math.sqrt(rows))), 512)
    return Recipe(
        hidden=[width] * 3,
        # Each member ignores the batch's rows from its own fold.
        batch_size=rows_per_member * DEFAULT_MEMBERS // (DEFAULT_MEMBERS - 1),
        steps=150 + 30 * (rows / 1000) ** 0.66,
        learning_rate=0.05,
        warmup=0.05,
    )


def ensemble_optimizers(network: EnsembleNetwork, rate: float) -> list[Optimizer]:
    """Muon for the hidden layers' matrices, and AdamW for everything else."""
    *hidden, output = network.weights
    decayed = [network.numeric_embeddings, network.level_embeddings, network.gates, output]
    groups: list[dict[str, Any]] = [
        {"params": decayed, "weight_decay": ENSEMBLE_WEIGHT_DECAY},
        {"params": list(network.biases)},
    ]
    return [Muon(hidden, rate, ENSEMBLE_WEIGHT_DECAY), adamw(groups, rate, ADAM_BETA2)]


def plain_recipe(rows: int) -> Recipe:
    """For one network whose shape the user has spelt out."""
    return Recipe(
        hidden=[128, 128],
        batch_size=min(256, max(16, rows // 8)),
        steps=max(3000, rows / 100),
        learning_rate=0.01,
        warmup=0.0,
    )


def plain_optimizers(network: PlainNetwork, rate: float) -> list[Optimizer]:
    """AdamW for all the weights."""
    groups = [{"params": list(network.parameters()), "weight_decay": PLAIN_WEIGHT_DECAY}]
    return [adamw(groups, rate, ADAM_BETA2)]
