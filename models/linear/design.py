"""Products with the design matrix X = [numbers | one-hot levels | 1], which is never formed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.memory import FEWEST_ROWS_FOR_THREADS, MAX_THREADS, map_in_threads, spans
from models.rows import Rows

NARROW, FEW_OUTPUTS = 128, 8

Array = TypeVar("Array", Tensor, NDArray[Any])


def affine(numbers: Array, codes: Array, weight: Array, intercept: Array) -> Array:
    """`weight` is (numeric features + levels, outputs). Takes tensors, or NumPy's arrays."""
    width = numbers.shape[1]
    if not isinstance(numbers, Tensor) or torch.compiler.is_exporting():
        # Without torch's fused kernels: NumPy has none, and ONNX would run a bag as a loop.
        plain: Array = numbers @ weight[:width] + intercept
        if codes.shape[1]:
            is_level = codes < len(weight) - width
            plain += (weight[width + codes * is_level] * is_level[..., None]).sum(1)
        return plain
    if not codes.shape[1]:
        return torch.addmm(intercept, numbers, weight)
    outputs = torch.addmm(intercept, numbers, weight[:width])
    by_level = level_weights(weight, width)
    if weight.shape[1] == 1:  # a bag of single numbers is several times slower
        found = by_level.view(-1).index_select(0, codes.reshape(-1)).view(codes.shape)
        return outputs + found.sum(1, keepdim=True)
    return outputs + functional.embedding_bag(codes, by_level, mode="sum")


def level_weights(weight: Tensor, numbers: int) -> Tensor:
    """The levels' rows of `weight`, and a row of zeros for "no level"."""
    return functional.pad(weight[numbers:], (0, 0, 0, 1))


def times(rows: Rows, theta: Tensor) -> Tensor:
    """X·θ, where the last row of θ is the intercept."""
    return affine(rows.numbers, rows.codes, theta[:-1], theta[-1])


def transposed_times(rows: Rows, per_row: Tensor, out: Tensor | None = None) -> Tensor:
    """Xᵀ·v"""
    # For a single column, the turned product is the faster.
    by_number = (per_row.T @ rows.numbers).T if per_row.shape[1] == 1 else rows.numbers.T @ per_row
    by_level = [_sum_by_level(rows, per_row)] if rows.levels else []
    return torch.cat([by_number, *by_level, per_row.sum(0, keepdim=True)], out=out)


def transposed_times_carefully(rows: Rows, per_row: Tensor) -> Tensor:
    """Xᵀ·v with five more digits, at three times the cost, for sums that cancel almost wholly.

    The leading bits of both factors are split off, so few that their products add up exactly.
    """
    (x_high, x_low), (v_high, v_low) = _split_bits(rows.numbers), _split_bits(per_row)
    high = replace(rows, numbers=x_high)
    rest = transposed_times(high, v_low)
    rest[: x_low.shape[1]] += x_low.T @ per_row
    return transposed_times(high, v_high) + rest


def _split_bits(values: Tensor) -> tuple[Tensor, Tensor]:
    carrier = values.abs().amax(0) * 2.0**35
    high = (values + carrier) - carrier
    return high, values - high


def _sum_by_level(rows: Rows, per_row: Tensor) -> Tensor:
    sums = per_row.new_zeros(rows.levels + 1, per_row.shape[1])
    for codes in rows.codes.T:
        sums.scatter_add_(0, codes[:, None].expand_as(per_row), per_row)
    return sums[:-1]


def summed(rows: Rows, outputs: int, sums_of: Callable[[Rows], Sequence[Tensor]]) -> list[Tensor]:
    """Sums over the rows. Torch runs a narrow product on one thread, so for such
    the rows are shared out instead: in the same parts, however many threads there are."""
    if len(rows) < FEWEST_ROWS_FOR_THREADS or outputs > FEW_OUTPUTS or not _is_narrow(rows):
        return list(sums_of(rows))
    parts = [rows[span] for span in spans(len(rows), -(-len(rows) // MAX_THREADS))]
    by_part = map_in_threads(sums_of, parts, len(rows))
    return [torch.stack(sums).sum(0) for sums in zip(*by_part, strict=True)]


def _is_narrow(rows: Rows) -> bool:
    return (
        rows.device.type == "cpu" and rows.numbers.shape[1] <= NARROW and rows.width <= 8 * NARROW
    )


def add_gram(total: Tensor, rows: Rows, per_row: Tensor | None) -> None:
    """Add Xᵀ·diag(v)·X to the lower triangle of `total`; the upper one is left undefined."""
    width, size = rows.numbers.shape[1], len(total)
    root = rows.numbers if per_row is None else rows.numbers * per_row.sqrt()
    if _is_narrow(rows):
        # NumPy knows that the product is symmetric, and works out half of it.
        total[:width, :width] += torch.from_numpy(root.numpy().T @ root.numpy())
    else:
        total[:width, :width] += root.T @ root
    per_row = torch.ones_like(rows.target) if per_row is None else per_row
    total[-1] += transposed_times(rows, per_row)[:, 0]
    if not rows.levels:
        return
    total[width:-1, :width] += _sum_by_level(rows, rows.numbers * per_row)
    # "No level" falls on the intercept's index, so those pairs must add nothing.
    places = rows.codes + width
    present = (rows.codes < rows.levels) * per_row
    for index in range(rows.codes.shape[1]):
        pairs = places[:, index:] * size + places[:, index, None]
        amounts = present[:, index:] * (rows.codes[:, index, None] < rows.levels)
        total.view(-1).scatter_add_(0, pairs.flatten(), amounts.flatten())


def dense(rows: Rows) -> Tensor:
    """X itself, for a block small enough."""
    one_hot = rows.numbers.new_zeros(len(rows), rows.levels + 1).scatter_(1, rows.codes, 1)
    one_hot[:, -1] = 1
    return torch.cat([rows.numbers, one_hot], dim=1)


def mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrices that have these lower triangles."""
    return lower.tril() + lower.tril(-1).mT
