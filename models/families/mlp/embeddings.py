"""The basis of piecewise-linear embeddings (Gorishniy et al., 2022), for numeric features.

Each basis function is height · clamp(1 - distance · slope, 0, 1), where the distance is from its
peak. A ramp counts only the distance below its peak, and so spans one quantile bin. A spike counts
both sides, and marks one frequent value. The basis is fitted without the target.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.data.tensors import EncodedRows

MIN_BINS = 4
MAX_BINS = 48
MAX_BINS_OF_ALL_FEATURES = 768
# A feature gets spikes if it has few different values, each of which has many rows.
MAX_VALUES_FOR_SPIKES = 256
MIN_ROWS_PER_SPIKE = 100
SAMPLE_CELLS = 2**22
MIN_SAMPLE_ROWS = 2000

Float32Array = NDArray[np.float32]


class PiecewiseLinearBasis(nn.Module):
    """Fixed basis functions of some numeric features, each centred on its training mean."""

    def __init__(self, columns: Tensor, table: Tensor) -> None:
        """`columns` picks the features, and `table` is (5, columns, 1, functions).

        Its five parts are the peak, the slopes below and above it, the height and the mean.
        """
        super().__init__()
        self.columns = nn.Buffer(columns)
        self.table = nn.Buffer(table)

    def forward(self, numbers: Tensor) -> Tensor:
        """From (rows, numeric features) to (columns, rows, functions)."""
        peak, slope_below, slope_above, height, mean = self.table.unbind()
        offset = numbers.T.index_select(0, self.columns)[..., None] - peak
        drop = (offset * slope_below).clamp_(max=offset.mul_(-slope_above)).clamp_(min=-1)
        return drop.mul_(height).add_(height - mean)


def fit_basis(rows: EncodedRows) -> PiecewiseLinearBasis:
    """The basis for a sample of the training rows. Longer and narrower tables get more bins."""
    features = max(rows.numbers.shape[1], 1)
    sample = rows.sample(max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // features)).numbers.cpu()
    wanted_bins = min(16 * math.sqrt(len(rows) / 2000), MAX_BINS_OF_ALL_FEATURES / features)
    bins = int(min(max(wanted_bins, MIN_BINS), MAX_BINS))

    by_column = {
        column: functions
        for column, values in enumerate(sample.numpy().T)
        if (functions := _basis_functions(values, bins)).size
    }
    max_functions = max((functions.shape[1] for functions in by_column.values()), default=1)
    table = torch.zeros(5, len(by_column), 1, max_functions)
    for position, functions in enumerate(by_column.values()):
        table[:4, position, 0, : functions.shape[1]] = torch.from_numpy(functions)
    basis = PiecewiseLinearBasis(torch.tensor(list(by_column), dtype=torch.int64), table)
    stride = max(1, len(sample) // MIN_SAMPLE_ROWS)
    basis.table[4] = basis(sample[::stride]).mean(1, keepdim=True)
    return basis


@np.errstate(all="ignore")  # unscaled values may overflow, which training then reports
def _basis_functions(column: Float32Array, bins: int) -> Float32Array:
    """(4, functions): the peaks, both slopes and the heights. A binary feature needs none."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 3:
        return np.zeros((4, 0), np.float32)
    # A value weighs the square root of its count, so that a frequent one does not use up the bins.
    cumulative = np.sqrt(counts).cumsum()
    positions = (cumulative / cumulative[-1]).searchsorted(np.linspace(0, 1, bins + 1))
    knots = np.unique(values.take(positions, mode="clip"))
    peaks = knots[1:]
    heights = np.full_like(peaks, 4 / math.sqrt(len(peaks)))
    ramps = np.stack([peaks, _slope(np.diff(knots)), np.zeros_like(peaks), heights])
    if len(values) > min(MAX_VALUES_FOR_SPIKES, len(column) / MIN_ROWS_PER_SPIKE):
        return ramps

    gaps = np.pad(np.diff(values), 1, constant_values=np.inf)
    slopes = _slope(np.minimum(gaps[:-1], gaps[1:]))  # a spike ends at its nearest neighbour
    spikes = np.stack([values, slopes, slopes, np.ones_like(values)])
    most_frequent = np.argsort(-counts, kind="stable")[:bins]
    return np.hstack([ramps, spikes[:, most_frequent]])


def _slope(width: Float32Array) -> Float32Array:
    return np.asarray(1 / width.clip(min=1e-12))
