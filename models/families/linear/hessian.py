"""The Hessian of a linear problem: a dense matrix where that is small, and else matrix-free."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from models.data.arrays import rows_per_block
from models.data.tensors import EncodedRows, to_host
from models.families.linear import design
from models.families.linear.problem import LinearProblem

MAX_MATRIX_CELLS = 2560**2
MAX_QR_OPERATIONS = 2e10
MAX_QR_FEATURES = 512
# Above this condition number, gradients are summed with extra precision.
MAX_BENIGN_CONDITION = 1e5
# With few features and many classes, the products of all pairs of features serve every class.
MAX_FEATURES_TO_PAIR = 64
MIN_OUTPUTS_TO_PAIR = 8
MAX_CG_STEPS = 500
CG_TOLERANCE = 1e-3


class Hessian(Protocol):
    """The Hessian of the loss and the L2 penalty, as a linear map on tensors of θ's shape."""

    @property
    def diagonal(self) -> Tensor: ...

    def times(self, vector: Tensor) -> Tensor:
        """H·v"""

    def solve(self, vector: Tensor) -> Tensor:
        """H⁻¹·v"""


def fits_in_matrix(problem: LinearProblem) -> bool:
    """Whether a matrix for each output is small enough to form."""
    return problem.loss.outputs * (problem.rows.width + 1) ** 2 <= MAX_MATRIX_CELLS


def compute_hessian(problem: LinearProblem, theta: Tensor) -> Hessian:
    """The Hessian at θ, in whichever form suits the problem's size."""
    if problem.loss.outputs == 1 and fits_in_matrix(problem):
        return DenseHessian(problem, theta)
    return MatrixFreeHessian(problem, theta)


class InverseFactor(NamedTuple):
    """A factorisation of a Hessian's inverse, or of its pseudo-inverse if it is singular."""

    root: Tensor
    """W such that W·Wᵀ is that inverse."""
    undetermined: Tensor
    """For each weight, whether its feature is constant or collinear with others."""
    rank: int
    is_ill_conditioned: bool


class DenseHessian:
    """The Hessian of a problem with one output, as a matrix."""

    def __init__(self, problem: LinearProblem, theta: Tensor) -> None:
        self._problem = problem
        self._theta = theta
        self.matrix = hessian_by_output(problem, theta)[0]
        self.diagonal = self.matrix.diagonal()[:, None]

    def times(self, vector: Tensor) -> Tensor:
        return self.matrix @ vector

    def solve(self, vector: Tensor) -> Tensor:
        return self.inverse.root @ (self.inverse.root.T @ vector)

    @cached_property
    def inverse(self) -> InverseFactor:
        """By Cholesky if that keeps enough digits, and else by a rank-revealing decomposition."""
        epsilon, size = self._problem.epsilon, len(self.matrix)
        scale, equilibrated = _equilibrate(self.matrix)
        is_unused = scale[:, 0] == 0
        lower, failed = torch.linalg.cholesky_ex(equilibrated)
        if not failed:
            inverse = torch.linalg.solve_triangular(lower, torch.eye(size).double(), upper=False)
            # This is the trace of the Hessian's inverse, which bounds the condition number.
            condition = float(inverse.square().sum())
            if condition < epsilon**-0.7:
                rank = int((~is_unused).sum())
                is_ill_conditioned = condition > MAX_BENIGN_CONDITION
                return InverseFactor(scale * inverse.T, is_unused, rank, is_ill_conditioned)

        is_small = (
            size <= MAX_QR_FEATURES and len(self._problem.rows) * size**2 <= MAX_QR_OPERATIONS
        )
        if is_small and not self._problem.prior:  # a prior has no rows to decompose
            _, singular_values, right_vectors = torch.linalg.svd(self._triangular_factor(scale))
            vectors = right_vectors.T
            kept = singular_values > singular_values[0] * epsilon**0.77
        else:
            eigenvalues, vectors = torch.linalg.eigh(equilibrated * ~is_unused)
            singular_values = eigenvalues.abs().sqrt()
            kept = eigenvalues > eigenvalues[-1] * epsilon**0.8
        undetermined = vectors[:, ~kept].square().sum(1) > epsilon**0.5
        root = scale * vectors[:, kept] / singular_values[kept]
        return InverseFactor(root, undetermined, int(kept.sum()), is_ill_conditioned=True)

    def _triangular_factor(self, scale: Tensor) -> Tensor:
        """R of the design's QR decomposition, which loses half as many digits as XᵀX does."""
        problem, size = self._problem, len(scale)
        factor = torch.diag((scale * (problem.l2 * problem.penalised).sqrt())[:, 0])
        block_rows = max(rows_per_block(size), size)
        for block, row_hessian in row_hessians(problem, self._theta, block_rows):
            weighted = to_host(design.dense(block)) * to_host(row_hessian).sqrt() * scale.T
            factor = torch.linalg.qr(torch.cat([weighted, factor]), mode="r").R
        return factor


class MatrixFreeHessian:
    """The Hessian of many classes or features, solved by preconditioned conjugate gradients."""

    def __init__(self, problem: LinearProblem, theta: Tensor) -> None:
        self._problem = problem
        self._theta = theta
        weights = problem.rows.to_device(theta)
        self._row_products = [
            problem.loss.hessian_product(design.times(block, weights), block.target)
            for block in problem.rows.blocks()
        ]
        diagonal = torch.zeros_like(weights)
        for block, row_hessian in row_hessians(problem, theta):
            diagonal += design.transposed_times(
                replace(block, numbers=block.numbers**2), row_hessian
            )
        diagonal = to_host(diagonal)
        if problem.prior:
            diagonal = diagonal.lerp(problem.prior.diagonal(), problem.prior.share)
        self.diagonal = diagonal * problem.free + problem.l2 * problem.penalised
        # Softmax and one-hot levels leave flat directions. Damping keeps rounding
        # errors from growing along them.
        self._damping = problem.epsilon**0.7

    def times(self, vector: Tensor) -> Tensor:
        problem = self._problem
        direction = problem.rows.to_device(vector * problem.free)
        total = torch.zeros_like(direction)
        for block, row_product in zip(problem.rows.blocks(), self._row_products, strict=True):
            per_row = block.weigh(row_product(design.times(block, direction)))
            total += design.transposed_times(block, per_row)
        ridge: Tensor = problem.l2 * problem.penalised + self._damping * self.diagonal
        product = to_host(total) / len(problem.rows)
        if problem.prior:
            product = product.lerp(problem.prior.times(vector * problem.free), problem.prior.share)
        return product * problem.free + ridge * vector

    def solve(self, vector: Tensor) -> Tensor:
        solution, residual = torch.zeros_like(vector), vector
        direction = self._precondition(residual)
        residual_norm = (residual * direction).sum()
        threshold = CG_TOLERANCE * residual_norm
        for _ in range(MAX_CG_STEPS):
            if residual_norm <= threshold:
                break
            product = self.times(direction)
            step_length = residual_norm / (direction * product).sum()
            solution = solution + step_length * direction
            residual = residual - step_length * product
            preconditioned = self._precondition(residual)
            previous_norm, residual_norm = residual_norm, (residual * preconditioned).sum()
            direction = preconditioned + residual_norm / previous_norm * direction
        return solution

    def _precondition(self, vector: Tensor) -> Tensor:
        solved = self._preconditioner(vector)
        # Moving all classes alike changes nothing, so the search is kept out of that direction.
        return solved - solved.mean(1, keepdim=True) if solved.shape[1] > 1 else solved

    @cached_property
    def _preconditioner(self) -> Callable[[Tensor], Tensor]:
        """Block Jacobi, with a block for each output, or plain Jacobi if those are too large."""
        if not fits_in_matrix(self._problem):
            return torch.where(self.diagonal > 0, 1 / self.diagonal, 0).mul
        scale, equilibrated = _equilibrate(hessian_by_output(self._problem, self._theta))
        equilibrated.diagonal(dim1=1, dim2=2).add_(self._damping**0.7)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(equilibrated)) * scale * scale.mT
        return lambda vector: (inverse @ vector.T[..., None])[..., 0].T


def row_hessians(
    problem: LinearProblem, theta: Tensor, block_rows: int | None = None
) -> Iterator[tuple[EncodedRows, Tensor]]:
    """Blocks of rows, with the second derivative of the mean loss by each row's outputs."""
    weights = problem.rows.to_device(theta)
    for block in problem.rows.blocks(block_rows):
        row_hessian = problem.loss.hessian_diagonal(design.times(block, weights), block.target)
        yield block, block.weigh(row_hessian) / len(problem.rows)


def _loss_hessian_by_output(problem: LinearProblem, theta: Tensor) -> Tensor:
    if problem.hessian is not None:
        return problem.hessian[None]
    size, outputs = theta.shape
    totals = problem.rows.to_device(torch.zeros(outputs, size, size))
    if size <= MAX_FEATURES_TO_PAIR and outputs >= MIN_OUTPUTS_TO_PAIR:
        for block, row_hessian in row_hessians(problem, theta, rows_per_block(size**2)):
            x = design.dense(block).contiguous()
            pairs = (x[:, :, None] * x[:, None]).flatten(1)
            totals.view(outputs, -1).addmm_(row_hessian.T, pairs)
    else:
        for block, row_hessian in row_hessians(problem, theta):
            for total, per_row in zip(totals, row_hessian.T[..., None], strict=True):
                design.add_gram(total, block, per_row)
    return design.symmetric(to_host(totals))


def hessian_by_output(problem: LinearProblem, theta: Tensor) -> Tensor:
    """(outputs, features + 1, features + 1): the blocks on the Hessian's diagonal."""
    hessian = _loss_hessian_by_output(problem, theta)
    if problem.prior:
        hessian = hessian.lerp(problem.prior.matrices(), problem.prior.share)
    hessian = hessian * (problem.free * problem.free.T)
    hessian.diagonal(dim1=1, dim2=2).add_(problem.l2 * problem.penalised.T)
    return hessian


def _equilibrate(hessian: Tensor) -> tuple[Tensor, Tensor]:
    """D, and D·H·D with a unit diagonal. D is 0 for weights that change nothing."""
    diagonal = hessian.diagonal(dim1=-2, dim2=-1)[..., None]
    scale = torch.where(diagonal > 0, diagonal.rsqrt(), 0)
    equilibrated = hessian * scale * scale.mT
    equilibrated.diagonal(dim1=-2, dim2=-1).fill_(1)
    return scale, equilibrated
