"""Decodes a stream of JSON values, forgiving what people leave between them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

import orjson

from models.errors import InvalidInputError
from service.ingest.options import Limits

BLOCK_CHARACTERS = 1024**2
# A document that wraps its records has to be decoded whole.
_MOST_DOCUMENT_CHARACTERS = 128 * 1024**2
_GAP = re.compile(r"(?:[\s,]|```[a-z]*|//.*\n)*")
_DECODER = json.JSONDecoder(strict=False)
_DIGITS = bytes.maketrans(b"123456789", b"000000000")


class Values:
    """The items of a top-level array, or else the top-level values, in blocks."""

    def __init__(self, text: TextIO, limits: Limits) -> None:
        self._text = text
        self._limits = limits
        self._buffer = ""
        self._at = 0
        self._lines_passed = 0
        self._refills = 0
        self.count = 0
        self.in_array = self._peek() == "["

    def __iter__(self) -> Iterator[list[Any]]:
        self._at += self.in_array
        while self._has_more():
            refills, block = self._refills, self._decode_many()
            while refills == self._refills and self._has_more():
                block.append(self._decode())
            self.count += len(block)
            yield block
        self._at += 1
        if self.in_array and self._peek():
            raise invalid_json("more follows its closing bracket")

    def _has_more(self) -> bool:
        following = self._peek()
        if self.in_array and not following:
            raise invalid_json("it ends before its closing bracket")
        return following != ("]" if self.in_array else "")

    def _decode_many(self) -> list[Any]:
        """All the buffer's whole records at once, if they are strict JSON. Otherwise none."""
        stop = max(self._buffer.rfind("}," if self.in_array else "}\n") + 1, self._at)
        items = self._buffer[self._at : stop].encode()
        if b"0" * 19 not in items.translate(_DIGITS):  # orjson would round so long a number.
            with suppress(orjson.JSONDecodeError):
                items = items if self.in_array else items.replace(b"}\n", b"}\n,")
                block: list[Any] = orjson.loads(b"[%b]" % items)
                self._at = stop
                return block
        return []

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
                    raise invalid_json(f"line {line}: {error.msg}") from error
            else:
                return value

    def _refill(self) -> bool:
        """Read on, doubling what is held so that a long value is not decoded over and over."""
        self._lines_passed += self._buffer.count("\n", 0, self._at)
        rest = self._buffer[self._at :]
        self._limits.check_size(len(rest), _MOST_DOCUMENT_CHARACTERS)
        more = self._text.read(max(BLOCK_CHARACTERS, len(rest)))
        self._buffer, self._at = rest + more, 0
        self._refills += 1
        return bool(more)


def invalid_json(cause: str) -> InvalidInputError:
    return InvalidInputError("invalid_json", f"The file is not JSON records: {cause}.")
