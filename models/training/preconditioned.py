"""`optimizer: auto` for a linear model: one step of `models.linear.newton` an epoch."""

from collections.abc import Iterator

from models.history import Record
from models.linear import newton
from models.linear.problem import LinearProblem, to_host
from models.networks import Linear
from models.training.checkpoint import State
from models.training.optimizer import Epoch, Optimizer, if_few, norm_of


class Preconditioned(Optimizer):
    def __init__(self, network: Linear, problem: LinearProblem, is_new: bool) -> None:
        self._network, self._problem = network, problem
        self._shown = slice(None if network.intercept.requires_grad else -1)
        self._steps = newton.descend(problem) if is_new else self._from_own_weights()
        self.last_step: newton.Step

    def run_epoch(self, number: int) -> Epoch:
        step = self.last_step = next(self._steps)
        self._network.load(step.theta)
        record = Record(
            train_loss=step.before.loss,
            gradient_norm=norm_of(step.before.gradient),
            gradient=if_few(step.before.gradient[self._shown]),
            weights=if_few(step.theta[self._shown]),
        )
        return Epoch(record, final=step.final)

    def load_state_dict(self, state: State) -> None:
        self._steps = self._from_own_weights()

    def _from_own_weights(self) -> Iterator[newton.Step]:
        return newton.descend(self._problem, to_host(self._network.theta) * self._problem.free)
