"""Parquet and Arrow. Numbers stay so, durations become seconds, and the rest is read as text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from models.threads import in_parallel
from service.ingest.cells import present, spell, tidy_all, without
from service.ingest.formats.frames import PandasFrame
from service.ingest.options import Format, Limits, Parsing
from service.ingest.table import Batch, RawTable, Request, damaged

_BATCH_BYTES = 16 * 1024**2
_VALUE_BYTES = 8
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# One batch of an Arrow file is decompressed at once.
_MOST_BYTES_AT_ONCE = 4 * 1024**3
# A compressed buffer starts with its full length, then the mark of LZ4 or Zstandard.
_COMPRESSED = re.compile(rb"(?<=(.{8}))(?:\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)", re.DOTALL)


def read_parquet(path: Path, request: Request) -> RawTable:
    limits = request.limits
    with _refusing_damage("parquet"), pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
        limits.check_width(metadata.num_columns)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        values = max(metadata.num_rows * metadata.num_columns, sum(map(_values_in, groups)))
        size = max(values * _VALUE_BYTES, sum(group.total_byte_size for group in groups))
        limits.check_size(size)
    rows = max(1, _BATCH_BYTES * metadata.num_rows // max(size, 1))
    # As dictionaries, long strings that repeat can be measured before they are spelt out.
    # A column that is large already holds few repeats, and reads faster plainly.
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    large = {each.path_in_schema for each in chunks if each.total_uncompressed_size > _BATCH_BYTES}
    strings = [field.name for field in schema if _is_text(field.type) and field.name not in large]

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(
            path,
            read_dictionary=strings,
            memory_map=True,
            pre_buffer=False,
            # Spark's stamps would wrap around as nanoseconds: 9999-12-31 to 1816.
            coerce_int96_timestamp_unit="us",
        ) as file:
            for group in range(len(groups)):
                yield from file.iter_batches(rows, row_groups=[group])

    return _as_pandas_had_it("parquet", schema, batches, limits)


def read_arrow(path: Path, request: Request) -> RawTable:
    with pa.memory_map(str(path)) as mapped:
        content = mapped.read_buffer()
    is_file = content[:6].to_pybytes() == b"ARROW1"

    def batches() -> Iterator[pa.RecordBatch]:
        if is_file:
            file = pa.ipc.open_file(content)
            yield from map(file.get_batch, range(file.num_record_batches))
        else:
            yield from pa.ipc.open_stream(content)

    with _refusing_damage("arrow"):
        schema = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(content).schema
        _check_expansion(content, request.limits)
    return _as_pandas_had_it("arrow", schema, batches, request.limits)


def _as_pandas_had_it(
    kind: Format, schema: pa.Schema, source: Callable[[], Iterator[pa.RecordBatch]], limits: Limits
) -> RawTable:
    with _refusing_damage(kind):
        frame = PandasFrame(schema, source)
    return table_of_batches(kind, frame.schema, frame.batches, limits)


def _values_in(group: pq.RowGroupMetaData) -> int:
    return sum(group.column(at).num_values for at in range(group.num_columns))


def _check_expansion(content: pa.Buffer, limits: Limits) -> None:
    """Add up the lengths that an Arrow file's compressed buffers declare."""
    start = content[:72].to_pybytes().find(b"\xff\xff\xff\xff")
    total = 0
    try:
        for message in pa.ipc.MessageReader.open_stream(content[max(start, 0) :]):
            body = memoryview(message.body or b"")
            if _COMPRESSED.search(body[:12]):
                marks = (mark for mark in _COMPRESSED.finditer(body) if mark.start() % 8 == 0)
                size = sum(int.from_bytes(mark[1], "little") for mark in marks)
                limits.check_size(size, _MOST_BYTES_AT_ONCE)
                limits.check_size(total := total + size)
    except (pa.ArrowInvalid, OSError):
        return  # Some writers end a file without a last mark. Real damage shows on reading.


@contextmanager
def _refusing_damage(kind: Format) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise damaged(kind.title(), error) from error


def table_of_batches(
    kind: Format, schema: pa.Schema, source: Callable[[], Iterator[pa.RecordBatch]], limits: Limits
) -> RawTable:
    def pieces() -> Iterator[tuple[int, pa.RecordBatch]]:
        total = 0
        for batch in source():
            limits.check_size(total + batch.num_rows * batch.num_columns * _VALUE_BYTES)
            batch.validate(full=True)
            size = sum(map(_decoded_size, batch.columns))
            limits.check_size(total := total + size)
            step = max(1, _BATCH_BYTES * batch.num_rows // max(size, 1))
            for start in range(0, batch.num_rows if size else 0, step):
                piece = batch.slice(start, step)
                yield size * len(piece) // len(batch), piece

    def batches() -> Iterator[Batch]:
        with _refusing_damage(kind):
            yield from in_parallel(_joined, _gathered(pieces()))

    with _refusing_damage(kind):
        return RawTable(schema.names, batches, Parsing(format=kind))


def _gathered(pieces: Iterator[tuple[int, pa.RecordBatch]]) -> Iterator[list[pa.RecordBatch]]:
    """Gather small pieces, each with its size, since every batch has a fixed cost."""
    held, held_size = [], 0
    for size, piece in pieces:
        held.append(piece)
        if (held_size := held_size + size) >= _BATCH_BYTES // 2:
            yield held
            held, held_size = [], 0
    if held:
        yield held


def _joined(pieces: list[pa.RecordBatch]) -> Batch:
    columns = zip(*(map(_cells, piece.columns) for piece in pieces), strict=True)
    return Batch([tidy_all(pa.concat_arrays(parts)) for parts in columns])


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _decoded_size(values: pa.Array) -> int:
    size: int = values.nbytes
    if pa.types.is_dictionary(values.type) and _is_text(values.type.value_type):
        size = pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    return max(size, len(values) * _VALUE_BYTES)


def _cells(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_floating(kind):
        values = values.cast(pa.float64())
        return without(values, np.isnan(np.asarray(values)) & present(values))
    if pa.types.is_integer(kind):
        return values
    if pa.types.is_duration(kind):
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS[kind.unit])
    if pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp("us"), safe=False)  # Stored in UTC, whatever the zone.
    # Arrow cannot spell nested or binary values, and would give a UUID's raw bytes.
    if kind != pa.uuid():
        with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
            return values.cast(pa.string())
    return pa.array([spell(value) for value in values.to_pylist()], pa.string())
