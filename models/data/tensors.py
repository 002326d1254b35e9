"""Encoded rows as tensors, and the ways to iterate over them."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Self, TypeVar

import torch
from torch import Tensor

from models.data.arrays import MAX_BYTES_IN_MEMORY, FloatArray, rows_per_block
from models.data.threads import MAX_THREADS

GPU_BLOCK_FACTOR = 32
# Rows in a scratch file are shuffled in runs of this many neighbours, which are read together.
SHUFFLE_RUN_ROWS = 1024
MAX_BATCHES_GATHERED = 1024
MIN_ROWS_FOR_THREADS = 50_000

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class EncodedRows:
    """A dataset or a batch that a network can learn from."""

    numbers: Tensor
    """(rows, numeric features)"""
    codes: Tensor
    """(rows, categorical features), from 0 to `levels`. The code `levels` is an unseen level."""
    target: Tensor
    """(rows, 1): the transformed target, or the index of its class."""
    weight: Tensor | None
    """(rows, 1): each row's weight in the loss, with a mean of 1."""
    levels: int
    """The number of levels of all categorical features together."""
    device: torch.device
    """Where to compute. Rows that do not fit there stay on the host and move block by block."""
    fold: Tensor | None = None
    """The folds of each row, for a model that holds folds out while it trains."""

    def __len__(self) -> int:
        return self.target.shape[-2]

    @property
    def width(self) -> int:
        """The number of features, if the categorical ones were one-hot encoded."""
        return self.numbers.shape[-1] + self.levels

    @property
    def nbytes(self) -> int:
        """The size in memory, counting the weights whether or not there are any."""
        return self.numbers.nbytes + self.codes.nbytes + 2 * self.target.nbytes

    def map(self, function: Callable[[Tensor], Tensor]) -> "EncodedRows":
        """Apply `function` to each of the tensors."""
        return EncodedRows(
            numbers=function(self.numbers),
            codes=function(self.codes),
            target=function(self.target),
            weight=None if self.weight is None else function(self.weight),
            levels=self.levels,
            device=self.device,
            fold=None if self.fold is None else function(self.fold),
        )

    def __getitem__(self, span: slice) -> "EncodedRows":
        return self.map(lambda tensor: tensor[span])

    def take(self, indexes: Tensor) -> "EncodedRows":
        """A copy of the rows at `indexes`."""
        indexes = indexes.to(self.target.device)
        return self.map(lambda tensor: tensor.index_select(0, indexes))

    def with_weights(self, weights: FloatArray | None) -> Self:
        """The same rows with other weights, if any are given."""
        if weights is None:
            return self
        column = torch.tensor(weights, dtype=self.target.dtype)[:, None]
        return replace(self, weight=column.to(self.target.device))

    def sample(self, max_rows: int, run_rows: int = 1) -> "EncodedRows":
        """A stratified sample from the whole table, which is the same every time.

        The table is cut into equal strata, and each gives one run of `run_rows` neighbours. Longer
        runs are quicker to gather, and a little less informative.
        """
        if len(self) <= max_rows:
            return self
        runs = max_rows // run_rows
        bounds = torch.arange(runs + 1) * len(self) // runs
        draws = torch.randint(2**62, (runs,), generator=torch.Generator().manual_seed(0))
        run_starts = bounds[:-1] + draws % (bounds.diff() - run_rows + 1)
        return self.take((run_starts[:, None] + torch.arange(run_rows)).view(-1))

    def on_device(self) -> "EncodedRows":
        """The rows, moved to the device that computes on them."""
        if self.target.device == self.device:
            return self
        return self.map(lambda tensor: tensor.to(self.device))

    def to_device(self, tensor: Tensor) -> Tensor:
        """Give `tensor` the precision and the device of these rows."""
        return tensor.to(self.numbers.dtype).to(self.device)

    def weigh(self, per_row: Tensor) -> Tensor:
        """Multiply a value for each row by the row's weight."""
        return per_row if self.weight is None else per_row * self.weight

    def block_size(self, max_rows: int | None = None) -> int:
        """How many rows to work on at once. `max_rows` is for a CPU, and a GPU takes more."""
        size = rows_per_block(self.numbers.shape[-1] + self.codes.shape[-1])
        size = min(size, max_rows or size)
        return size if self.device.type == "cpu" else size * GPU_BLOCK_FACTOR

    def blocks(self, max_rows: int | None = None) -> Iterator["EncodedRows"]:
        """All the rows in order and on their device, a bounded number at a time."""
        return self.split(self.block_size(max_rows))

    def split(self, size: int) -> Iterator["EncodedRows"]:
        """All the rows in order and on their device, exactly `size` at a time but for the last."""
        if len(self) <= size:
            return iter([self.on_device()])
        # Splitting each tensor once costs a fraction of slicing it for each part.
        numbers, codes, target, weight, fold = (
            repeat(None) if tensor is None else torch.split(tensor, size)
            for tensor in (self.numbers, self.codes, self.target, self.weight, self.fold)
        )
        fields = (numbers, codes, target, weight, repeat(self.levels), repeat(self.device), fold)
        return (part.on_device() for part in map(EncodedRows, *fields))

    def batches(self, size: int, shuffle: bool) -> Iterator["EncodedRows"]:
        """The mini-batches of one epoch."""
        # Gathering many batches at once and then splitting costs far less than gathering each.
        batches_at_once = min(max(1, self.block_size() // size), MAX_BATCHES_GATHERED)
        parts: Iterator[EncodedRows]
        if shuffle:
            parts = map(self.take, torch.split(self._shuffled_order(), size * batches_at_once))
        else:
            parts = self.split(size * batches_at_once)
        for part in parts:
            yield from part.on_device().split(size)

    def _shuffled_order(self) -> Tensor:
        windows = math.ceil(self.nbytes / MAX_BYTES_IN_MEMORY)
        if windows <= 1:
            return torch.randperm(len(self))
        # Random reads from disk are slow. So runs of neighbours are drawn from all over the table,
        # and their rows are mixed within a window that fits in memory.
        runs = torch.split(torch.arange(len(self)), SHUFFLE_RUN_ROWS)
        order = torch.cat([runs[index] for index in torch.randperm(len(runs)).tolist()])
        return torch.cat([window[torch.randperm(len(window))] for window in order.chunk(windows)])


def to_host(tensor: Tensor) -> Tensor:
    """The tensor on the CPU, in double precision."""
    if tensor.is_cpu and tensor.dtype == torch.float64:
        return tensor
    # In two moves, since MPS cannot convert to float64.
    return tensor.cpu().double()


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], rows: int
) -> list[Result]:
    """`map` on the job's share of the cores, if the work covers enough `rows` to repay threads.

    It is for work that releases the interpreter lock, and that keeps to one core by itself.
    """
    threads = min(torch.get_num_threads(), MAX_THREADS, len(items))
    if rows < MIN_ROWS_FOR_THREADS or threads <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(pool.map(function, items))
