"""What pandas keeps in a file's metadata, and not in its columns."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

# As pandas wrote them before 2.2.
_RENAMED_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


class PandasFrame:
    """An index such as 1990, 1991, ... is stored as a range, and a period as its ordinal."""

    def __init__(self, schema: pa.Schema, source: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        self._source = source
        self._ranges: dict[str, range] = {}
        self._periods: dict[str, str] = {}
        with suppress(LookupError, TypeError, ValueError, AttributeError):  # anyone may write it
            about = schema.pandas_metadata
            for index in about["index_columns"]:
                if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                    labels = range(index["start"], index["stop"], index["step"])
                    # Other tools pass the metadata on, though they change the rows.
                    if len(labels) == sum(map(len, source())):
                        self._ranges[str(index["name"])] = labels
            for column in about["columns"]:
                if period := re.fullmatch(r"period\[(.+)\]", column["numpy_type"]):
                    self._periods[column["field_name"]] = period[1]
        self.schema = pa.schema([*((name, pa.int64()) for name in self._ranges), *schema])

    def batches(self) -> Iterator[pa.RecordBatch]:
        row = 0
        for batch in self._source():
            if self._ranges or self._periods:
                rows = np.arange(row, row := row + batch.num_rows)
                indexes = [pa.array(own.start + own.step * rows) for own in self._ranges.values()]
                columns = map(self._restored, batch.schema.names, batch.columns)
                batch = pa.record_batch([*indexes, *columns], names=self.schema.names)
            yield batch

    def _restored(self, name: str, values: pa.Array) -> pa.Array:
        if name not in self._periods:
            return values
        import pandas as pd  # slow, and a worker has no other need of it

        ordinals = getattr(values, "storage", values).fill_null(pd.NaT.value).to_numpy()
        unit, dash, anchor = self._periods[name].partition("-")
        frequency = _RENAMED_UNITS.get(unit, unit) + dash + anchor
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        return pa.array(periods.to_timestamp())
