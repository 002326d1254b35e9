"""Gradient descent with a learning rate: `sgd` and `adam`, on batches of any size."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Tensor

from models.history import MAX_RECORDED_STEPS, Record
from models.rows import Rows
from models.spec import Schedule
from models.training.checkpoint import State
from models.training.optimizer import Epoch, Optimizer, if_few, norm_of
from models.training.step import Step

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
    draw: Callable[[], Iterable[Rows]]


class GradientDescent(Optimizer):
    def __init__(self, weights: Tensor, step: Step, batches: Batches) -> None:
        self._weights, self._step, self._batches = weights, step, batches
        spec = self._spec = step.spec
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
        total: Tensor | float = 0.0
        count, steps = 0, []
        for step, batch in enumerate(self._batches.draw(), first_step):
            rate = self._learning_rate(step, spent := self._time_spent())
            loss, gradient = self._step(batch, rate)
            # Reading a value back makes a GPU wait, so most steps go unobserved.
            if self._records_steps or step == last_step or spent >= 1:
                loss = float(loss)
                shown = if_few(gradient), if_few(self._weights)
                steps.append(Record(loss, norm_of(gradient), *shown, rate, None, number, step))
            weight = 1 if summed else len(batch)
            total, count = total + loss * weight, count + weight
            if spent >= 1:
                break
        record = steps[-1]._replace(train_loss=float(total) / count, step=None)
        return Epoch(record, steps if self._records_steps else (), final=spent >= 1)

    def _time_spent(self) -> float:
        """As a share of the budget."""
        budget = self._spec.time_budget
        return min(1.0, (time.monotonic() - self._started) / budget) if budget else 0.0

    def _learning_rate(self, step: int, spent: float) -> float:
        """Where the budget runs out sooner than the steps, the schedule follows the clock."""
        step = max(step, int(spent * self._total_steps))
        rising = int((self._spec.warmup or 0) * self._total_steps)
        done = (step - 1 - rising) / (self._total_steps - rising)
        share = step / rising if step <= rising else self._schedule(done)
        return (self._spec.learning_rate or 0) * share

    def state_dict(self) -> State:
        kept = (tensor for rule in self._step.rules for tensor in rule.memory)
        return {str(index): tensor for index, tensor in enumerate(kept)}

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
