"""`optimizer: lbfgs`: one line search along the quasi-Newton direction an epoch."""

import torch
from torch import Tensor

from models.history import Record
from models.training.objectives import Objective
from models.training.optimizer import Epoch, Optimizer, if_few, norm_of
from models.training.penalty import Penalty

# torch's thresholds are absolute, so every run is shown an objective that starts at this size.
STARTING_OBJECTIVE = 1e6


class Lbfgs(Optimizer):
    def __init__(self, weights: Tensor, objective: Objective, penalty: Penalty) -> None:
        self._weights = weights
        self._objective, self._penalty = objective, penalty
        self._scale = STARTING_OBJECTIVE / (float(objective.value()) + penalty.value() or 1.0)
        self._rule = torch.optim.LBFGS(
            [weights],
            max_iter=1,
            max_eval=40,
            history_size=20,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

    def run_epoch(self, number: int) -> Epoch:
        evaluations: list[Record] = []

        def evaluate() -> float:
            measured, gradient = self._objective.differentiate()
            loss = float(measured)
            self._penalty.add_to(gradient)
            evaluations.append(Record(loss, norm_of(gradient), if_few(gradient)))
            self._weights.grad = gradient * self._scale
            return (loss + self._penalty.value()) * self._scale

        before = self._weights.clone()
        self._rule.step(evaluate)  # type: ignore[no-untyped-call]
        moved = (self._weights - before).norm()
        stalled = moved <= torch.finfo(before.dtype).eps ** 0.75 * before.norm()
        return Epoch(evaluations[0]._replace(weights=if_few(self._weights)), final=bool(stalled))
