"""Opens Parquet and Arrow. Numbers stay numbers, durations become seconds, and the rest is text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from models.data.threads import in_parallel
from service.ingest.formats.base import Batch, RawTable, ReadRequest, damaged
from service.ingest.formats.columnar.pandas_metadata import BatchSource, PandasFrame
from service.ingest.options import Format, Limits, Parsing
from service.ingest.values.cells import clean_all, format_value, is_present, set_null

_BATCH_BYTES = 16 * 1024**2
_VALUE_BYTES = 8
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# One batch of an Arrow file is decompressed at once.
_MAX_DECOMPRESSED_BATCH_BYTES = 4 * 1024**3
# A compressed buffer starts with its full length, then the magic number of LZ4 or Zstandard.
_COMPRESSED_BUFFER = re.compile(rb"(?<=(.{8}))(?:\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)", re.DOTALL)
_MESSAGE_START = b"\xff\xff\xff\xff"


def read_parquet(path: Path, request: ReadRequest) -> RawTable:
    """Open a Parquet file."""
    limits = request.limits
    with _reporting_damage("parquet"), pq.ParquetFile(path) as file:
        metadata = file.metadata
        schema = file.schema_arrow
        limits.check_width(metadata.num_columns)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        # Nested columns hold more values than rows.
        stored_values = sum(chunk.num_values for chunk in _column_chunks(groups))
        values = max(metadata.num_rows * metadata.num_columns, stored_values)
        size = max(values * _VALUE_BYTES, sum(group.total_byte_size for group in groups))
        limits.check_size(size)
    batch_rows = _rows_per_batch(metadata.num_rows, size)
    # Read as a dictionary, a long string that repeats can be measured before it is expanded.
    # A column that is large already holds few repeats, and is faster to read plainly.
    large = {
        chunk.path_in_schema
        for chunk in _column_chunks(groups)
        if chunk.total_uncompressed_size > _BATCH_BYTES
    }
    strings = [field.name for field in schema if _is_text(field.type) and field.name not in large]

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(
            path,
            read_dictionary=strings,
            memory_map=True,
            pre_buffer=False,
            # As nanoseconds, Spark's timestamps would overflow: 9999-12-31 would become 1816.
            coerce_int96_timestamp_unit="us",
        ) as file:
            for group in range(len(groups)):
                yield from file.iter_batches(batch_rows, row_groups=[group])

    return _open_frame("parquet", schema, batches, limits)


def read_arrow(path: Path, request: ReadRequest) -> RawTable:
    """Open an Arrow IPC file or stream."""
    with pa.memory_map(str(path)) as mapped:
        content = mapped.read_buffer()
    is_file = content[:6].to_pybytes() == b"ARROW1"
    open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream

    def batches() -> Iterator[pa.RecordBatch]:
        reader = open_reader(content)
        if is_file:
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from reader

    with _reporting_damage("arrow"):
        schema = open_reader(content).schema
        _check_decompressed_size(content, request.limits)
    return _open_frame("arrow", schema, batches, request.limits)


def open_batches(
    file_format: Format, schema: pa.Schema, source: BatchSource, limits: Limits
) -> RawTable:
    """Make a `RawTable` of Arrow batches of any sizes and types."""

    def batches() -> Iterator[Batch]:
        with _reporting_damage(file_format):
            groups = _group_small(_split_large(source(), limits))
            yield from in_parallel(_to_batch, groups)

    with _reporting_damage(file_format):
        return RawTable(schema.names, batches, Parsing(format=file_format))


def _open_frame(
    file_format: Format, schema: pa.Schema, source: BatchSource, limits: Limits
) -> RawTable:
    with _reporting_damage(file_format):
        frame = PandasFrame(schema, source)
    return open_batches(file_format, frame.schema, frame.batches, limits)


def _column_chunks(groups: list[pq.RowGroupMetaData]) -> Iterator[pq.ColumnChunkMetaData]:
    for group in groups:
        yield from map(group.column, range(group.num_columns))


def _rows_per_batch(rows: int, size: int) -> int:
    """How many rows fill a batch, where `rows` of them take `size` bytes."""
    return max(1, _BATCH_BYTES * rows // max(size, 1))


def _check_decompressed_size(content: pa.Buffer, limits: Limits) -> None:
    """Refuse an Arrow file by the lengths that its compressed buffers declare."""
    start = max(content[:72].to_pybytes().find(_MESSAGE_START), 0)
    total = 0
    # Some writers omit the end-of-stream marker. Real damage shows when the batches are read.
    with suppress(pa.ArrowInvalid, OSError):
        for message in pa.ipc.MessageReader.open_stream(content[start:]):
            body = memoryview(message.body or b"")
            if not _COMPRESSED_BUFFER.search(body[:12]):
                continue
            size = sum(
                int.from_bytes(match[1], "little")
                for match in _COMPRESSED_BUFFER.finditer(body)
                if match.start() % 8 == 0  # Buffers are aligned, so any other match is chance.
            )
            total += size
            limits.check_size(size, _MAX_DECOMPRESSED_BATCH_BYTES)
            limits.check_size(total)


@contextmanager
def _reporting_damage(file_format: Format) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise damaged(file_format.title(), error) from error


def _split_large(
    batches: Iterator[pa.RecordBatch], limits: Limits
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Validate the batches, and cut them into slices, each with its decoded size."""
    total = 0
    for batch in batches:
        limits.check_size(total + batch.num_rows * batch.num_columns * _VALUE_BYTES)
        batch.validate(full=True)
        size = sum(map(_decoded_size, batch.columns))
        total += size
        limits.check_size(total)
        if not size:
            continue
        step = _rows_per_batch(batch.num_rows, size)
        for start in range(0, batch.num_rows, step):
            part = batch.slice(start, step)
            yield part, size * len(part) // len(batch)


def _group_small(slices: Iterator[tuple[pa.RecordBatch, int]]) -> Iterator[list[pa.RecordBatch]]:
    """Group small slices, since every batch has a fixed cost."""
    group = []
    group_size = 0
    for part, size in slices:
        group.append(part)
        group_size += size
        if group_size >= _BATCH_BYTES // 2:
            yield group
            group = []
            group_size = 0
    if group:
        yield group


def _to_batch(group: list[pa.RecordBatch]) -> Batch:
    columns = []
    for parts in zip(*(part.columns for part in group), strict=True):
        cells = pa.concat_arrays([_to_cells(values) for values in parts])
        columns.append(clean_all(cells))
    return Batch(columns)


def _is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _decoded_size(values: pa.Array) -> int:
    """About how many bytes the values take once any dictionary is expanded."""
    size: int = values.nbytes
    if pa.types.is_dictionary(values.type) and _is_text(values.type.value_type):
        lengths = pc.binary_length(values.dictionary).take(values.indices)
        size = pc.sum(lengths).as_py() or 0
    return max(size, len(values) * _VALUE_BYTES)


def _to_cells(values: pa.Array) -> pa.Array:
    """Values of any Arrow type as floats, integers or strings."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    arrow_type = values.type
    if pa.types.is_floating(arrow_type):
        values = values.cast(pa.float64())
        return set_null(values, np.isnan(np.asarray(values)) & is_present(values))
    if pa.types.is_integer(arrow_type):
        return values
    if pa.types.is_duration(arrow_type):
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _TICKS_PER_SECOND[arrow_type.unit])
    if pa.types.is_timestamp(arrow_type):
        # With its zone, a time is written as its local clock and offset, as in a CSV file.
        values = values.cast(pa.timestamp("us", arrow_type.tz), safe=False)
    # Arrow cannot cast nested or binary values to text, and would give a UUID's raw bytes.
    if arrow_type != pa.uuid():
        with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
            return values.cast(pa.string())
    return pa.array([format_value(value) for value in values.to_pylist()], pa.string())
