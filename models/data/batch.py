"""Input batches: a model's input columns, typed but not yet encoded."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.arrays import FloatArray, IndexArray
from models.data.schema import Column

Level: TypeAlias = str | bool | int | None
Values: TypeAlias = "pa.Array | pa.ChunkedArray | Sequence[Level]"

_EPOCH = np.datetime64(0, "us")
_DAY = np.timedelta64(86_400_000_000, "us")


class InputBatch(NamedTuple):
    """Some rows of a model's inputs. The numbers are one matrix, which is quick to encode."""

    numbers: FloatArray
    """(rows, number columns), with NaN for a missing value."""
    others: dict[str, Values]
    """The remaining columns by name, as Arrow arrays or lists. Dates are always Arrow arrays."""


def batch_from_table(table: pa.Table, inputs: Sequence[Column]) -> InputBatch:
    """The `inputs` columns of every row of the table."""
    names = [column.name for column in inputs if column.type == "number"]
    numbers = np.empty((table.num_rows, len(names)))
    if numbers.size:
        matrix = table.select(names).to_tensor(null_to_nan=True, row_major=False)
        numbers = matrix.to_numpy().astype(np.float64, copy=False)
    others = {column.name: table[column.name] for column in inputs if column.type != "number"}
    return InputBatch(numbers, others)


def batch_from_rows(table: pa.Table, inputs: Sequence[Column], rows: IndexArray) -> InputBatch:
    """The `inputs` columns of some rows, whose indexes are in ascending order."""
    window = table[rows[0] : rows[-1] + 1]
    keeps_most_rows = window.num_rows / 2 < len(rows) < window.num_rows
    if not keeps_most_rows:
        return batch_from_table(take_rows(table, rows), inputs)
    # Copying all the rows and then choosing takes half the time of Arrow's filter.
    numbers, others = batch_from_table(window, inputs)
    offsets = rows - rows[0]
    return InputBatch(
        numbers.T.take(offsets, axis=1).T,
        {name: pc.take(values, offsets) for name, values in others.items()},
    )


def as_floats(values: pa.Array | pa.ChunkedArray) -> FloatArray:
    """Numbers as they are and dates as days since 1970, with NaN for a missing value."""
    array = values.to_numpy(zero_copy_only=False)
    floats: FloatArray = (array - _EPOCH) / _DAY if array.dtype.kind == "M" else array
    return floats


def take_rows(table: pa.Table, rows: IndexArray) -> pa.Table:
    """Select rows by ascending indexes. `Table.take` would first copy each whole column."""
    start = int(rows[0])
    table = table.slice(start, int(rows[-1]) + 1 - start)
    if table.num_rows == len(rows):
        return table
    wanted = np.zeros(table.num_rows, dtype=np.bool_)
    wanted[rows - start] = True
    return table.filter(wanted)
