"""Working on tables of any size in bounded memory."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

LARGEST_IN_MEMORY = 448 * 2**20
# A block this small stays in the processor's cache between the steps that use it.
BLOCK_CELLS = 2**20
NARROWEST_BLOCK = 64
MAX_THREADS = 4
FEWEST_ROWS_FOR_THREADS = 50_000

Item = TypeVar("Item")
Result = TypeVar("Result")


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An empty array. A large one lives in a nameless file, so the system can page it out."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype=np.dtype(dtype), mode="w+", shape=shape)


def rows_per_block(width: int) -> int:
    return max(1, BLOCK_CELLS // max(width, NARROWEST_BLOCK))


def spans(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], rows: int
) -> list[Result]:
    """For NumPy and Arrow work, which releases the interpreter lock, on `rows` rows."""
    if rows < FEWEST_ROWS_FOR_THREADS:
        return list(map(function, items))
    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREADS)) as pool:
        return list(pool.map(function, items))
