"""L1 and L2 penalties for optimizers that see only gradients."""

import torch
from torch import Tensor

from models.training.objectives import Learner


class Penalty:
    def __init__(self, learner: Learner, l1: float, l2: float) -> None:
        self._weights, self._l1, self._l2 = learner.weights, l1, l2
        self._applies = learner.network.penalised()

    def value(self) -> float:
        weights = self._weights * self._applies
        return float(self._l1 * weights.abs().sum() + self._l2 / 2 * weights.square().sum())

    def add_to(self, gradient: Tensor) -> Tensor | None:
        """Return the sign that each weight may have after the update, for `keep_signs`."""
        if self._l2:
            gradient.addcmul_(self._weights, self._applies, value=self._l2)
        if not self._l1:
            return None
        # At 0 the penalty absorbs any pull up to l1, so a weak weight stays there.
        at_zero, sign, reach = self._weights == 0, self._weights.sign(), self._l1 * self._applies
        gradient += torch.where(at_zero, -gradient.clamp(-reach, reach), reach * sign)
        return torch.where(at_zero, -gradient.sign(), sign)

    def keep_signs(self, signs: Tensor | None) -> None:
        """Stop at 0 the weights that the update carried across it."""
        if signs is not None:
            self._weights.masked_fill_((self._weights.sign() != signs) & (self._applies > 0), 0)
