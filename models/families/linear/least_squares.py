"""Short cuts for squared loss, whose Gram matrix can stand in for the rows after one pass."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from models.data import arrays
from models.data.arrays import FloatArray, spans
from models.data.target import LabelledRows
from models.data.tensors import EncodedRows, to_host
from models.data.threads import in_parallel
from models.families.fitting import RowEncoder
from models.families.linear import design
from models.families.linear.hessian import DenseHessian, fits_in_matrix
from models.families.linear.network import LinearNetwork
from models.families.linear.problem import LinearProblem, SufficientStatistics
from models.training.losses import Squared
from models.training.objective import Objective

MIN_ROWS_PER_FEATURE = 10
# Where less of the loss than this is left at the optimum, too many of its digits cancel.
MIN_UNEXPLAINED = 1e-4
# Statistics are trusted if they reproduce the starting loss to this relative error.
MAX_DISAGREEMENT = 1e-10


def statistics_pay_off(problem: LinearProblem) -> bool:
    """Whether the problem has sufficient statistics that are much smaller than its rows."""
    is_long = len(problem.rows) > MIN_ROWS_PER_FEATURE * problem.rows.width
    return is_long and fits_in_matrix(problem) and isinstance(problem.loss, Squared)


def with_statistics(problem: LinearProblem, *, full_precision: bool) -> LinearProblem:
    """The problem with its sufficient statistics, if they pay off and keep enough digits.

    For an ill-conditioned or nearly perfect fit, they keep most digits only if they are anchored
    at the optimum, and the last digits need the rows themselves. Statistics that the problem
    already has are checked in the same way.
    """
    if not statistics_pay_off(problem):
        return problem
    at_start = problem.statistics or compute_statistics(problem)
    start, hessian = at_start.anchor, at_start.hessian
    problem = replace(problem, hessian=hessian, statistics=at_start)
    dense_hessian = DenseHessian(problem, start)
    optimum = start - dense_hessian.solve(problem.evaluate(start).gradient)
    is_nearly_perfect = at_start.at(optimum)[0] < MIN_UNEXPLAINED * at_start.loss
    if not (is_nearly_perfect or dense_hessian.inverse.is_ill_conditioned):
        return problem
    if full_precision:
        return replace(problem, statistics=None)
    at_optimum = SufficientStatistics(optimum, *problem.pass_over_rows(optimum), hessian)
    agrees = abs(at_optimum.at(start)[0] - at_start.loss) <= MAX_DISAGREEMENT * at_start.loss
    return replace(problem, statistics=at_optimum if agrees else None)


def compute_statistics(problem: LinearProblem) -> SufficientStatistics:
    """The statistics anchored at the constant model, in one pass over the rows."""
    rows, anchor = problem.rows, problem.constant_model()
    constant, size = rows.to_device(anchor[-1]), len(anchor)

    def sums_of(part: EncodedRows) -> tuple[Tensor, Tensor, Tensor]:
        gram = constant.new_zeros(size, size)
        moments = constant.new_zeros(size, 1)
        squares = constant.new_zeros(())
        for block in part.blocks():
            errors = constant - block.target
            weighted_errors = block.weigh(errors)
            design.add_gram(gram, block, block.weight)
            moments += design.transposed_times(block, weighted_errors)
            squares += (weighted_errors * errors).sum()
        return gram, moments, squares

    sums = design.sum_over_rows(rows, 1, sums_of)
    gram, moments, squares = (to_host(total) / len(rows) for total in sums)
    return SufficientStatistics(anchor, float(squares), 2 * moments, 2 * design.symmetric(gram))


class QuadraticObjective(Objective):
    """The loss on all of a problem's rows from its statistics, so that an epoch skips the rows."""

    network: LinearNetwork

    def __init__(self, network: LinearNetwork, statistics: SufficientStatistics) -> None:
        super().__init__(network, Squared())
        self._statistics = statistics
        self._half_hessian = statistics.hessian / 2

    def _mean_loss(self) -> Tensor:
        anchor, loss, gradient, _ = self._statistics
        offset = to_host(self.network.theta) - anchor
        return (offset * torch.addmm(gradient, self._half_hessian, offset)).sum() + loss

    def backward(self, rows: EncodedRows, scale: float = 1.0) -> Tensor:
        loss = self._mean_loss() * scale
        torch.autograd.backward(loss)
        return loss.detach().clamp(min=0)  # rounding can take it just below 0

    @torch.no_grad()
    def evaluate(self, rows: EncodedRows) -> Tensor:
        return rows.to_device(self._mean_loss().clamp(min=0))


class LeastSquaresEncoder(RowEncoder):
    """A `RowEncoder` that encodes a very long table's numbers lazily, not into a scratch file.

    Least squares reads its rows so few times that encoding them anew for each pass is quicker.
    """

    def encode(self, labelled: LabelledRows, weights: FloatArray | None) -> EncodedRows:
        shape = len(labelled.rows), len(self.manifest.preprocessor.numeric_features)
        placeholder = torch.empty(shape, dtype=self.dtype, device="meta")
        if self.device.type != "cpu" or arrays.fits_in_memory(placeholder.nbytes):
            return super().encode(labelled, weights)
        rows = self.assemble(labelled, placeholder)
        if not statistics_pay_off(LinearProblem(rows, self.manifest.loss)):
            return replace(rows, numbers=self.numbers(labelled.rows)).with_weights(weights)
        return LazyRows.wrap(rows, torch.from_numpy(labelled.rows), self).with_weights(weights)


@dataclass(frozen=True, kw_only=True)
class LazyRows(EncodedRows):
    """Rows whose `numbers` has a shape but no values. Blocks and samples are encoded on demand."""

    table_rows: Tensor
    """Each row's index in the table."""
    encoder: RowEncoder

    @classmethod
    def wrap(cls, rows: EncodedRows, table_rows: Tensor, encoder: RowEncoder) -> "LazyRows":
        shared = {field.name: getattr(rows, field.name) for field in fields(EncodedRows)}
        return cls(**shared, table_rows=table_rows, encoder=encoder)

    def __getitem__(self, span: slice) -> "LazyRows":
        return self.wrap(super().__getitem__(span), self.table_rows[span], self.encoder)

    def take(self, indexes: Tensor) -> EncodedRows:
        return self._with_numbers(super().take(indexes), self.table_rows[indexes])

    def on_device(self) -> EncodedRows:
        return self._with_numbers(self.map(lambda tensor: tensor), self.table_rows)

    def split(self, size: int) -> Iterator[EncodedRows]:
        map_blocks = in_parallel if torch.get_num_threads() > 1 else map
        return map_blocks(lambda span: self[span].on_device(), spans(len(self), size))

    def _with_numbers(self, rows: EncodedRows, table_rows: Tensor) -> EncodedRows:
        return replace(rows, numbers=self.encoder.numbers(table_rows.numpy()))
