"""Restores the values that pandas keeps in a file's metadata, and not in its columns."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

BatchSource = Callable[[], Iterator[pa.RecordBatch]]
"""Gives a file's batches, from the first, at each call."""

# The names of period units before pandas 2.2, and today's.
_RENAMED_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


class PandasFrame:
    """A file's batches, with a named range index as a column and periods as timestamps.

    pandas stores an index such as 1990, 1991, ... as its bounds, and a period as its ordinal.
    """

    def __init__(self, schema: pa.Schema, source: BatchSource) -> None:
        self._source = source
        self._ranges: dict[str, range] = {}
        self._frequencies: dict[str, str] = {}
        # Any program may have written the metadata, so whatever is malformed is ignored.
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            self._read_metadata(schema.pandas_metadata, schema.names)
        index_fields = [(name, pa.int64()) for name in self._ranges]
        self.schema = pa.schema([*index_fields, *schema])

    def _read_metadata(self, metadata: Any, names: list[str]) -> None:
        for index in metadata["index_columns"]:
            if isinstance(index, dict) and index["name"] not in (None, *names):
                labels = range(index["start"], index["stop"], index["step"])
                # Other tools pass the metadata on, though they change the rows.
                if len(labels) == sum(batch.num_rows for batch in self._source()):
                    self._ranges[str(index["name"])] = labels
        for column in metadata["columns"]:
            if period := re.fullmatch(r"period\[(.+)\]", column["numpy_type"]):
                self._frequencies[column["field_name"]] = period[1]

    def batches(self) -> Iterator[pa.RecordBatch]:
        if not self._ranges and not self._frequencies:
            yield from self._source()
            return
        first_row = 0
        for batch in self._source():
            rows = first_row + np.arange(batch.num_rows)
            first_row += batch.num_rows
            indexes = [pa.array(index.start + index.step * rows) for index in self._ranges.values()]
            columns = map(self._restore_periods, batch.schema.names, batch.columns)
            yield pa.record_batch([*indexes, *columns], names=self.schema.names)

    def _restore_periods(self, name: str, values: pa.Array) -> pa.Array:
        if name not in self._frequencies:
            return values
        import pandas as pd  # It is slow to import, and a worker has no other need of it.

        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        ordinals = values.fill_null(pd.NaT.value).to_numpy()
        unit, dash, anchor = self._frequencies[name].partition("-")
        frequency = _RENAMED_UNITS.get(unit, unit) + dash + anchor
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        return pa.array(periods.to_timestamp())
