"""Working on tables of any size in bounded memory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

LARGEST_IN_MEMORY = 448 * 2**20
# A block this small stays in the processor's cache between the steps that use it.
BLOCK_CELLS = 2**20
NARROWEST_BLOCK = 64
MAX_THREADS = 4
FEWEST_ROWS_FOR_THREADS = 50_000

Order = Literal["C", "F"]
Item = TypeVar("Item")
Result = TypeVar("Result")


def fits_in_memory(size: int) -> bool:
    return size <= LARGEST_IN_MEMORY


class Matrix:
    """Filled a block of rows at a time. A large one lives in a nameless file, to be paged out.

    That file is written, not mapped, until it is full: it is several times faster, and a full
    disk is then an error rather than a crash.
    """

    def __init__(self, rows: int, columns: int, dtype: DTypeLike, order: Order = "C") -> None:
        self._shape, self._dtype = (rows, columns), np.dtype(dtype)
        self._order = order
        self._store: NDArray[Any] | IO[bytes]
        if fits_in_memory(rows * columns * self._dtype.itemsize):
            self._store = np.empty(self._shape, dtype, self._order)
        else:
            self._store = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `finish` closes it

    def put(self, start: int, block: NDArray[Any]) -> None:
        """Safe to call from several threads."""
        if isinstance(self._store, np.ndarray):
            self._store[start : start + len(block)] = block
        elif self._order == "C":
            self._write(self._store, start * self._shape[1], block)
        else:
            for index, column in enumerate(block.T):
                self._write(self._store, index * self._shape[0] + start, column)

    def _write(self, file: IO[bytes], place: int, values: NDArray[Any]) -> None:
        content = np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data
        offset = place * self._dtype.itemsize
        while content:  # a short write is followed by one that raises the reason
            written = os.pwrite(file.fileno(), content, offset)
            content, offset = content[written:], offset + written

    def finish(self) -> NDArray[Any]:
        if isinstance(self._store, np.ndarray):
            return self._store
        with self._store as file:
            return np.memmap(file, self._dtype, "r+", shape=self._shape, order=self._order)


def stack_blocks(blocks: Iterable[NDArray[Any]], rows: int, columns: int) -> NDArray[np.float64]:
    matrix, start = Matrix(rows, columns, np.float64), 0
    for block in blocks:
        matrix.put(start, block)
        start += len(block)
    return matrix.finish()


def rows_per_block(width: int) -> int:
    return max(1, BLOCK_CELLS // max(width, NARROWEST_BLOCK))


def spans(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], rows: int
) -> list[Result]:
    """For work on `rows` rows that releases the interpreter lock, and keeps to one core."""
    threads = min(torch.get_num_threads(), MAX_THREADS)
    if rows < FEWEST_ROWS_FOR_THREADS or min(threads, len(items)) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(pool.map(function, items))
