"""An incremental JSON decoder, which skips commas, comments and Markdown fences between values."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import orjson

from models.errors import InvalidInputError
from service.ingest.options import Limits

BLOCK_CHARACTERS = 1024**2
# A document that wraps its records has to be decoded whole.
_MAX_DOCUMENT_CHARACTERS = 128 * 1024**2
_BETWEEN_VALUES = re.compile(r"(?:[\s,]|```[a-z]*|//.*\n)*")
_DECODER = json.JSONDecoder(strict=False)
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
# orjson would round an integer of this many digits.
_LONG_INTEGER = b"0" * 19


class JsonStream:
    """The items of a top-level array, or else the top-level values, in lists of about a block."""

    def __init__(self, file: TextIO, limits: Limits) -> None:
        self._file = file
        self._limits = limits
        self._buffer = ""
        self._position = 0
        self._lines_passed = 0
        self._refills = 0
        self.count = 0
        self.is_array = self._peek() == "["

    def __iter__(self) -> Iterator[list[Any]]:
        if self.is_array:
            self._position += 1
        while self._has_more():
            refills = self._refills
            block = self._decode_many()
            # What is left of the buffer is decoded a value at a time, until more has to be read.
            while refills == self._refills and self._has_more():
                block.append(self._decode_one())
            self.count += len(block)
            yield block
        if self.is_array:
            self._position += 1
            if self._peek():
                raise invalid_json("more follows its closing bracket")

    def _has_more(self) -> bool:
        following = self._peek()
        if not self.is_array:
            return bool(following)
        if not following:
            raise invalid_json("it ends before its closing bracket")
        return following != "]"

    def _decode_many(self) -> list[Any]:
        """All the buffer's whole records at once, if they are strict JSON. Otherwise none."""
        record_end = "}," if self.is_array else "}\n"
        stop = max(self._buffer.rfind(record_end) + 1, self._position)
        items = self._buffer[self._position : stop].encode()
        if _LONG_INTEGER in items.translate(_DIGITS_TO_ZEROS):
            return []
        if not self.is_array:
            items = items.replace(b"}\n", b"}\n,")
        try:
            block: list[Any] = orjson.loads(b"[%b]" % items)
        except orjson.JSONDecodeError:
            return []
        self._position = stop
        return block

    def _peek(self) -> str:
        """Move to the next value and return its first character, or nothing at the file's end."""
        while True:
            if gap := _BETWEEN_VALUES.match(self._buffer, self._position):
                self._position = gap.end()
            if self._position < len(self._buffer):
                return self._buffer[self._position]
            if not self._refill():
                return ""

    def _decode_one(self) -> Any:
        while True:
            try:
                value, self._position = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                line = self._lines_passed + error.lineno
                # An error at the very end, or an open string, may only mean that more must be read.
                may_be_cut_off = error.pos > len(self._buffer) - 20 or "Unterminated" in error.msg
                if not may_be_cut_off or not self._refill():
                    raise invalid_json(f"line {line}: {error.msg}") from error
            else:
                return value

    def _refill(self) -> bool:
        """Read on, doubling what is held so that a long value is not decoded over and over."""
        self._lines_passed += self._buffer.count("\n", 0, self._position)
        rest = self._buffer[self._position :]
        self._limits.check_size(len(rest), _MAX_DOCUMENT_CHARACTERS)
        more = self._file.read(max(BLOCK_CHARACTERS, len(rest)))
        self._buffer = rest + more
        self._position = 0
        self._refills += 1
        return bool(more)


def invalid_json(cause: str) -> InvalidInputError:
    return InvalidInputError("invalid_json", f"The file is not JSON records: {cause}.")
