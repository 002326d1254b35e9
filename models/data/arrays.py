"""NumPy arrays of any size, in bounded memory."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

FloatArray: TypeAlias = NDArray[np.float64]
IndexArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
Order = Literal["C", "F"]

MAX_BYTES_IN_MEMORY = 448 * 2**20
# A block this small stays in the processor's cache between the steps that use it.
BLOCK_CELLS = 2**20
MIN_BLOCK_WIDTH = 64


def fits_in_memory(size: int) -> bool:
    """Whether an array of `size` bytes is kept in memory, rather than in a scratch file."""
    return size <= MAX_BYTES_IN_MEMORY


class MatrixBuilder:
    """A matrix that is filled a block of rows at a time. A large one lives in a scratch file.

    The file is written with ordinary writes, and only memory-mapped once it is full. That is
    several times faster, and a full disk is then an error rather than a crash.
    """

    def __init__(self, rows: int, columns: int, dtype: DTypeLike, order: Order = "C") -> None:
        self._shape = (rows, columns)
        self._dtype = np.dtype(dtype)
        self._order = order
        self._store: NDArray[Any] | IO[bytes]
        if fits_in_memory(rows * columns * self._dtype.itemsize):
            self._store = np.empty(self._shape, dtype, order)
        else:
            self._store = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `finish` closes it

    def put(self, start: int, block: NDArray[Any]) -> None:
        """Store `block` from row `start` on. Several threads may do so at once."""
        rows, columns = self._shape
        if isinstance(self._store, np.ndarray):
            self._store[start : start + len(block)] = block
        elif self._order == "C":
            self._write(self._store, start * columns, block)
        else:
            for index, column in enumerate(block.T):
                self._write(self._store, index * rows + start, column)

    def _write(self, file: IO[bytes], first_cell: int, values: NDArray[Any]) -> None:
        content = np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data
        offset = first_cell * self._dtype.itemsize
        # On a full disk the first write is merely short, and the next one raises the error.
        while content:
            written = os.pwrite(file.fileno(), content, offset)
            content = content[written:]
            offset += written

    def finish(self) -> NDArray[Any]:
        """The matrix itself."""
        if isinstance(self._store, np.ndarray):
            return self._store
        with self._store as file:
            return np.memmap(file, self._dtype, "r+", shape=self._shape, order=self._order)


def stack_blocks(blocks: Iterable[NDArray[Any]], rows: int, columns: int) -> FloatArray:
    """`np.vstack` in bounded memory, for blocks whose total size is known."""
    matrix = MatrixBuilder(rows, columns, np.float64)
    start = 0
    for block in blocks:
        matrix.put(start, block)
        start += len(block)
    return matrix.finish()


def rows_per_block(width: int) -> int:
    """How many rows of `width` cells to work on at once."""
    return max(1, BLOCK_CELLS // max(width, MIN_BLOCK_WIDTH))


def spans(rows: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `rows` rows."""
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
