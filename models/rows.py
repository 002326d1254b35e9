"""Encoded rows as tensors, and the ways to walk through them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat

import torch
from torch import Tensor

from models.memory import BLOCK_CELLS, LARGEST_IN_MEMORY, rows_per_block

GPU_BLOCK_FACTOR = 32
SHUFFLE_RUN = 1024
MOST_BATCHES_GATHERED = 1024


@dataclass(frozen=True)
class Rows:
    numbers: Tensor
    """(rows, numeric features)"""
    codes: Tensor
    """(rows, level features), from 0 to `levels`, which stands for no level."""
    target: Tensor
    """(rows, 1): a number, or the index of a class."""
    weight: Tensor | None
    """(rows, 1), with a mean of 1."""
    levels: int
    device: torch.device
    """Where to compute. Rows that do not fit there stay on the host and move block by block."""
    fold: Tensor | None = None
    """(rows, 1): the member of an ensemble that holds each row out."""

    def __len__(self) -> int:
        return self.target.shape[-2]

    @property
    def width(self) -> int:
        """The number of features, counting each level as one."""
        return self.numbers.shape[-1] + self.levels

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.codes.nbytes + 2 * self.target.nbytes

    def map(self, change: Callable[[Tensor], Tensor]) -> "Rows":
        weight, fold = (None if own is None else change(own) for own in (self.weight, self.fold))
        numbers, codes, target = map(change, (self.numbers, self.codes, self.target))
        return Rows(numbers, codes, target, weight, self.levels, self.device, fold)

    def __getitem__(self, span: slice) -> "Rows":
        return self.map(lambda tensor: tensor[span])

    def take(self, indexes: Tensor) -> "Rows":
        indexes = indexes.to(self.target.device)
        return self.map(lambda tensor: tensor.index_select(0, indexes))

    def sample(self, most: int, run: int = 1) -> "Rows":
        """At most `most` rows drawn from the whole table, the same ones every time.

        They come in runs of neighbours, which are quicker to gather and tell a little less.
        """
        if len(self) <= most:
            return self
        # A run from each of so many equal stretches, which takes no time that grows with the table.
        runs = most // run
        starts = torch.arange(runs + 1) * len(self) // runs
        luck = torch.randint(2**62, (runs,), generator=torch.Generator().manual_seed(0))
        firsts = starts[:-1] + luck % (starts.diff() - run + 1)
        return self.take((firsts[:, None] + torch.arange(run)).view(-1))

    def on_device(self) -> "Rows":
        if self.target.device == self.device:
            return self
        return self.map(lambda tensor: tensor.to(self.device))

    def weigh(self, per_row: Tensor) -> Tensor:
        return per_row if self.weight is None else per_row * self.weight

    def block_size(self, most: int | None = None) -> int:
        """Rows to work on at once. `most` is for a CPU, and is scaled up on a GPU."""
        size = min(
            rows_per_block(self.numbers.shape[-1] + self.codes.shape[-1]), most or BLOCK_CELLS
        )
        return size if self.device.type == "cpu" else size * GPU_BLOCK_FACTOR

    def blocks(self, most: int | None = None) -> Iterator["Rows"]:
        """All rows in order, a bounded number at a time."""
        return self._slices(self.block_size(most))

    def _slices(self, size: int) -> Iterator["Rows"]:
        if len(self) <= size:
            return iter([self.on_device()])
        # Splitting each tensor once costs a fraction of slicing it for each part.
        numbers, codes, target, weight, fold = (
            repeat(None) if own is None else torch.split(own, size)
            for own in (self.numbers, self.codes, self.target, self.weight, self.fold)
        )
        fields = numbers, codes, target, weight, repeat(self.levels), repeat(self.device), fold
        return (part.on_device() for part in map(Rows, *fields))

    def batches(self, size: int, shuffle: bool) -> Iterator["Rows"]:
        # Gathering many batches at once, then splitting, costs far less than gathering each.
        gathered = size * min(max(1, self.block_size() // size), MOST_BATCHES_GATHERED)
        if shuffle:
            parts: Iterator[Rows] = map(self.take, torch.split(self._shuffled_order(), gathered))
        else:
            parts = self._slices(gathered)
        for part in parts:
            yield from part.on_device()._slices(size)

    def _shuffled_order(self) -> Tensor:
        windows = -(-self.nbytes // LARGEST_IN_MEMORY)
        if windows <= 1:
            return torch.randperm(len(self))
        # Rows on disk are read in runs from all over the table, and mixed a window at a time.
        runs = torch.split(torch.arange(len(self)), SHUFFLE_RUN)
        order = torch.cat([runs[index] for index in torch.randperm(len(runs)).tolist()])
        return torch.cat([window[torch.randperm(len(window))] for window in order.chunk(windows)])
