"""How networks are sized and trained under `optimizer: auto`, by the number of training rows."""

import math
from typing import NamedTuple

MEMBERS = 8


class Recipe(NamedTuple):
    hidden: list[int]
    batch_size: int
    steps: float
    learning_rate: float
    warmup: float


def ensemble_recipe(rows: int) -> Recipe:
    """Tuned on 25 public tables; `benchmarks.accuracy` measures it."""
    width = 48 if rows < 2000 else 64 if rows < 100_000 else 128
    return Recipe(
        hidden=[width] * 3,
        batch_size=min(max(64, int(4 * math.sqrt(rows))), 512) * MEMBERS // (MEMBERS - 1),
        steps=150 + 30 * (rows / 1000) ** 0.66,
        learning_rate=0.05,
        warmup=0.05,
    )


def plain_recipe(rows: int) -> Recipe:
    return Recipe(
        hidden=[128, 128],
        batch_size=min(256, max(16, rows // 8)),
        steps=max(3000, rows / 100),
        learning_rate=0.01,
        warmup=0.0,
    )
