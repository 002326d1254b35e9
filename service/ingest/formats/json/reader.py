"""Opens JSON or JSON Lines: finds its records, and turns them into columns a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa

from service.ingest.formats.base import RawTable, ReadRequest, no_rows
from service.ingest.formats.columnar.reader import open_batches
from service.ingest.formats.decoding import wrong_encoding
from service.ingest.formats.json.stream import JsonStream, invalid_json
from service.ingest.options import Format, Limits
from service.ingest.values.cells import as_text, clean, format_value

JsonObject = dict[str, Any]

_MAX_BLOCK_CELLS = 1024**2
# The Arrow type for each set of Python types, nulls aside. Any other mixture becomes text.
_ARROW_TYPES = {
    frozenset[type](): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def read_json(path: Path, request: ReadRequest) -> RawTable:
    """Open UTF-8 text that holds JSON records."""
    spool = _RecordSpool(request.scratch_file("blocks"), request.limits)
    try:
        with path.open(encoding="utf-8-sig") as file:
            stream = JsonStream(file, request.limits)
            spool.write(_record_blocks(stream, request))
    except UnicodeDecodeError as error:
        raise wrong_encoding("utf-8") from error
    except (RecursionError, ValueError) as error:
        raise invalid_json("a value is nested too deeply, or is too long a number") from error
    file_format: Format = "jsonl" if stream.count > 1 and not stream.is_array else "json"
    return open_batches(file_format, spool.schema(), spool.read, request.limits)


class _RecordSpool:
    """A scratch file of records. They wait there because the last may still change the schema."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path = path
        self._limits = limits
        self._types_by_key: dict[str, set[pa.DataType]] = {}
        self._rows_and_keys: list[tuple[int, list[str]]] = []

    def write(self, blocks: Iterable[list[Any]]) -> None:
        with pa.OSFile(str(self._path), "wb") as file:
            for block in blocks:
                keys = _keys(block)
                self._limits.check_width(len(self._types_by_key.keys() | keys))
                step = _rows_per_block(len(keys))
                for start in range(0, len(block), step):
                    self._write_batch(block[start : start + step], keys, file)
                    self._limits.check_size(file.tell())

    def _write_batch(self, records: list[JsonObject], keys: list[str], file: pa.OSFile) -> None:
        columns = [_to_array([record.get(key) for record in records]) for key in keys]
        for key, cells in zip(keys, columns, strict=True):
            types = self._types_by_key.setdefault(key, set())
            if cells.type != pa.null():
                types.add(cells.type)
        batch = pa.record_batch(columns, names=[""] * len(keys))
        # Each batch is an Arrow stream by itself, since their schemas may differ.
        with pa.ipc.new_stream(file, batch.schema) as stream:
            stream.write_batch(batch)
        self._rows_and_keys.append((len(records), keys))

    def schema(self) -> pa.Schema:
        """The columns of all records. One whose type changes from block to block is text."""
        if not self._types_by_key:
            raise no_rows()
        fields = []
        for key, types in self._types_by_key.items():
            arrow_type = next(iter(types)) if len(types) == 1 else pa.string()
            fields.append((clean(key), arrow_type))
        return pa.schema(fields)

    def read(self) -> Iterator[pa.RecordBatch]:
        """The records in batches that all have the final schema."""
        schema = self.schema()
        step = _rows_per_block(len(schema))
        with pa.memory_map(str(self._path)) as file:
            for rows, keys in self._rows_and_keys:
                [batch] = pa.ipc.open_stream(file)
                written = dict(zip(keys, batch.columns, strict=True))
                blank = pa.nulls(rows)
                columns = [written.get(key, blank) for key in self._types_by_key]
                for start in range(0, rows, step):
                    parts = [column[start : start + step] for column in columns]
                    yield pa.record_batch(list(map(_to_type, parts, schema.types)), schema=schema)


def _rows_per_block(columns: int) -> int:
    return max(1, _MAX_BLOCK_CELLS // max(1, columns))


def _keys(records: list[Any]) -> list[str]:
    """The keys of the records, in order of appearance. Raises if one is no object."""
    if set(map(type, records)) != {dict}:
        other = next(record for record in records if not isinstance(record, dict))
        shown = format_value(other)[:40]
        raise invalid_json(f'it holds {shown!r} where a record such as {{"a": 1}} goes')
    return list(dict.fromkeys(chain.from_iterable(records)))


def _to_array(values: list[Any]) -> pa.Array:
    python_types = frozenset(map(type, values)) - {NoneType}
    if python_types in _ARROW_TYPES:
        with suppress(pa.ArrowInvalid, OverflowError, UnicodeEncodeError):
            return pa.array(values, _ARROW_TYPES[python_types])
    return pa.array([clean(format_value(value)) for value in values], pa.string())


def _to_type(cells: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    return as_text(cells) if arrow_type == pa.string() else cells.cast(arrow_type)


def _record_blocks(stream: JsonStream, request: ReadRequest) -> Iterable[list[Any]]:
    """The file's records, in blocks. A file of one object may be a record, or may wrap many."""
    blocks = iter(stream)
    head = list(islice(blocks, 2))
    is_single_value = stream.count == 1 and not stream.is_array
    if not is_single_value or not isinstance(head[0][0], dict):
        return chain(head, blocks)

    document = head[0][0]
    scalar_keys = {key for key, value in document.items() if not isinstance(value, list | dict)}
    has_features = not scalar_keys.isdisjoint(request.wanted)
    if has_features or request.options.format == "jsonl":
        return [[document]]
    records = _unwrap(document)
    return [records] if records else []


def _unwrap(document: JsonObject) -> list[Any]:
    """The records of a single object: those it wraps, those of its columns, or itself."""
    fields = list(document.values())
    lists = [field for field in fields if isinstance(field, list) and field]
    lists_of_records = [field for field in lists if isinstance(field[0], dict)]
    if len(lists_of_records) == 1:
        return lists_of_records[0]
    match document:
        case {"columns": list(names), "data": [list(), *_] as rows}:  # pandas' orient="split"
            return _name_cells(list(map(format_value, names)), rows)
    if not fields:
        return [document]

    flat_lists = [field for field in lists if not isinstance(field[0], list)]
    if len(flat_lists) == len(fields):
        if len(set(map(len, lists))) > 1:
            raise invalid_json("its columns differ in length")
        return _name_cells(list(document), zip(*lists, strict=True))
    if all(isinstance(field, dict) for field in fields):
        return _from_labelled(document)
    has_nested = any(isinstance(field, list | dict) for field in fields)
    has_numbers = any(isinstance(field, int | float) for field in fields)
    if has_nested and not has_numbers:
        raise invalid_json("it is one object of nested values")
    return [document]


def _name_cells(names: list[str], rows: Iterable[Any]) -> list[JsonObject]:
    rows = list(rows)
    width = len(set(names))
    if any(not isinstance(row, list | tuple) or len(row) != width for row in rows):
        raise invalid_json("its rows do not have one value for each column")
    return [dict(zip(names, row, strict=True)) for row in rows]


class _RowSigns(NamedTuple):
    """Signs that an object's keys label rows. The strongest is first, so that tuples compare."""

    labels_count_from_zero: bool
    values_differ_in_type: bool
    labels_start_with_digits: bool


def _from_labelled(document: dict[str, JsonObject]) -> list[JsonObject]:
    """The records of an object of objects. pandas writes columns of rows, or rows of columns."""
    transposed: dict[str, JsonObject] = {}
    for outer, field in document.items():
        for inner, value in field.items():
            transposed.setdefault(inner, {})[outer] = value
    signs = _row_signs(document)
    transposed_signs = _row_signs(transposed)
    if signs == transposed_signs and not signs.labels_count_from_zero:
        raise invalid_json(
            "it is an object of objects, which may be columns or rows. From pandas, use "
            "orient='records'"
        )
    rows = transposed if transposed_signs >= signs else document
    if all(map(str.isdigit, rows)):
        return list(rows.values())
    return [{"": label} | record for label, record in rows.items()]


def _row_signs(rows: dict[str, JsonObject]) -> _RowSigns:
    counting = [str(number) for number in range(len(rows))]
    return _RowSigns(
        labels_count_from_zero=bool(rows) and list(rows) == counting,
        values_differ_in_type=any(map(_mixes_strings_with_others, rows.values())),
        labels_start_with_digits=all(label[:1].isdigit() for label in rows),
    )


def _mixes_strings_with_others(row: JsonObject) -> bool:
    are_strings = {isinstance(value, str) for value in row.values() if value is not None}
    return len(are_strings) > 1
