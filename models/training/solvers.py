"""Solvers: what one epoch does to a network's weights."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, parameters_to_vector
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from models.data.tensors import EncodedRows
from models.spec.sections import Schedule, TrainingSpec
from models.training.callbacks import Callback, StateDict
from models.training.checkpoint import substate
from models.training.history import MAX_RECORDED_STEPS, MAX_SHOWN_WEIGHTS, HistoryRecord
from models.training.objective import Objective, Penalty

# The factor on the learning rate, by the share of the run that is done.
SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "exponential": lambda done: 0.01**done,
}
# L-BFGS has absolute thresholds, so every objective is rescaled to start at this size.
LBFGS_STARTING_OBJECTIVE = 1e6


class EpochResult(NamedTuple):
    """What a solver reports of one epoch."""

    record: HistoryRecord
    steps: Sequence[HistoryRecord] = ()
    is_last: bool = False
    """Whether the solver has converged or run out of time."""


class Solver(ABC):
    """An algorithm that the training loop runs an epoch at a time."""

    @abstractmethod
    def run_epoch(self, epoch: int) -> EpochResult:
        """Update the network's weights. Epochs count from 1."""

    def state_dict(self) -> StateDict:
        """Empty for a solver that can go on from the weights alone."""
        return {}

    def load_state_dict(self, state: StateDict) -> None:  # noqa: B027
        """Called once the network's weights have been restored."""


class GradientDescent(Solver):
    """Steps of `torch.optim` optimizers, on mini-batches or on all rows, with a rate schedule."""

    def __init__(
        self,
        objective: Objective,
        penalty: Penalty,
        optimizers: Sequence[Optimizer],
        rows: EncodedRows,
        spec: TrainingSpec,
        callback: Callback,
    ) -> None:
        self._objective = objective
        self._penalty = penalty
        self._optimizers = optimizers
        self._rows = rows
        self._spec = spec
        self._callback = callback
        self._parameters = list(objective.network.parameters())
        self._batch_rows = spec.batch_rows(len(rows))
        self._steps_per_epoch = math.ceil(len(rows) / self._batch_rows)
        self._total_steps = (spec.epochs or 1) * self._steps_per_epoch
        self._records_steps = (
            spec.optimizer != "auto"
            and self._steps_per_epoch > 1
            and self._total_steps <= MAX_RECORDED_STEPS
        )
        self._schedulers: list[LambdaLR] = []
        self._started = time.monotonic()
        self._budget_spent = 0.0

    def run_epoch(self, epoch: int) -> EpochResult:
        first_step = (epoch - 1) * self._steps_per_epoch + 1
        last_step = epoch * self._steps_per_epoch
        if not self._schedulers:
            self._start_schedulers(first_step)
        # A running total, since a small tensor kept from every step would fragment the heap.
        total_loss: Tensor | float = 0.0
        total_weight = 0
        records = []
        for step, batch in enumerate(self._batches(), first_step):
            self._callback.check_interrupt()
            is_out_of_time = self._budget_spent >= 1
            # Reading a value back makes a GPU wait, so most steps are not recorded.
            is_recorded = self._records_steps or step == last_step or is_out_of_time
            loss, record = self._step(batch, is_recorded)
            if record:
                records.append(record._replace(epoch=epoch, step=step))
            weight = 1 if self._spec.reduction == "sum" else len(batch)
            total_loss = total_loss + loss * weight
            total_weight += weight
            if is_out_of_time:
                break
        summary = records[-1]._replace(train_loss=float(total_loss) / total_weight, step=None)
        return EpochResult(summary, records if self._records_steps else (), is_out_of_time)

    def _batches(self) -> Iterable[EncodedRows]:
        if self._steps_per_epoch == 1:
            return [self._rows]
        return self._rows.batches(self._batch_rows, self._spec.shuffle)

    def _step(self, batch: EncodedRows, is_recorded: bool) -> tuple[Tensor, HistoryRecord | None]:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss = self._objective.backward(batch, self._spec.loss_multiple(len(batch)))
        self._penalty.add_gradient()
        gradient = flat_gradient(self._parameters) if is_recorded else None
        self._limit_gradient()
        for optimizer in self._optimizers:
            optimizer.step()
        self._penalty.stop_at_zero()

        record = None
        if gradient is not None:
            rate = self._optimizers[0].param_groups[0]["lr"]
            record = make_record(float(loss), gradient, self._parameters, rate)
        if budget := self._spec.time_budget:
            self._budget_spent = min(1.0, (time.monotonic() - self._started) / budget)
        for scheduler in self._schedulers:
            scheduler.step()
        return loss, record

    def _limit_gradient(self) -> None:
        if self._spec.normalize_gradient:
            norm = flat_gradient(self._parameters).norm()
            norm = norm.clamp(min=torch.finfo(norm.dtype).tiny)
            for gradient in _gradients(self._parameters):
                gradient /= norm
        if self._spec.clip_gradient:
            clip_grad_norm_(self._parameters, self._spec.clip_gradient)

    def _start_schedulers(self, first_step: int) -> None:
        """A resumed run starts its schedule at a later step than 1."""

        def rate_factor(steps_taken: int) -> float:
            # Where the time budget runs out sooner than the steps, the schedule follows the clock.
            step = max(first_step + steps_taken, int(self._budget_spent * self._total_steps))
            warmup_steps = int((self._spec.warmup or 0) * self._total_steps)
            if step <= warmup_steps:
                return step / warmup_steps
            done = (step - 1 - warmup_steps) / (self._total_steps - warmup_steps)
            return SCHEDULES[self._spec.schedule or "constant"](done)

        self._schedulers = [LambdaLR(optimizer, rate_factor) for optimizer in self._optimizers]

    def state_dict(self) -> StateDict:
        return {
            f"{number}/{parameter}/{name}": tensor
            for number, optimizer in enumerate(self._optimizers)
            for parameter, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, state: StateDict) -> None:
        for number, optimizer in enumerate(self._optimizers):
            by_parameter = defaultdict[int, StateDict](dict)
            for key, tensor in substate(state, str(number)).items():
                parameter, name = key.split("/")
                by_parameter[int(parameter)][name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": by_parameter})


class Lbfgs(Solver):
    """L-BFGS on all rows, with one line search an epoch."""

    def __init__(self, objective: Objective, penalty: Penalty, rows: EncodedRows) -> None:
        self._objective = objective
        self._penalty = penalty
        self._rows = rows
        self._parameters = list(objective.network.parameters())
        start = float(objective.evaluate(rows)) + penalty.value()
        self._scale = LBFGS_STARTING_OBJECTIVE / (start or 1.0)
        self._optimizer = LBFGS(
            self._parameters,
            max_iter=1,
            max_eval=40,
            history_size=20,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

    def run_epoch(self, epoch: int) -> EpochResult:
        at_start: list[tuple[float, Tensor]] = []

        def closure() -> float:
            self._optimizer.zero_grad()
            loss = float(self._objective.backward(self._rows))
            self._penalty.add_gradient()
            if not at_start:
                at_start.append((loss, flat_gradient(self._parameters)))
            for gradient in _gradients(self._parameters):
                gradient *= self._scale
            return (loss + self._penalty.value()) * self._scale

        before = parameters_to_vector(self._parameters).detach()
        self._optimizer.step(closure)  # type: ignore[no-untyped-call]
        movement = (parameters_to_vector(self._parameters).detach() - before).norm()
        has_stalled = movement <= torch.finfo(before.dtype).eps ** 0.75 * before.norm()
        return EpochResult(make_record(*at_start[0], self._parameters), is_last=bool(has_stalled))


def _gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def flat_gradient(parameters: Iterable[Tensor]) -> Tensor:
    """A copy of all the parameters' gradients, as one vector."""
    return torch.cat([gradient.reshape(-1) for gradient in _gradients(parameters)])


def make_record(
    loss: float, gradient: Tensor, parameters: Sequence[Tensor], rate: float | None = None
) -> HistoryRecord:
    """An entry of the history. A small model's also has every weight and its gradient."""
    record = HistoryRecord(loss, float(torch.linalg.vector_norm(gradient)), learning_rate=rate)
    if gradient.numel() > MAX_SHOWN_WEIGHTS:
        return record
    weights = [value for parameter in parameters for value in parameter.detach().flatten().tolist()]
    return record._replace(gradient=gradient.flatten().tolist(), weights=weights)
