"""The prior of a warm start: the loss on the earlier rows, as a quadratic in θ.

This is Laplace's approximation. For squared loss and a dense Hessian it is exact, so a model that
continues on new rows equals one that was fitted on all of the rows together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from models.data.tensors import EncodedRows, to_host
from models.families.linear.network import LinearNetwork
from models.training.objective import Objective


@dataclass(frozen=True)
class Prior:
    """The mean loss of rows that are no longer at hand, by its expansion around `anchor`."""

    anchor: Tensor
    loss: float
    gradient: Tensor
    hessian: Tensor
    """As `RowSummary.hessian`."""
    rows: float
    share: float
    """The earlier rows' share of all rows, old and new."""

    def at(self, theta: Tensor) -> tuple[float, Tensor]:
        """The loss and its gradient."""
        offset = theta - self.anchor
        gradient = self.gradient + self.times(offset)
        rise = float((offset * (gradient + self.gradient)).sum()) / 2
        return self.loss + rise, gradient

    def pool(self, theta: Tensor, loss: float, gradient: Tensor) -> tuple[float, Tensor]:
        """The mean loss and the gradient of all rows, given those of the new ones."""
        earlier_loss, earlier_gradient = self.at(theta)
        return loss + self.share * (earlier_loss - loss), gradient.lerp(
            earlier_gradient, self.share
        )

    def times(self, vector: Tensor) -> Tensor:
        """H·v"""
        if self._is_dense:
            return (self.hessian @ vector.T[..., None])[..., 0].T
        means, variances = self._means_and_variances()
        return means * (means * vector).sum(0) + variances * vector

    def diagonal(self) -> Tensor:
        """The Hessian's diagonal, in θ's shape."""
        return self.hessian.diagonal(dim1=1, dim2=2).T if self._is_dense else self.hessian[:, 1].T

    def matrices(self) -> Tensor:
        """The Hessian as a matrix for each output."""
        if self._is_dense:
            return self.hessian
        means, variances = self._means_and_variances()
        return means.T[:, :, None] * means.T[:, None] + torch.diag_embed(variances.T)

    @property
    def _is_dense(self) -> bool:
        return self.hessian.shape[1] == self.hessian.shape[2]

    def _means_and_variances(self) -> tuple[Tensor, Tensor]:
        """m and v such that H = m·mᵀ + diag(v), which takes the features to be uncorrelated."""
        intercept_row, diagonal = self.hessian[:, 0].T, self.hessian[:, 1].T
        means = intercept_row / intercept_row[-1].sqrt().clamp(min=torch.finfo(torch.float64).tiny)
        return means, (diagonal - means.square()).clamp(min=0)


class PooledObjective(Objective):
    """The mean loss of a batch of new rows and of the earlier rows, for gradient descent."""

    network: LinearNetwork

    def __init__(self, new_rows: Objective, prior: Prior) -> None:
        super().__init__(new_rows.network, new_rows.loss)
        self._new_rows = new_rows
        self._prior = prior

    def backward(self, rows: EncodedRows, scale: float = 1.0) -> Tensor:
        share, theta = self._prior.share, self.network.theta
        earlier_loss, earlier_gradient = self._prior.at(to_host(theta.detach()))
        torch.autograd.backward(theta, rows.to_device(scale * share * earlier_gradient))
        return self._new_rows.backward(rows, scale * (1 - share)) + scale * share * earlier_loss

    @torch.no_grad()
    def evaluate(self, rows: EncodedRows) -> Tensor:
        share = self._prior.share
        earlier_loss, _ = self._prior.at(to_host(self.network.theta))
        return (1 - share) * self._new_rows.evaluate(rows) + share * earlier_loss
