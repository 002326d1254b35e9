"""Piecewise-linear pieces of each number, from which a network learns a curve for each column.

A piece is height · clamp(1 - distance · slope, 0, 1). A ramp counts only the distance below its
peak; a spike, which sits on one frequent value, counts both sides. They never see the target.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

MOST_BINS, FEWEST_BINS = 48, 4
BINS_FOR_ALL_COLUMNS = 768
MOST_SPIKY_VALUES = 256
ROWS_PER_SPIKY_VALUE = 100
SAMPLE_CELLS, FEWEST_SAMPLE_ROWS = 2**22, 2000

Singles = NDArray[np.float32]


class Pieces(nn.Module):
    def __init__(self, columns: Tensor, table: Tensor) -> None:
        """`table` is (peak | rise | fall | height | mean, columns, 1, pieces)."""
        super().__init__()
        self.columns, self.table = nn.Buffer(columns), nn.Buffer(table)

    def forward(self, numbers: Tensor) -> Tensor:
        """(rows, numbers) to (columns, rows, pieces)."""
        peak, rise, fall, height, mean = self.table.unbind()
        offset = numbers.T.index_select(0, self.columns)[..., None] - peak
        below_peak = (offset * rise).clamp_(max=offset.mul_(-fall)).clamp_(min=-1)
        return below_peak.mul_(height).add_(height - mean)


def sample_size(columns: int) -> int:
    return max(FEWEST_SAMPLE_ROWS, SAMPLE_CELLS // max(columns, 1))


def fit_pieces(sample: Tensor, rows: int) -> Pieces:
    """Longer and narrower tables get finer pieces."""
    wanted = min(16 * math.sqrt(rows / 2000), BINS_FOR_ALL_COLUMNS / max(sample.shape[1], 1))
    bins = int(min(max(wanted, FEWEST_BINS), MOST_BINS))
    by_column = {index: _pieces_of(values, bins) for index, values in enumerate(sample.numpy().T)}
    curved = {index: own for index, own in by_column.items() if own.size}
    table = torch.zeros(
        5, len(curved), 1, max((own.shape[1] for own in curved.values()), default=1)
    )
    for position, own in enumerate(curved.values()):
        table[:4, position, 0, : own.shape[1]] = torch.from_numpy(own)
    pieces = Pieces(torch.tensor(list(curved), dtype=torch.int64), table)
    spread = sample[:: max(1, len(sample) // FEWEST_SAMPLE_ROWS)]
    pieces.table[4] = pieces(spread).mean(1, keepdim=True)
    return pieces


@np.errstate(all="ignore")  # unscaled values may overflow, which training then reports
def _pieces_of(column: Singles, bins: int) -> Singles:
    """(peak | rise | fall | height, pieces), and none for a column that is already a switch."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 3:
        return np.zeros((4, 0), np.float32)
    # Quantiles in which a value weighs the root of its count, so that spikes do not eat the bins.
    share = np.sqrt(counts).cumsum()
    places = (share / share[-1]).searchsorted(np.linspace(0, 1, bins + 1))
    knots = np.unique(values.take(places, mode="clip"))
    ones = np.ones(len(knots) - 1, np.float32)
    ramps = np.stack([knots[1:], _slope(np.diff(knots)), 0 * ones, 4 / len(ones) ** 0.5 * ones])
    if len(values) > min(MOST_SPIKY_VALUES, len(column) / ROWS_PER_SPIKY_VALUE):
        return ramps
    gaps = np.pad(np.diff(values), 1, constant_values=np.inf)
    slopes = _slope(np.minimum(gaps[:-1], gaps[1:]))
    spikes = np.stack([values, slopes, slopes, np.ones_like(values)])
    return np.hstack([ramps, spikes[:, np.argsort(-counts, kind="stable")[:bins]]])


def _slope(width: Singles) -> Singles:
    return np.asarray(1 / width.clip(min=1e-12))
