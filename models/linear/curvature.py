"""The Hessian of a linear problem: as a matrix where that is small, else through the rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from models.linear import design
from models.linear.problem import LinearProblem, to_device, to_host
from models.memory import rows_per_block
from models.rows import Rows

MAX_MATRIX_CELLS = 2560**2
MAX_QR_WORK, MAX_QR_FEATURES = 2e10, 512
CAREFUL_CONDITION = 1e5
# With few features and many classes, one product of all pairs of features serves every class.
MOST_FEATURES_TO_PAIR, FEWEST_OUTPUTS_TO_PAIR = 64, 8
CG_STEPS = 500
CG_TOLERANCE = 1e-3


class Curvature(Protocol):
    @property
    def diagonal(self) -> Tensor: ...

    def times(self, vector: Tensor) -> Tensor: ...

    def solve(self, vector: Tensor) -> Tensor: ...


def fits_in_matrix(problem: LinearProblem) -> bool:
    """Whether a matrix for each output is small enough to form."""
    return problem.loss.outputs * (problem.rows.width + 1) ** 2 <= MAX_MATRIX_CELLS


def measure_curvature(problem: LinearProblem, theta: Tensor) -> Curvature:
    if problem.loss.outputs == 1 and fits_in_matrix(problem):
        return MatrixCurvature(problem, theta)
    return ImplicitCurvature(problem, theta)


def _row_curvatures(
    problem: LinearProblem, theta: Tensor, size: int | None = None
) -> Iterator[tuple[Rows, Tensor]]:
    weights = to_device(theta, problem.rows)
    for block in problem.rows.blocks(size):
        curvature = problem.loss.curvature(design.times(block, weights), block.target)
        yield block, block.weigh(curvature) / len(problem.rows)


def loss_hessians(problem: LinearProblem, theta: Tensor) -> Tensor:
    """(outputs, features + 1, features + 1), leaving out the terms between outputs."""
    if problem.hessian is not None:
        return problem.hessian[None]
    rows, (size, outputs) = problem.rows, theta.shape
    totals = to_device(torch.zeros(outputs, size, size), rows)
    if size <= MOST_FEATURES_TO_PAIR and outputs >= FEWEST_OUTPUTS_TO_PAIR:
        for block, curvature in _row_curvatures(problem, theta, rows_per_block(size**2)):
            x = design.dense(block).contiguous()
            totals.view(outputs, -1).addmm_(curvature.T, (x[:, :, None] * x[:, None]).flatten(1))
    else:
        for block, curvature in _row_curvatures(problem, theta):
            for total, column in zip(totals, curvature.T[..., None], strict=True):
                design.add_gram(total, block, column)
    return design.mirrored(to_host(totals))


def _hessian_by_output(problem: LinearProblem, theta: Tensor) -> Tensor:
    hessian = loss_hessians(problem, theta) * (problem.free * problem.free.T)
    hessian.diagonal(dim1=1, dim2=2).add_(problem.l2 * problem.penalised.T)
    return hessian


def _equilibrate(hessian: Tensor) -> tuple[Tensor, Tensor]:
    """Return D and D·H·D with a unit diagonal. D is 0 for weights that change nothing."""
    diagonal = hessian.diagonal(dim1=-2, dim2=-1)[..., None]
    scale = torch.where(diagonal > 0, diagonal.rsqrt(), 0)
    unit = hessian * scale * scale.mT
    unit.diagonal(dim1=-2, dim2=-1).fill_(1)
    return scale, unit


class Factor(NamedTuple):
    root: Tensor
    """W such that W·Wᵀ is the (pseudo-)inverse of the Hessian."""
    undetermined: Tensor
    """For each weight, whether others can stand in for it exactly."""
    rank: int
    ill_conditioned: bool


class MatrixCurvature:
    def __init__(self, problem: LinearProblem, theta: Tensor) -> None:
        self._problem, self._theta = problem, theta
        self.matrix = _hessian_by_output(problem, theta)[0]
        self.diagonal = self.matrix.diagonal()[:, None]

    def times(self, vector: Tensor) -> Tensor:
        return self.matrix @ vector

    def solve(self, vector: Tensor) -> Tensor:
        return self.factor.root @ (self.factor.root.T @ vector)

    @cached_property
    def factor(self) -> Factor:
        """By Cholesky if that keeps enough digits, else by a rank-revealing decomposition."""
        precision, size = self._problem.precision, len(self.matrix)
        scale, unit = _equilibrate(self.matrix)
        dead = scale[:, 0] == 0
        lower, failure = torch.linalg.cholesky_ex(unit)
        if not failure:
            inverse = torch.linalg.solve_triangular(lower, torch.eye(size).double(), upper=False)
            # The sum is the trace of the inverse, which bounds the condition number.
            if (condition := float(inverse.square().sum())) < precision**-0.7:
                return Factor(
                    scale * inverse.T, dead, int((~dead).sum()), condition > CAREFUL_CONDITION
                )
        if size <= MAX_QR_FEATURES and len(self._problem.rows) * size**2 <= MAX_QR_WORK:
            _, singular, right = torch.linalg.svd(self._triangular_root(scale))
            vectors, kept = right.T, singular > singular[0] * precision**0.77
        else:
            squares, vectors = torch.linalg.eigh(unit * ~dead)
            singular, kept = squares.abs().sqrt(), squares > squares[-1] * precision**0.8
        undetermined = vectors[:, ~kept].square().sum(1) > precision**0.5
        root = scale * vectors[:, kept] / singular[kept]
        return Factor(root, undetermined, int(kept.sum()), True)

    def _triangular_root(self, scale: Tensor) -> Tensor:
        """R of the design's QR decomposition, which loses half the digits that XᵀX does."""
        problem, size = self._problem, len(scale)
        root = torch.diag((scale * (problem.l2 * problem.penalised).sqrt())[:, 0])
        for block, curvature in _row_curvatures(
            problem, self._theta, max(rows_per_block(size), size)
        ):
            weighted = to_host(design.dense(block)) * to_host(curvature).sqrt() * scale.T
            root = torch.linalg.qr(torch.cat([weighted, root]), mode="r").R
        return root


class ImplicitCurvature:
    """For many classes or many features: solved by preconditioned conjugate gradients."""

    def __init__(self, problem: LinearProblem, theta: Tensor) -> None:
        self._problem, self._theta = problem, theta
        weights = to_device(theta, problem.rows)
        self._hessians = [
            problem.loss.hessian(design.times(block, weights), block.target)
            for block in problem.rows.blocks()
        ]
        squares = torch.zeros_like(weights)
        for block, curvature in _row_curvatures(problem, theta):
            squares += design.transposed_times(replace(block, numbers=block.numbers**2), curvature)
        self.diagonal = to_host(squares) * problem.free + problem.l2 * problem.penalised
        # Softmax and one-hot levels leave flat directions, along which rounding must not run.
        self._damping = problem.precision**0.7

    def times(self, vector: Tensor) -> Tensor:
        problem = self._problem
        change = to_device(vector * problem.free, problem.rows)
        total = torch.zeros_like(change)
        for block, hessian in zip(problem.rows.blocks(), self._hessians, strict=True):
            bent = block.weigh(hessian(design.times(block, change)))
            total += design.transposed_times(block, bent)
        ridge: Tensor = problem.l2 * problem.penalised + self._damping * self.diagonal
        return to_host(total) * problem.free / len(problem.rows) + ridge * vector

    def _precondition(self, vector: Tensor) -> Tensor:
        solved = self._solve_by_output(vector)
        # Moving all classes alike changes nothing, so the search is kept out of that direction.
        return solved - solved.mean(1, keepdim=True) if solved.shape[1] > 1 else solved

    @cached_property
    def _solve_by_output(self) -> Callable[[Tensor], Tensor]:
        if not fits_in_matrix(self._problem):
            return torch.where(self.diagonal > 0, 1 / self.diagonal, 0).mul
        scale, unit = _equilibrate(_hessian_by_output(self._problem, self._theta))
        unit.diagonal(dim1=1, dim2=2).add_(self._damping**0.7)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(unit)) * scale * scale.mT
        return lambda vector: (inverse @ vector.T[..., None])[..., 0].T

    def solve(self, vector: Tensor) -> Tensor:
        solution, residual = torch.zeros_like(vector), vector
        direction = self._precondition(residual)
        first = size = (residual * direction).sum()
        for _ in range(CG_STEPS):
            if size <= CG_TOLERANCE * first:
                break
            bent = self.times(direction)
            length = size / (direction * bent).sum()
            solution, residual = solution + length * direction, residual - length * bent
            preconditioned = self._precondition(residual)
            previous, size = size, (residual * preconditioned).sum()
            direction = preconditioned + size / previous * direction
        return solution


def largest_eigenvalue(times: Callable[[Tensor], Tensor], like: Tensor, steps: int) -> float:
    """By power iteration, so from below."""
    vector = torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)
    estimate = 0.0
    for _ in range(steps):
        vector = times(vector / vector.norm())
        previous, estimate = estimate, float(vector.norm())
        if not abs(estimate - previous) > 1e-6 * estimate:
            break
    return estimate
