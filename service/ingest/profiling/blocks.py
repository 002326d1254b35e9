"""A column a block at a time, so that it need not fit in memory."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from models.data.arrays import FloatArray

BLOCK_BYTES = 16 * 1024**2
_MIN_CHUNK_ROWS = 4096
_SAMPLE_SIZE = 20_000


def gathered_chunks(values: pa.ChunkedArray) -> Iterator[pa.ChunkedArray]:
    """The column's chunks, gathered into blocks of about `BLOCK_BYTES`."""
    chunks = []
    size = 0
    for chunk in values.iterchunks():
        chunks.append(chunk)
        size += chunk.get_total_buffer_size()
        if size >= BLOCK_BYTES:
            yield pa.chunked_array(chunks)
            chunks = []
            size = 0
    if chunks:
        yield pa.chunked_array(chunks)


def float_blocks(values: pa.ChunkedArray) -> Iterator[FloatArray]:
    """The values that are present, a chunk at a time, which stays in the processor's cache."""
    # A wide table has chunks so short that their fixed cost would dominate.
    has_short_chunks = values.num_chunks > 1 and len(values) < _MIN_CHUNK_ROWS * values.num_chunks
    blocks = gathered_chunks(values) if has_short_chunks else values.iterchunks()
    for block in blocks:
        present = block.drop_null() if block.null_count else block
        if len(present):
            yield np.asarray(present, np.float64)


def sample_and_range(values: pa.ChunkedArray) -> tuple[FloatArray, float, float]:
    """A sorted sample, the minimum and the maximum. A small column's sample has every value."""
    count = len(values) - values.null_count
    step = count // _SAMPLE_SIZE
    if step % 2 == 0:  # An even step would see only half of a column whose rows alternate.
        step += 1
    samples = []
    low, high = math.inf, -math.inf
    for block in float_blocks(values):
        samples.append(block[::step].copy())
        low = min(low, float(block.min()))
        high = max(high, float(block.max()))
    return np.sort(np.concatenate(samples)), low, high
