"""Cuts delimited text into pieces of whole rows, which can be parsed side by side."""

import mmap
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.errors import CellError, InvalidInputError, TooLargeError
from service.ingest.formats.dialect import Dialect
from service.ingest.options import Limits

_BOM = b"\xef\xbb\xbf"
LARGEST_PIECE = 24 * 1024**2
SMALLEST_PIECE = 1024**2
_WINDOW_BYTES = 512 * 1024


class Text:
    """A file of UTF-8, mapped into memory."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._first = len(_BOM) if self._mapped[: len(_BOM)] == _BOM else 0
        self.view = memoryview(self._mapped)[self._first :]

    def holds(self, mark: str | None, span: slice = slice(0, 2**62)) -> bool:
        start, stop = span.start + self._first, span.stop + self._first
        return mark is not None and self._mapped.find(mark.encode(), start, stop) >= 0

    def line_end(self, at: int, escape: str | None = None) -> int:
        """Where the line that holds this byte ends, and the next one starts."""
        unescaped = f"(?<!{re.escape(escape)})" if escape else ""
        found = re.compile(rf"{unescaped}(?:\r\n?|\n)".encode()).search(self.view, at)
        return found.end() if found else len(self.view)

    def after_lines(self, lines: int) -> int:
        at = 0
        for _ in range(lines):
            at = self.line_end(at)
        return at

    def count_lines(self, span: slice) -> int:
        """How many lines start in a span."""
        content = self.view[span]
        ended = _count(content, "\n") + (_lone_returns(content) if self.holds("\r", span) else 0)
        return ended + (bytes(content[-1:]) not in b"\r\n")

    def line_number(self, at: int) -> int:
        return self.count_lines(slice(0, at + 1))


def _windows(content: bytes | memoryview, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
    """The bytes in parts so small that NumPy's temporary arrays stay in the processor's cache."""
    octets = np.frombuffer(content, np.uint8)
    return (
        octets[at : at + _WINDOW_BYTES + overlap] for at in range(0, len(octets), _WINDOW_BYTES)
    )


def _count(content: bytes | memoryview, mark: str) -> int:
    return sum(int(np.count_nonzero(each == ord(mark))) for each in _windows(content))


def _lone_returns(content: bytes | memoryview) -> int:
    """How many lines end in CR alone."""
    pairs = ((each[:-1] == ord("\r")) & (each[1:] != ord("\n")) for each in _windows(content, 1))
    return sum(int(np.count_nonzero(each)) for each in pairs) + (bytes(content[-1:]) == b"\r")


class Piece(NamedTuple):
    span: slice
    has_quotes: bool


def split(text: Text, start: int, dialect: Dialect, width: int, limits: Limits) -> Iterator[Piece]:
    """Pieces of tens of thousands of rows, since each column of a batch has a fixed cost.

    The first is smaller, because nothing else can start until types are guessed from it.
    """
    usual = min(max(width * 192 * 1024, 4 * SMALLEST_PIECE), LARGEST_PIECE)
    size = max(usual // 8, SMALLEST_PIECE)
    while start < len(text.view):
        # The last piece is never tiny, so that notes at the foot stay with the rows above them.
        is_last = len(text.view) - start < 1.5 * size
        stop = len(text.view) if is_last else text.line_end(start + size, dialect.escape)
        has_quotes = text.holds(dialect.quote, slice(start, stop))
        if has_quotes and not _is_paired(text.view[start:stop], dialect):
            stop = _close_quotes(text, start, stop, dialect)
        if stop - start > 2 * (LARGEST_PIECE + limits.max_cell_bytes):
            raise TooLargeError(
                "cell_too_large",
                f"A row is longer than the limit of {limits.max_cell_bytes:,} bytes for a cell. If "
                "that is because a quote is never closed, close it or pass quote=none.",
            )
        yield Piece(slice(start, stop), has_quotes)
        start, size = stop, usual


def escapes_quotes(text: Text, start: int, dialect: Dialect) -> bool:
    """Whether more of the text is well quoted if a backslash is taken for an escape."""
    if not dialect.quote or "\\" in (dialect.delimiter, dialect.quote) or not text.holds("\\"):
        return False
    readings = (dialect, replace(dialect, escape="\\"))
    plain, escaped = (_sound_cells(each, strict=True) for each in readings)
    return text.holds("\\" + dialect.quote) and (
        _reach(plain, text.view, start) < _reach(escaped, text.view, start)
    )


def _is_paired(piece: memoryview, dialect: Dialect) -> bool:
    """Whether quotes open and close whole cells by turns. Far quicker than `_sound_cells`."""
    content, quote = np.frombuffer(piece, np.uint8), ord(dialect.quote or "\0")
    borders = np.zeros(256, np.bool_)
    borders[[quote, *f"{dialect.separator}\r\n".encode()]] = True
    quotes = np.flatnonzero(content == quote)
    if len(quotes) % 2 or dialect.escape:
        return False
    before, after = quotes[::2] - 1, quotes[1::2] + 1
    return all(borders[content.take(beside, mode="clip")].all() for beside in (before, after))


def _close_quotes(text: Text, start: int, stop: int, dialect: Dialect) -> int:
    """Move the end of a piece on until it is outside any quoted cell."""
    sound, quoted = _sound_cells(dialect), re.compile(_quoted_cell(dialect).encode(), re.DOTALL)
    while (start := _reach(sound, text.view, start, stop)) < stop:
        if not (cell := quoted.match(text.view, start)):
            raise unclosed_quote(text.line_number(start))
        start, stop = cell.end(), text.line_end(cell.end(), dialect.escape)
    return stop


def _reach(pattern: re.Pattern[bytes], view: memoryview, start: int, stop: int = 2**62) -> int:
    return found.end() if (found := pattern.match(view, start, stop)) else start


def _quoted_cell(dialect: Dialect, barred: str = "", end: str | None = None) -> str:
    """A pattern for a cell that holds none of `barred`, and by default ends where it is closed."""
    quote, escape = re.escape(dialect.quote or ""), re.escape(dialect.escape or "")
    plain, pair = f"[^{quote}{escape}{barred}]*+", quote * 2 + (f"|{escape}." if escape else "")
    end = end or rf"{quote}(?![^{re.escape(dialect.separator)}\r\n])"
    return f"{quote}{plain}(?:(?:{pair}){plain})*+{end}"


def _sound_cells(dialect: Dialect, *, strict: bool = False) -> re.Pattern[bytes]:
    """Matches up to the first quote that is not properly closed.

    Within one line such a slip moves no rows, and so it passes unless this is `strict`.
    """
    quote, escape = re.escape(dialect.quote or ""), re.escape(dialect.escape or "")
    inside_cell = rf"(?<=[^{re.escape(dialect.separator)}\r\n]){quote}"
    choices = [f"[^{quote}{escape}]++", inside_cell, _quoted_cell(dialect)]
    if escape:
        choices.append(f"{escape}.?")
    if not strict:
        choices.append(_quoted_cell(dialect, r"\r\n", rf"(?:{quote}|\Z)"))
    return re.compile(f"(?:{'|'.join(choices)})*+".encode(), re.DOTALL)


def unclosed_quote(line: int) -> InvalidInputError:
    return at_line(
        "unclosed_quote",
        f"A quote on line {line} is not properly closed, so it swallows the lines after it. "
        "Close it, or pass quote=none if quotes are ordinary characters in this file.",
    )


def at_line(code: str, detail: str) -> InvalidInputError:
    return InvalidInputError(code, detail, [CellError(message=detail)])
