"""`optimizer: lbfgs`: one line search along the quasi-Newton direction an epoch."""

import torch

from models.history import Record
from models.networks import Network
from models.training.objectives import Objective
from models.training.optimizer import Epoch, Optimizer, flatten, gradients, if_few
from models.training.penalty import Penalty

# torch's thresholds are absolute, so every run is shown an objective that starts at this size.
STARTING_OBJECTIVE = 1e6


class Lbfgs(Optimizer):
    def __init__(self, network: Network, objective: Objective, penalty: Penalty) -> None:
        self._parameters = list(network.parameters())
        self._objective, self._penalty = objective, penalty
        self._scale = STARTING_OBJECTIVE / (float(objective.value()) + penalty.value() or 1.0)
        self._rule = torch.optim.LBFGS(
            self._parameters,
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
            self._rule.zero_grad()
            loss = float(self._objective.backward())
            self._penalty.add_gradient()
            gradient = flatten(gradients(self._parameters))
            evaluations.append(Record(loss, float(gradient.norm()), if_few([gradient])))
            for tensor in gradients(self._parameters):
                tensor *= self._scale
            return (loss + self._penalty.value()) * self._scale

        before = flatten(self._parameters)
        self._rule.step(evaluate)  # type: ignore[no-untyped-call]
        moved = (flatten(self._parameters) - before).norm()
        stalled = moved <= torch.finfo(before.dtype).eps ** 0.75 * before.norm()
        return Epoch(evaluations[0]._replace(weights=if_few(self._parameters)), final=bool(stalled))
