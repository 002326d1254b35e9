"""JSON records and JSON Lines, decoded one record at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from models.errors import InvalidInputError
from service.reading.cells import spell
from service.reading.formats.decoding import wrong_encoding
from service.reading.formats.delimited import write_rows
from service.reading.formats.dialect import Dialect
from service.reading.formats.scanning import Body, scan
from service.reading.options import Limits, Parsing
from service.reading.table import Batch, RawTable, Request, no_rows

_BLOCK_CHARACTERS = 1024**2
# A document that wraps its records has to be decoded whole.
_MOST_DOCUMENT_CHARACTERS = 128 * 1024**2
_GAP = re.compile(r"(?:[\s,]|```[a-z]*|//.*\n)*")
_DECODER = json.JSONDecoder(strict=False)


def read(path: Path, request: Request) -> RawTable:
    positions: dict[str, int] = {}

    def cells(record: object) -> list[str]:
        if not isinstance(record, dict):
            raise _invalid(
                f'it holds {spell(record)[:40]!r} where a record such as {{"a": 1}} goes'
            )
        for key in record:
            positions.setdefault(key, len(positions))
        request.limits.check_width(len(positions))
        return [spell(record.get(key)) for key in positions] or [""]

    try:
        with path.open(encoding="utf-8-sig") as text:
            values = _Values(text, request.limits)
            rows = write_rows(map(cells, _records(values)), request)
    except UnicodeDecodeError as error:
        raise wrong_encoding("utf-8") from error
    except (RecursionError, ValueError) as error:
        raise _invalid("a value is nested too deeply, or is too long a number") from error
    if not positions:
        raise no_rows()
    body = Body(rows, Dialect(), 0, len(positions), len(positions))

    def batches() -> Iterator[Batch]:
        return (Batch(batch.cells) for batch in scan(body, request.limits))

    parsing = Parsing(format="jsonl" if values.count > 1 and not values.in_array else "json")
    return RawTable(list(positions), batches, parsing)


class _Values:
    """The items of a top-level array, or else the top-level values."""

    def __init__(self, text: TextIO, limits: Limits) -> None:
        self._text = text
        self._limits = limits
        self._buffer = ""
        self._at = 0
        self._lines_passed = 0
        self.count = 0
        self.in_array = self._peek() == "["

    def __iter__(self) -> Iterator[Any]:
        self._at += self.in_array
        while (following := self._peek()) != ("]" if self.in_array else ""):
            if not following:
                raise _invalid("it ends before its closing bracket")
            self.count += 1
            yield self._decode()
        self._at += 1
        if self.in_array and self._peek():
            raise _invalid("more follows its closing bracket")

    def _peek(self) -> str:
        while True:
            if gap := _GAP.match(self._buffer, self._at):
                self._at = gap.end()
            if self._at < len(self._buffer) or not self._refill():
                return self._buffer[self._at : self._at + 1]

    def _decode(self) -> Any:
        while True:
            try:
                value, self._at = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                line = self._lines_passed + error.lineno
                # Only a fault at the very end, or an open string, can be the buffer's doing.
                cut = error.pos > len(self._buffer) - 20 or "Unterminated" in error.msg
                if not (cut and self._refill()):
                    raise _invalid(f"line {line}: {error.msg}") from error
            else:
                return value

    def _refill(self) -> bool:
        """Read on, doubling what is held so that a long value is not decoded over and over."""
        self._lines_passed += self._buffer.count("\n", 0, self._at)
        rest = self._buffer[self._at :]
        self._limits.check_size(len(rest), _MOST_DOCUMENT_CHARACTERS)
        more = self._text.read(max(_BLOCK_CHARACTERS, len(rest)))
        self._buffer, self._at = rest + more, 0
        return bool(more)


def _records(values: _Values) -> Iterator[object]:
    stream = iter(values)
    head = list(islice(stream, 2))
    if len(head) == 1 and not values.in_array and isinstance(head[0], dict):
        return _unwrap(head[0])
    return chain(head, stream)


def _unwrap(document: dict[str, Any]) -> Iterator[object]:
    """The records of a lone object: those it wraps, those of its columns, or itself."""
    fields = list(document.values())
    lists = [field for field in fields if isinstance(field, list) and field]
    if len(wrapped := [field for field in lists if isinstance(field[0], dict)]) == 1:
        return iter(wrapped[0])
    if fields and len(lists) == len(fields) and not any(isinstance(f[0], list) for f in lists):
        if len(set(map(len, lists))) > 1:
            raise _invalid("its columns differ in length")
        return (dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True))
    if any(isinstance(field, list | dict) for field in fields) and not any(
        isinstance(field, int | float) for field in fields
    ):
        raise _invalid("it is one object of nested values. From pandas, use orient='records'")
    return iter([document])


def _invalid(cause: str) -> InvalidInputError:
    return InvalidInputError("invalid_json", f"The file is not JSON records: {cause}.")
