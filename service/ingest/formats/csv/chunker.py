"""Cuts delimited text into chunks of whole rows, which can be parsed in parallel."""

import codecs
import mmap
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.errors import CellError, InvalidInputError, TooLargeError
from service.ingest.formats.csv.dialect import Dialect
from service.ingest.options import Limits

MAX_CHUNK_BYTES = 24 * 1024**2
MIN_CHUNK_BYTES = 1024**2
# Each column of a batch has a fixed cost, so a chunk should hold tens of thousands of rows.
_CHUNK_BYTES_PER_COLUMN = 192 * 1024
_WINDOW_BYTES = 512 * 1024
_END = 2**62


class MappedText:
    """A file of UTF-8, mapped into memory. Offsets count from after its byte order mark."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        bom = codecs.BOM_UTF8
        self._start = len(bom) if self._mapped[: len(bom)] == bom else 0
        self.view = memoryview(self._mapped)[self._start :]

    def contains(self, text: str | None, span: slice = slice(0, _END)) -> bool:
        if text is None:
            return False
        found = self._mapped.find(text.encode(), self._start + span.start, self._start + span.stop)
        return found >= 0

    def line_end(self, offset: int, escape: str | None = None) -> int:
        """Where the line that holds this byte ends, and the next one starts."""
        unescaped = f"(?<!{re.escape(escape)})" if escape else ""
        line_break = re.compile(rf"{unescaped}(?:\r\n?|\n)".encode())
        found = line_break.search(self.view, offset)
        return found.end() if found else len(self.view)

    def after_lines(self, lines: int) -> int:
        """The offset after this many lines from the top."""
        offset = 0
        for _ in range(lines):
            offset = self.line_end(offset)
        return offset

    def count_lines(self, span: slice) -> int:
        """How many lines start in a span."""
        content = self.view[span]
        lines = _count_line_feeds(content)
        if self.contains("\r", span):
            lines += _count_lone_returns(content)
        last_line_is_open = bytes(content[-1:]) not in (b"", b"\r", b"\n")
        return lines + 1 if last_line_is_open else lines

    def line_number(self, offset: int) -> int:
        return self.count_lines(slice(0, offset + 1))


def _windows(content: memoryview, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
    """The bytes in parts so small that NumPy's temporary arrays stay in the processor's cache."""
    octets = np.frombuffer(content, np.uint8)
    for start in range(0, len(octets), _WINDOW_BYTES):
        yield octets[start : start + _WINDOW_BYTES + overlap]


def _count_line_feeds(content: memoryview) -> int:
    return sum(int(np.count_nonzero(window == ord("\n"))) for window in _windows(content))


def _count_lone_returns(content: memoryview) -> int:
    """How many lines end in CR alone."""
    count = 1 if bytes(content[-1:]) == b"\r" else 0
    for window in _windows(content, overlap=1):
        is_lone = (window[:-1] == ord("\r")) & (window[1:] != ord("\n"))
        count += int(np.count_nonzero(is_lone))
    return count


class Chunk(NamedTuple):
    """A span of a file's bytes that starts and ends between rows."""

    span: slice
    has_quotes: bool


def split_into_chunks(
    text: MappedText, start: int, dialect: Dialect, width: int, limits: Limits
) -> Iterator[Chunk]:
    """Cut the text from `start` on, for a table of `width` columns."""
    full_size = max(width * _CHUNK_BYTES_PER_COLUMN, 4 * MIN_CHUNK_BYTES)
    full_size = min(full_size, MAX_CHUNK_BYTES)
    # The first chunk is smaller, because nothing else can start until types are guessed from it.
    size = max(full_size // 8, MIN_CHUNK_BYTES)
    while start < len(text.view):
        # The last chunk is never tiny, so that a footer stays with the rows above it.
        is_last = len(text.view) - start < 1.5 * size
        stop = len(text.view) if is_last else text.line_end(start + size, dialect.escape)
        has_quotes = text.contains(dialect.quote, slice(start, stop))
        if has_quotes and not _quotes_are_paired(text.view[start:stop], dialect):
            stop = _extend_past_quotes(text, start, stop, dialect)
        if stop - start > 2 * (MAX_CHUNK_BYTES + limits.max_cell_bytes):
            raise TooLargeError(
                "cell_too_large",
                f"A row is longer than the limit of {limits.max_cell_bytes:,} bytes for a cell. If "
                "that is because a quote is never closed, close it or pass quote=none.",
            )
        yield Chunk(slice(start, stop), has_quotes)
        start = stop
        size = full_size


def escapes_quotes(text: MappedText, start: int, dialect: Dialect) -> bool:
    """Whether more of the text is well quoted if a backslash is taken for an escape."""
    if not dialect.quote or "\\" in (dialect.delimiter, dialect.quote):
        return False
    # Searching for a single byte is much faster, and usually settles it.
    if not text.contains("\\") or not text.contains("\\" + dialect.quote):
        return False
    plain = _well_quoted_pattern(dialect, strict=True)
    escaped = _well_quoted_pattern(replace(dialect, escape="\\"), strict=True)
    return _match_end(plain, text.view, start) < _match_end(escaped, text.view, start)


def _quotes_are_paired(chunk: memoryview, dialect: Dialect) -> bool:
    """Whether quotes alternately open and close whole cells. Far faster than a pattern."""
    if not dialect.quote or dialect.escape:
        return False
    content = np.frombuffer(chunk, np.uint8)
    quotes = np.flatnonzero(content == ord(dialect.quote))
    if len(quotes) % 2:
        return False
    is_boundary = np.zeros(256, np.bool_)
    is_boundary[list(f"{dialect.quote}{dialect.separator}\r\n".encode())] = True
    before_opening = content.take(quotes[::2] - 1, mode="clip")
    after_closing = content.take(quotes[1::2] + 1, mode="clip")
    return bool(is_boundary[before_opening].all() and is_boundary[after_closing].all())


def _extend_past_quotes(text: MappedText, start: int, stop: int, dialect: Dialect) -> int:
    """Move the end of a chunk on until it is outside any quoted cell."""
    well_quoted = _well_quoted_pattern(dialect)
    quoted_cell = re.compile(_quoted_cell_pattern(dialect).encode(), re.DOTALL)
    while True:
        open_quote = _match_end(well_quoted, text.view, start, stop)
        if open_quote >= stop:
            return stop
        cell = quoted_cell.match(text.view, open_quote)
        if not cell:
            raise unclosed_quote(text.line_number(open_quote))
        start = cell.end()
        stop = text.line_end(start, dialect.escape)


def _match_end(pattern: re.Pattern[bytes], view: memoryview, start: int, stop: int = _END) -> int:
    match = pattern.match(view, start, stop)
    return match.end() if match else start


def _quoted_cell_pattern(dialect: Dialect, *, within_line: bool = False) -> str:
    """A pattern for a quoted cell that ends at its closing quote.

    One that stays `within_line` may also have more text after that quote, or run to the end.
    """
    quote = re.escape(dialect.quote or "")
    escape = re.escape(dialect.escape or "")
    literal_quote = f"{quote}{quote}|{escape}." if escape else f"{quote}{quote}"
    if within_line:
        plain = rf"[^{quote}{escape}\r\n]*+"
        end = rf"(?:{quote}|\Z)"
    else:
        plain = f"[^{quote}{escape}]*+"
        end = rf"{quote}(?![^{re.escape(dialect.separator)}\r\n])"
    return f"{quote}{plain}(?:(?:{literal_quote}){plain})*+{end}"


def _well_quoted_pattern(dialect: Dialect, *, strict: bool = False) -> re.Pattern[bytes]:
    """A pattern that matches up to the first quote that is not properly closed.

    Within one line such a mistake moves no rows, and so it passes unless this is `strict`.
    """
    quote = re.escape(dialect.quote or "")
    escape = re.escape(dialect.escape or "")
    unquoted_text = f"[^{quote}{escape}]++"
    quote_inside_cell = rf"(?<=[^{re.escape(dialect.separator)}\r\n]){quote}"
    choices = [unquoted_text, quote_inside_cell, _quoted_cell_pattern(dialect)]
    if escape:
        choices.append(f"{escape}.?")
    if not strict:
        choices.append(_quoted_cell_pattern(dialect, within_line=True))
    return re.compile(f"(?:{'|'.join(choices)})*+".encode(), re.DOTALL)


def unclosed_quote(line: int) -> InvalidInputError:
    detail = (
        f"A quote on line {line} is not properly closed, so it swallows the lines after it. "
        "Close it, or pass quote=none if quotes are ordinary characters in this file."
    )
    return InvalidInputError("unclosed_quote", detail, [CellError(message=detail)])
