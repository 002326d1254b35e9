"""Parses the rows of delimited text, a piece at a time, and keeps count of lines."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from models.errors import GradfitError, InvalidInputError
from models.threads import in_parallel
from service.ingest.cells import Indices, filled_rows, offsets, present, raw_bytes, tidy, tidy_all
from service.ingest.formats.decoding import wrong_encoding
from service.ingest.formats.dialect import Dialect
from service.ingest.formats.splitting import Piece, Text, at_line, split
from service.ingest.numbers import all_finite
from service.ingest.options import Limits
from service.ingest.table import Batch, damaged

_MOST_CELLS_IN_PIECE = 64 * 1024**2


@dataclass(frozen=True)
class Body:
    """The data rows of a file. They have `named` cells, or up to `width` with blanks at the end."""

    path: Path
    dialect: Dialect
    skipped_lines: int
    named: int
    width: int


def scan(body: Body, limits: Limits, decimals: set[int]) -> Iterator[Batch]:
    """For `decimals`, see `RawTable`."""
    text, line = Text(body.path), body.skipped_lines + 1
    start = text.after_lines(body.skipped_lines)

    def parse(piece: Piece) -> tuple[Batch, int]:
        """The rows, with their lines counted from 0, and the number of lines."""
        lines = text.count_lines(piece.span)
        # A wide table of mostly empty lines would swell as each is padded to the full width.
        limits.check_size(8 * lines * body.width, 8 * _MOST_CELLS_IN_PIECE)
        return _Parser(text, piece, body).read(decimals), lines

    for batch, lines in in_parallel(parse, split(text, start, body.dialect, body.width, limits)):
        assert batch.lines is not None
        yield replace(batch, lines=batch.lines + line)
        line += lines


class _Parser:
    def __init__(self, text: Text, piece: Piece, body: Body) -> None:
        self._text, self._start, self._body = text, piece.span.start, body
        self._content = text.view[piece.span]
        self._has_quotes = piece.has_quotes or bool(body.dialect.escape)

    def read(self, decimals: set[int]) -> Batch:
        body = self._body
        # Each column is picked out of a block in turn, so the block should stay in the cache.
        block = min(max(6 * 1024 * body.width, 256 * 1024), 4 * 1024**2)
        # Only as text does the last column tell a short row from a blank cell.
        cells = self._with_numbers(block, decimals - {body.named - 1})
        if cells is None:
            decimals.clear()  # or every piece might be parsed twice
            cells = self._as_text(block)
        spans = 1 + _line_breaks(cells) if self._has_quotes else np.ones(len(cells[0]), np.intp)
        lines = np.cumsum(spans) - spans
        for extra in cells[body.named :]:
            if (filled := present(tidy_all(extra))).any():
                raise self._long_row(int(lines[filled.argmax()]))
        short = ~present(cells[body.named - 1])
        cells = [tidy_all(column) for column in cells[: body.named]]
        # Arrow gives an empty line and a row of bare separators the same cells.
        if not (keep := filled_rows(cells)).all():
            source = bytes(self._content).splitlines()
            blanks = (source[line].decode() for line in lines[~keep].tolist())
            keep[~keep] = [body.dialect.separator in line or bool(tidy(line)) for line in blanks]
        return Batch(cells, lines, short).keep(keep)

    def _with_numbers(self, block: int, numbers: set[int]) -> list[pa.Array] | None:
        """None unless each cell of these columns is blank or a finite number."""
        with suppress(pa.ArrowInvalid):
            cells = self._parse(block, numbers)
            if all(all_finite(cells[position]) for position in numbers):
                return cells
        return None

    def _as_text(self, block: int) -> list[pa.Array]:
        try:
            return self._parse(block, set())
        except pa.ArrowInvalid as error:
            if block < len(self._content):  # A row may be longer than a block.
                return self._as_text(len(self._content))
            raise self._explain(str(error)) from error

    def _parse(self, block: int, numbers: set[int]) -> list[pa.Array]:
        dialect, names = self._body.dialect, list(map(str, range(self._body.width)))
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(self._content)),
            csv.ReadOptions(column_names=names, block_size=block, use_threads=False),
            csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=self._has_quotes and (dialect.quote or False),
                escape_char=dialect.escape or False,
                newlines_in_values=self._has_quotes,
                ignore_empty_lines=False,
                pad_short_rows=True,
            ),
            csv.ConvertOptions(
                column_types={names[position]: pa.float64() for position in numbers},
                default_column_type=pa.string(),
                null_values=[""],
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _explain(self, message: str) -> GradfitError:
        if "invalid UTF8" in message:
            return wrong_encoding("utf-8")
        lines = (line.decode(errors="replace") for line in bytes(self._content).splitlines(True))
        for record in self._body.dialect.records(lines):
            if len(record.cells) > self._body.width:
                return self._long_row(record.start)
        return damaged("text", message)

    def _long_row(self, line: int) -> InvalidInputError:
        return at_line(
            "ragged_rows",
            f"Line {self._text.line_number(self._start) + line} has more cells than the "
            f"{self._body.named} of the table's first row. Quote values that hold the delimiter, "
            "or pass delimiter or skip_rows if those were misjudged.",
        )


def _line_breaks(cells: list[pa.Array]) -> Indices:
    """How many line breaks each row has inside its cells."""
    breaks = np.zeros(len(cells[0]), np.intp)
    for column in cells:
        if pa.types.is_string(column.type) and raw_bytes(column).min(initial=255) <= ord("\r"):
            content, bounds = raw_bytes(column), offsets(column)
            feeds, returns = content == ord("\n"), content == ord("\r")
            returns[:-1] &= ~feeds[1:]
            breaks += np.diff(np.flatnonzero(feeds | returns).searchsorted(bounds - bounds[0]))
    return breaks
