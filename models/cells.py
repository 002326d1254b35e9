"""A model's inputs before encoding, from an Arrow table or from plain lists."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.columns import Column

FloatArray: TypeAlias = NDArray[np.float64]
Level: TypeAlias = str | bool | int | None
Values: TypeAlias = "pa.Array | pa.ChunkedArray | Sequence[Level]"

_EPOCH, _DAY = np.datetime64(0, "us"), np.timedelta64(86_400_000_000, "us")
DATE_PARTS = {
    "month": pc.month,
    "weekday": lambda dates: pc.day_of_week(dates, count_from_zero=False),
    "hour": pc.hour,
}


class InputBatch(NamedTuple):
    numbers: FloatArray
    """(rows, number columns), with NaN for a missing value."""
    others: dict[str, Values]
    """The remaining columns by name. Dates are always Arrow arrays."""


def batch_from_table(table: pa.Table, inputs: Sequence[Column]) -> InputBatch:
    names = [column.name for column in inputs if column.type == "number"]
    numbers = np.empty((table.num_rows, len(names)))
    if numbers.size:
        matrix = table.select(names).to_tensor(null_to_nan=True, row_major=False)
        numbers = matrix.to_numpy().astype(np.float64, copy=False)
    others = {column.name: table[column.name] for column in inputs if column.type != "number"}
    return InputBatch(numbers, others)


def cells_of_rows(table: pa.Table, inputs: Sequence[Column], rows: NDArray[np.int64]) -> InputBatch:
    """`rows` ascend."""
    stretch = table[rows[0] : rows[-1] + 1]
    if not stretch.num_rows / 2 < len(rows) < stretch.num_rows:
        return batch_from_table(take_rows(table, rows), inputs)
    # To keep most rows, copying all and then choosing takes half the time of Arrow's filter.
    (numbers, others), own = batch_from_table(stretch, inputs), rows - rows[0]
    chosen = {name: pc.take(values, own) for name, values in others.items()}
    return InputBatch(numbers.T.take(own, axis=1).T, chosen)


def as_floats(cells: pa.Array | pa.ChunkedArray) -> FloatArray:
    """Numbers as they are and dates as days since 1970, with NaN for a missing one."""
    values = cells.to_numpy(zero_copy_only=False)
    floats: FloatArray = (values - _EPOCH) / _DAY if values.dtype.kind == "M" else values
    return floats


def take_rows(table: pa.Table, rows: NDArray[np.int64]) -> pa.Table:
    """Select ascending rows batch by batch: `Table.take` would first copy whole columns."""
    start = int(rows[0])
    table = table.slice(start, int(rows[-1]) + 1 - start)
    if table.num_rows == len(rows):
        return table
    wanted = np.zeros(table.num_rows, dtype=np.bool_)
    wanted[rows - start] = True
    return table.filter(wanted)
