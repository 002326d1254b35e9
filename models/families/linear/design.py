"""Products with the design matrix X = [numbers | one-hot levels | 1], which is never formed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.data.arrays import spans
from models.data.tensors import MIN_ROWS_FOR_THREADS, EncodedRows, map_in_threads
from models.data.threads import MAX_THREADS

# torch runs products with a matrix this narrow on one thread.
MAX_NARROW_NUMBERS = 128
MAX_NARROW_WIDTH = 1024
MAX_NARROW_OUTPUTS = 8

AnyArray = TypeVar("AnyArray", Tensor, NDArray[Any])


def affine(numbers: AnyArray, codes: AnyArray, weight: AnyArray, intercept: AnyArray) -> AnyArray:
    """The outputs for a `weight` of (numeric features + levels, outputs), in torch or in NumPy."""
    width = numbers.shape[1]
    if not isinstance(numbers, Tensor) or torch.compiler.is_exporting():
        # NumPy lacks torch's fused kernels, and ONNX would run an embedding bag as a loop.
        plain: AnyArray = numbers @ weight[:width] + intercept
        if codes.shape[1]:
            is_known = codes < len(weight) - width
            # An unseen level reads the first level's weight, which is then masked out.
            by_feature = weight[width + codes * is_known]
            plain += (by_feature * is_known[..., None]).sum(1)
        return plain
    if not codes.shape[1]:
        return torch.addmm(intercept, numbers, weight)
    outputs = torch.addmm(intercept, numbers, weight[:width])
    by_level = level_weights(weight, width)
    if weight.shape[1] == 1:  # an embedding bag of single numbers is several times slower
        found = by_level.view(-1).index_select(0, codes.reshape(-1)).view(codes.shape)
        return outputs + found.sum(1, keepdim=True)
    return outputs + functional.embedding_bag(codes, by_level, mode="sum")


def level_weights(weight: Tensor, numbers: int) -> Tensor:
    """The levels' rows of `weight`, and a last row of zeros for an unseen level."""
    return functional.pad(weight[numbers:], (0, 0, 0, 1))


def times(rows: EncodedRows, theta: Tensor) -> Tensor:
    """X·θ, where the last row of θ is the intercept."""
    return affine(rows.numbers, rows.codes, theta[:-1], theta[-1])


def transposed_times(rows: EncodedRows, per_row: Tensor) -> Tensor:
    """Xᵀ·v"""
    # For a single column, (vᵀ·X)ᵀ is the faster form.
    by_number = (per_row.T @ rows.numbers).T if per_row.shape[1] == 1 else rows.numbers.T @ per_row
    by_level = [_sum_by_level(rows, per_row)] if rows.levels else []
    return torch.cat([by_number, *by_level, per_row.sum(0, keepdim=True)])


def transposed_times_precisely(rows: EncodedRows, per_row: Tensor) -> Tensor:
    """Xᵀ·v with five more digits, at three times the cost, for sums that almost wholly cancel.

    As in Ozaki's error-free splitting, both factors are split into leading bits and a remainder.
    The leading parts are so short that their products add up without rounding.
    """
    x_high, x_low = _split_bits(rows.numbers)
    v_high, v_low = _split_bits(per_row)
    high_rows = replace(rows, numbers=x_high)
    remainder = transposed_times(high_rows, v_low)
    remainder[: x_low.shape[1]] += x_low.T @ per_row
    return transposed_times(high_rows, v_high) + remainder


def _split_bits(values: Tensor) -> tuple[Tensor, Tensor]:
    # Adding a much larger number rounds the low bits away.
    large = values.abs().amax(0) * 2.0**35
    high = (values + large) - large
    return high, values - high


def _sum_by_level(rows: EncodedRows, per_row: Tensor) -> Tensor:
    sums = per_row.new_zeros(rows.levels + 1, per_row.shape[1])
    for codes in rows.codes.T:
        sums.scatter_add_(0, codes[:, None].expand_as(per_row), per_row)
    return sums[:-1]


def sum_over_rows(
    rows: EncodedRows, outputs: int, sums_of: Callable[[EncodedRows], Sequence[Tensor]]
) -> list[Tensor]:
    """`sums_of(rows)`, with the rows shared among threads where torch would use only one.

    The parts are the same for any number of threads, and so the rounding is too.
    """
    if len(rows) < MIN_ROWS_FOR_THREADS or outputs > MAX_NARROW_OUTPUTS or not _is_narrow(rows):
        return list(sums_of(rows))
    parts = [rows[span] for span in spans(len(rows), math.ceil(len(rows) / MAX_THREADS))]
    by_part = map_in_threads(sums_of, parts, len(rows))
    return [torch.stack(sums).sum(0) for sums in zip(*by_part, strict=True)]


def _is_narrow(rows: EncodedRows) -> bool:
    has_few_numbers = rows.numbers.shape[1] <= MAX_NARROW_NUMBERS
    return rows.device.type == "cpu" and has_few_numbers and rows.width <= MAX_NARROW_WIDTH


def add_gram(total: Tensor, rows: EncodedRows, per_row: Tensor | None) -> None:
    """Add Xᵀ·diag(v)·X to the lower triangle of `total`. The upper one is left undefined."""
    width, size = rows.numbers.shape[1], len(total)
    scaled = rows.numbers if per_row is None else rows.numbers * per_row.sqrt()
    if _is_narrow(rows):
        # NumPy sees that the product is symmetric, and works out only half of it.
        total[:width, :width] += torch.from_numpy(scaled.numpy().T @ scaled.numpy())
    else:
        total[:width, :width] += scaled.T @ scaled
    per_row = torch.ones_like(rows.target) if per_row is None else per_row
    total[-1] += transposed_times(rows, per_row)[:, 0]
    if not rows.levels:
        return
    total[width:-1, :width] += _sum_by_level(rows, rows.numbers * per_row)

    # Each pair of levels in a row adds to one cell. An unseen level has the intercept's index, so
    # its pairs must add nothing.
    indexes = rows.codes + width
    is_known = rows.codes < rows.levels
    weighted = is_known * per_row
    for feature in range(rows.codes.shape[1]):
        cells = indexes[:, feature:] * size + indexes[:, feature, None]
        amounts = weighted[:, feature:] * is_known[:, feature, None]
        total.view(-1).scatter_add_(0, cells.flatten(), amounts.flatten())


def dense(rows: EncodedRows) -> Tensor:
    """X itself, for a small block of rows."""
    one_hot = rows.numbers.new_zeros(len(rows), rows.levels + 1).scatter_(1, rows.codes, 1)
    one_hot[:, -1] = 1  # the unseen level's column becomes the intercept's
    return torch.cat([rows.numbers, one_hot], dim=1)


def symmetric(lower: Tensor) -> Tensor:
    """The symmetric matrices that have these lower triangles."""
    return lower.tril() + lower.tril(-1).mT
