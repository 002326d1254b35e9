"""Streams the rows of delimited text through Arrow's parser, and keeps count of their lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from models.errors import CellError, GradfitError, InvalidInputError, TooLargeError
from service.reading.cells import Indices, present, raw_bytes, tidy, tidy_all
from service.reading.formats.decoding import wrong_encoding
from service.reading.formats.dialect import Dialect
from service.reading.options import Limits
from service.reading.table import Batch, damaged

_LINE_END = r"\r\n|\r|\n"
_BLOCK_BYTES = 8 * 1024**2
_MOST_CELLS_IN_BLOCK = 64 * 1024**2


@dataclass(frozen=True)
class Body:
    """The data rows of a file. They have `named` cells, or up to `width` with blanks at the end."""

    path: Path
    dialect: Dialect
    skipped_lines: int
    named: int
    width: int


def open_lines(path: Path) -> TextIO:
    # Bad bytes are kept as they are, for Arrow to refuse.
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")


def scan(body: Body, limits: Limits) -> Iterator[Batch]:
    next_line = body.skipped_lines + 1
    with open_lines(body.path) as text:
        source = _Lines(text)
        for cells in _parse(body, limits):
            spans = 1 + _line_breaks(cells)
            lines = next_line + np.cumsum(spans) - spans
            next_line += int(spans.sum())
            # Arrow gives an empty line and a row of bare separators the same cells, and lets an
            # open quote swallow the lines after it. Only the text can tell.
            keep = present(tidy_all(cells[0])).copy()
            if not keep.all() or (spans > 1).any():
                block = source.take(int(lines[0]), int(spans.sum()))
                starts = lines - lines[0]
                for start, span in zip(starts[spans > 1], spans[spans > 1], strict=True):
                    check_quotes(body.dialect, block[start : start + span], lines[0] + start)
                keep[~keep] = [
                    body.dialect.separator in block[start] or bool(tidy(block[start]))
                    for start in starts[~keep].tolist()
                ]
            for extra in cells[body.named :]:
                if (filled := present(tidy_all(extra))).any():
                    raise _long_row(int(lines[filled.argmax()]), body.named)
            yield Batch(cells[: body.named], lines, ~present(cells[body.named - 1])).keep(keep)


class _Lines:
    """Looks up lines of a file, in rising order."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._next = 1

    def take(self, first: int, count: int) -> list[str]:
        skip = first - self._next
        self._next = first + count
        # At the end of the file, an open quote takes in the last line end too.
        return list(islice(chain(self._text, repeat("")), skip, skip + count))


def _parse(body: Body, limits: Limits) -> Iterator[list[pa.Array]]:
    with pa.memory_map(str(body.path)) as mapped:
        content = mapped.read_buffer()
    start = 3 if content[:3].to_pybytes() == b"\xef\xbb\xbf" else 0
    with open_lines(body.path) as text:
        above = islice(text, body.skipped_lines)
        start += sum(len(line.encode(errors="surrogateescape")) for line in above)
    if start >= content.size:
        return
    content = content[start:]
    # Wide tables get larger blocks, since each column of a batch has a fixed cost.
    block = min(max(_BLOCK_BYTES, 16_384 * body.width), 4 * _BLOCK_BYTES)
    block = max(block, 2 * limits.max_cell_bytes)
    _check_padding(content, block, body.width, limits)
    dialect = body.dialect
    try:
        reader = csv.open_csv(
            pa.BufferReader(content),
            csv.ReadOptions(
                column_names=list(map(str, range(body.width))), block_size=block, use_threads=False
            ),
            csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                pad_short_rows=True,
            ),
            csv.ConvertOptions(default_column_type=pa.string()),
        )
        for batch in reader:
            if batch.num_rows:
                yield batch.columns
    except pa.ArrowInvalid as error:
        raise _explain(error, body, limits) from error


def _check_padding(content: pa.Buffer, block: int, width: int, limits: Limits) -> None:
    """Refuse a wide table of mostly empty lines, before Arrow pads each to the full width."""
    if min(block, content.size) * width <= _MOST_CELLS_IN_BLOCK:
        return
    view = np.frombuffer(content, np.uint8)
    line_end = ord("\n") if ord("\n") in view[:block] else ord("\r")
    for start in range(0, len(view), block):
        cells = int(np.count_nonzero(view[start : start + block] == line_end)) * width
        limits.check_size(8 * cells, 8 * _MOST_CELLS_IN_BLOCK)


def _line_breaks(cells: list[pa.Array]) -> Indices:
    """How many line breaks each row has inside its cells."""
    breaks = np.zeros(len(cells[0]), np.intp)
    for column in cells:
        if raw_bytes(column).min(initial=255) <= ord("\r"):
            breaks += pc.count_substring_regex(column, _LINE_END).fill_null(0).to_numpy()
    return breaks


def _explain(error: pa.ArrowInvalid, body: Body, limits: Limits) -> GradfitError:
    message = str(error)
    if "invalid UTF8" in message:
        return wrong_encoding("utf-8")
    if "straddl" in message:
        return TooLargeError(
            "cell_too_large",
            f"A row is longer than the limit of {limits.max_cell_bytes:,} bytes for a cell. If "
            "that is because a quote is never closed, close it or pass quote=none.",
        )
    if match := re.search(r"Row #(\d+): Expected \d+ columns", message):
        with open_lines(body.path) as text:
            records = body.dialect.records(islice(text, body.skipped_lines, None))
            for record in islice(records, int(match[1]) - 1, None):
                return _long_row(body.skipped_lines + record.start + 1, body.named)
    return damaged("text", message)


def _long_row(line: int, expected: int) -> InvalidInputError:
    return _at_line(
        "ragged_rows",
        f"Line {line} has more cells than the {expected} of the table's first row. Quote values "
        "that hold the delimiter, or pass delimiter or skip_rows if those were misjudged.",
    )


def check_quotes(dialect: Dialect, record: list[str], line: int) -> None:
    """Refuse a row that runs over several lines only because of a stray quote."""
    if len(record) > 1 and not dialect.is_well_formed(record):
        raise _at_line(
            "unclosed_quote",
            f"A quote on line {line} is not properly closed, so it swallows the lines after it. "
            "Close it, or pass quote=none if quotes are ordinary characters in this file.",
        )


def _at_line(code: str, detail: str) -> InvalidInputError:
    return InvalidInputError(code, detail, [CellError(message=detail)])
