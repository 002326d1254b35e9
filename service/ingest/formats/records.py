"""JSON records and JSON Lines, turned into columns a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import Any

import pyarrow as pa

from service.ingest.cells import as_text, spell, tidy
from service.ingest.formats.columnar import table_of_batches
from service.ingest.formats.decoding import wrong_encoding
from service.ingest.formats.json_values import Values, invalid_json
from service.ingest.options import Limits
from service.ingest.table import RawTable, Request, no_rows

_MOST_CELLS_IN_BLOCK = 1024**2
_ARROW_TYPES = {
    frozenset[type](): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def read(path: Path, request: Request) -> RawTable:
    blocks = _Blocks(request.scratch_file("blocks"), request.limits)
    try:
        with path.open(encoding="utf-8-sig") as text:
            values = Values(text, request.limits)
            blocks.write(_records(values, request))
    except UnicodeDecodeError as error:
        raise wrong_encoding("utf-8") from error
    except (RecursionError, ValueError) as error:
        raise invalid_json("a value is nested too deeply, or is too long a number") from error
    has_lines = values.count > 1 and not values.in_array
    return table_of_batches(
        "jsonl" if has_lines else "json", blocks.schema(), blocks.read, request.limits
    )


class _Blocks:
    """The last record may add a column or change its type, so the others wait in a file."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path, self._limits = path, limits
        self._types: dict[str, set[pa.DataType]] = {}
        self._written: list[tuple[int, list[str]]] = []

    def write(self, blocks: Iterable[list[Any]]) -> None:
        with pa.OSFile(str(self._path), "wb") as file:
            for block in blocks:
                keys = _keys(block)
                self._limits.check_width(len(self._types.keys() | keys))
                step = max(1, _MOST_CELLS_IN_BLOCK // (len(keys) or 1))
                for start in range(0, len(block), step):
                    self._write(block[start : start + step], keys, file)
                    self._limits.check_size(file.tell())

    def _write(self, records: list[dict[str, Any]], keys: list[str], file: pa.OSFile) -> None:
        columns = [_column([record.get(key) for record in records]) for key in keys]
        for key, cells in zip(keys, columns, strict=True):
            self._types.setdefault(key, set()).update({cells.type} - {pa.null()})
        batch = pa.record_batch(columns, names=[""] * len(keys))
        with pa.ipc.new_stream(file, batch.schema) as stream:
            stream.write_batch(batch)
        self._written.append((len(records), keys))

    def schema(self) -> pa.Schema:
        """A column whose type changes from block to block is read as text."""
        if not self._types:
            raise no_rows()
        types = (
            next(iter(each)) if len(each) == 1 else pa.string() for each in self._types.values()
        )
        return pa.schema(zip(map(tidy, self._types), types, strict=True))

    def read(self) -> Iterator[pa.RecordBatch]:
        schema = self.schema()
        step = max(1, _MOST_CELLS_IN_BLOCK // len(schema))
        with pa.memory_map(str(self._path)) as file:
            for rows, keys in self._written:
                [batch] = pa.ipc.open_stream(file)
                held, blank = dict(zip(keys, batch.columns, strict=True)), pa.nulls(rows)
                for start in range(0, rows, step):
                    columns = (held.get(key, blank)[start : start + step] for key in self._types)
                    yield pa.record_batch(list(map(_as, columns, schema.types)), schema=schema)


def _keys(records: list[Any]) -> list[str]:
    if set(map(type, records)) != {dict}:
        odd = spell(next(record for record in records if not isinstance(record, dict)))
        raise invalid_json(f'it holds {odd[:40]!r} where a record such as {{"a": 1}} goes')
    return list(dict.fromkeys(chain.from_iterable(records)))


def _column(values: list[Any]) -> pa.Array:
    if (kind := _ARROW_TYPES.get(frozenset(map(type, values)) - {NoneType})) is not None:
        with suppress(pa.ArrowInvalid, OverflowError, UnicodeEncodeError):
            return pa.array(values, kind)
    return pa.array([tidy(spell(value)) for value in values], pa.string())


def _as(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return as_text(cells) if kind == pa.string() else cells.cast(kind)


def _records(values: Values, request: Request) -> Iterator[list[Any]]:
    blocks = iter(values)
    head = list(islice(blocks, 2))
    if values.count == 1 and not values.in_array and isinstance(head[0][0], dict):
        lone = head[0][0]
        cells = {name for name, value in lone.items() if not isinstance(value, list | dict)}
        is_record = request.options.format == "jsonl" or bool(cells & set(request.wanted))
        return filter(None, [[lone] if is_record else _unwrap(lone)])
    return chain(head, blocks)


def _unwrap(document: dict[str, Any]) -> list[Any]:
    """The records of a lone object: those it wraps, those of its columns, or itself."""
    fields = list(document.values())
    lists = [field for field in fields if isinstance(field, list) and field]
    if len(wrapped := [field for field in lists if isinstance(field[0], dict)]) == 1:
        return wrapped[0]
    match document:
        case {"columns": list(names), "data": [list(), *_] as rows}:  # pandas' orient="split"
            return _named(list(map(spell, names)), rows)
    if fields and len(lists) == len(fields) and not any(isinstance(f[0], list) for f in lists):
        if len(set(map(len, lists))) > 1:
            raise invalid_json("its columns differ in length")
        return _named(list(document), zip(*lists, strict=True))
    if fields and all(isinstance(field, dict) for field in fields):
        return _from_labelled(document)
    if any(isinstance(field, list | dict) for field in fields) and not any(
        isinstance(field, int | float) for field in fields
    ):
        raise invalid_json("it is one object of nested values")
    return [document]


def _named(names: list[str], rows: Iterable[Any]) -> list[dict[str, Any]]:
    rows = list(rows)
    if any(not isinstance(row, list | tuple) or len(row) != len(set(names)) for row in rows):
        raise invalid_json("its rows do not have one value for each column")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _from_labelled(document: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """An object of objects: pandas writes columns of labelled rows, or on request the reverse."""
    turned: dict[str, dict[str, Any]] = {}
    for outer, field in document.items():
        for inner, value in field.items():
            turned.setdefault(inner, {})[outer] = value
    as_turned, as_it_is = _looks_like_rows(turned), _looks_like_rows(document)
    if as_turned == as_it_is and not as_turned[0]:
        raise invalid_json(
            "it is an object of objects, which may be columns or rows. From pandas, use "
            "orient='records'"
        )
    rows = turned if as_turned >= as_it_is else document
    if all(map(str.isdigit, rows)):
        return list(rows.values())
    return [{"": label} | record for label, record in rows.items()]


def _looks_like_rows(rows: dict[str, dict[str, Any]]) -> tuple[bool, bool, bool]:
    """Signs, the strongest first: labels that count, types that differ, labels like numbers."""
    counted = len(rows) > 0 and all(label == str(at) for at, label in enumerate(rows))
    texts = (
        {isinstance(cell, str) for cell in row.values() if cell is not None}
        for row in rows.values()
    )
    return counted, any(len(each) > 1 for each in texts), all(label[:1].isdigit() for label in rows)
