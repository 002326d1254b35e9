"""Gradient descent with a learning rate: `sgd` and `adam`, on batches of any size."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from models.history import MAX_RECORDED_STEPS, Record
from models.spec import Schedule, TrainingSpec
from models.training.checkpoint import State
from models.training.objectives import Objective
from models.training.optimizer import Epoch, Optimizer, flatten, gradients, if_few
from models.training.penalty import Penalty

# The share of the learning rate that is left, by the share of the run that is done.
SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "exponential": lambda done: 0.01**done,
}


@dataclass(frozen=True)
class Batches:
    per_epoch: int
    draw: Callable[[], Iterable[Objective]]


class GradientDescent(Optimizer):
    def __init__(
        self,
        rules: list[torch.optim.Optimizer],
        batches: Batches,
        penalty: Penalty,
        spec: TrainingSpec,
    ) -> None:
        self._rules, self._batches, self._penalty, self._spec = rules, batches, penalty, spec
        self._parameters = [
            tensor for rule in rules for group in rule.param_groups for tensor in group["params"]
        ]
        self._schedule = SCHEDULES[spec.schedule or "constant"]
        self._total_steps = (spec.epochs or 1) * batches.per_epoch
        short = batches.per_epoch > 1 and self._total_steps <= MAX_RECORDED_STEPS
        self._records_steps = short and spec.optimizer != "auto"
        self._started = time.monotonic()

    def run_epoch(self, number: int) -> Epoch:
        last_step = number * self._batches.per_epoch
        first_step = last_step - self._batches.per_epoch + 1
        summed = self._spec.reduction == "sum"
        # Summed as it goes: small tensors kept from every step would pin the heap's large gaps.
        total, count, steps = self._parameters[0].new_zeros(()), 0, []
        for step, batch in enumerate(self._batches.draw(), first_step):
            for parameter in self._parameters:
                parameter.grad = None
            loss = batch.backward(len(batch) if summed else 1)
            signs = self._penalty.add_gradient()
            # Reading a value back makes a GPU wait, so most steps go unobserved.
            is_late = self._time_spent() >= 1
            observed = self._records_steps or step == last_step or is_late
            record = self._observe(loss) if observed else None
            rate = self._update(step)
            self._penalty.keep_signs(signs)
            if record:
                weights = if_few(self._parameters)
                steps.append(record._replace(step=step, weights=weights, learning_rate=rate))
            weight = 1 if summed else len(batch)
            total.add_(loss, alpha=weight)
            count += weight
            if is_late:
                break
        record = steps[-1]._replace(train_loss=float(total) / count, step=None)
        return Epoch(record, steps if self._records_steps else (), final=is_late)

    def _observe(self, loss: Tensor) -> Record:
        gradient = flatten(gradients(self._parameters))
        return Record(float(loss), float(gradient.norm()), if_few([gradient]))

    def _update(self, step: int) -> float:
        if self._spec.normalize_gradient:
            norm = torch.nn.utils.get_total_norm(gradients(self._parameters))
            for gradient in gradients(self._parameters):
                gradient /= norm.clamp(min=torch.finfo(norm.dtype).tiny)
        if self._spec.clip_gradient:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._spec.clip_gradient)
        rate = self._learning_rate(step)
        for rule in self._rules:
            for group in rule.param_groups:
                group["lr"] = rate
            rule.step()
        return rate

    def _time_spent(self) -> float:
        """As a share of the budget."""
        budget = self._spec.time_budget
        return min(1.0, (time.monotonic() - self._started) / budget) if budget else 0.0

    def _learning_rate(self, step: int) -> float:
        """Where the budget runs out sooner than the steps, the schedule follows the clock."""
        step = max(step, int(self._time_spent() * self._total_steps))
        rising = int((self._spec.warmup or 0) * self._total_steps)
        done = (step - 1 - rising) / (self._total_steps - rising)
        share = step / rising if step <= rising else self._schedule(done)
        return (self._spec.learning_rate or 0) * share

    def state_dict(self) -> State:
        return {
            f"{position}.{index}.{name}": tensor
            for position, rule in enumerate(self._rules)
            for index, state in rule.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, state: State) -> None:
        by_rule: list[dict[int, State]] = [{} for _ in self._rules]
        for key, tensor in state.items():
            position, index, name = key.split(".")
            by_rule[int(position)].setdefault(int(index), {})[name] = tensor
        for rule, own in zip(self._rules, by_rule, strict=True):
            rule.load_state_dict(rule.state_dict() | {"state": own})
