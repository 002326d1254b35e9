"""Parses the data rows of delimited text with Arrow, a chunk at a time, and numbers their lines."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from models.data.threads import in_parallel
from models.errors import CellError, GradfitError, InvalidInputError
from service.ingest.formats.base import Batch, damaged
from service.ingest.formats.csv.chunker import Chunk, MappedText, split_into_chunks
from service.ingest.formats.csv.dialect import Dialect
from service.ingest.formats.decoding import wrong_encoding
from service.ingest.options import Limits
from service.ingest.values.cells import (
    BoolArray,
    Indices,
    clean,
    clean_all,
    filled_rows,
    is_present,
    offsets,
    raw_bytes,
)
from service.ingest.values.numbers import all_finite

_MAX_CHUNK_CELLS = 64 * 1024**2
_CELL_BYTES = 8
# Arrow picks each column out of a block in turn, so a block should stay in the processor's cache.
_BLOCK_BYTES_PER_COLUMN = 6 * 1024
_MIN_BLOCK_BYTES = 256 * 1024
_MAX_BLOCK_BYTES = 4 * 1024**2


@dataclass(frozen=True)
class CsvBody:
    """The part of a text file that holds its data rows."""

    path: Path
    dialect: Dialect
    skipped_lines: int
    columns: int
    max_cells: int
    """A row may have more cells than the table has columns, if those at its end are blank."""


def parse_body(body: CsvBody, limits: Limits, float_columns: set[int]) -> Iterator[Batch]:
    """The rows, in a batch for each chunk. `RawTable` explains `float_columns`."""
    text = MappedText(body.path)
    start = text.after_lines(body.skipped_lines)

    def parse(chunk: Chunk) -> tuple[Batch, int]:
        """The chunk's rows, with their lines counted from 0, and its number of lines."""
        line_count = text.count_lines(chunk.span)
        # Each line is padded to the full width, so even empty lines can take too much memory.
        cell_count = line_count * body.max_cells
        limits.check_size(_CELL_BYTES * cell_count, _CELL_BYTES * _MAX_CHUNK_CELLS)
        return _ChunkParser(text, chunk, body).read(float_columns), line_count

    chunks = split_into_chunks(text, start, body.dialect, body.max_cells, limits)
    first_line = body.skipped_lines + 1
    for batch, line_count in in_parallel(parse, chunks):
        assert batch.lines is not None
        yield replace(batch, lines=batch.lines + first_line)
        first_line += line_count


class _ChunkParser:
    """The parser of one chunk."""

    def __init__(self, text: MappedText, chunk: Chunk, body: CsvBody) -> None:
        self._text = text
        self._start = chunk.span.start
        self._body = body
        self._content = text.view[chunk.span]
        self._has_quotes = chunk.has_quotes or bool(body.dialect.escape)

    def read(self, float_columns: set[int]) -> Batch:
        body = self._body
        last_column = body.columns - 1
        block_size = max(_BLOCK_BYTES_PER_COLUMN * body.max_cells, _MIN_BLOCK_BYTES)
        block_size = min(block_size, _MAX_BLOCK_BYTES)
        # The last column stays text: among floats, an absent cell and a blank one are both null.
        cells = self._parse_with_floats(block_size, float_columns - {last_column})
        if cells is None:
            float_columns.clear()  # Otherwise every later chunk might be parsed twice too.
            cells = self._parse_as_text(block_size)

        lines = self._first_lines(cells)
        for extra in cells[body.columns :]:
            has_value = is_present(clean_all(extra))
            if has_value.any():
                raise self._long_row_error(int(lines[has_value.argmax()]))
        is_short = ~is_present(cells[last_column])
        cells = [clean_all(column) for column in cells[: body.columns]]
        return Batch(cells, lines, is_short).filter(self._is_row(cells, lines))

    def _first_lines(self, cells: list[pa.Array]) -> Indices:
        """The line of the chunk on which each row starts."""
        if not self._has_quotes:
            return np.arange(len(cells[0]), dtype=np.intp)
        heights = 1 + _count_line_breaks(cells)
        return np.cumsum(heights) - heights

    def _is_row(self, cells: list[pa.Array], lines: Indices) -> BoolArray:
        """False for empty lines. Arrow gives them the same cells as a row of bare separators."""
        is_row = filled_rows(cells)
        if not is_row.all():
            source = bytes(self._content).splitlines()
            separator = self._body.dialect.separator
            texts = [source[line].decode() for line in lines[~is_row].tolist()]
            is_row[~is_row] = [separator in text or bool(clean(text)) for text in texts]
        return is_row

    def _parse_with_floats(self, block_size: int, floats: set[int]) -> list[pa.Array] | None:
        """The cells, or None unless each cell of the `floats` columns is blank or finite."""
        with suppress(pa.ArrowInvalid):
            cells = self._parse(block_size, floats)
            if all(all_finite(cells[position]) for position in floats):
                return cells
        return None

    def _parse_as_text(self, block_size: int) -> list[pa.Array]:
        try:
            return self._parse(block_size, set())
        except pa.ArrowInvalid as error:
            if block_size < len(self._content):  # A row may be longer than a block.
                return self._parse_as_text(len(self._content))
            raise self._explain(str(error)) from error

    def _parse(self, block_size: int, floats: set[int]) -> list[pa.Array]:
        dialect = self._body.dialect
        names = [str(position) for position in range(self._body.max_cells)]
        quote = dialect.quote if self._has_quotes else None
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(self._content)),
            csv.ReadOptions(column_names=names, block_size=block_size, use_threads=False),
            csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=self._has_quotes,
                ignore_empty_lines=False,
                pad_short_rows=True,
            ),
            csv.ConvertOptions(
                column_types={names[position]: pa.float64() for position in floats},
                default_column_type=pa.string(),
                null_values=[""],
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _explain(self, message: str) -> GradfitError:
        """Turn an error of Arrow's into one that names the cause and the line."""
        if "invalid UTF8" in message:
            return wrong_encoding("utf-8")
        raw_lines = bytes(self._content).splitlines(keepends=True)
        lines = (line.decode(errors="replace") for line in raw_lines)
        for record in self._body.dialect.records(lines):
            if len(record.cells) > self._body.max_cells:
                return self._long_row_error(record.start)
        return damaged("text", message)

    def _long_row_error(self, line_in_chunk: int) -> InvalidInputError:
        line = self._text.line_number(self._start) + line_in_chunk
        detail = (
            f"Line {line} has more cells than the {self._body.columns} of the table's first row. "
            "Quote values that hold the delimiter, or pass delimiter or skip_rows if those were "
            "misjudged."
        )
        return InvalidInputError("ragged_rows", detail, [CellError(message=detail)])


def _count_line_breaks(cells: list[pa.Array]) -> Indices:
    """How many line breaks each row has inside its cells."""
    breaks = np.zeros(len(cells[0]), np.intp)
    for column in cells:
        if not pa.types.is_string(column.type):
            continue
        content = raw_bytes(column)
        if content.min(initial=255) > ord("\r"):
            continue
        is_feed = content == ord("\n")
        is_return = content == ord("\r")
        is_return[:-1] &= ~is_feed[1:]  # CR LF is one break.
        break_offsets = np.flatnonzero(is_feed | is_return)
        bounds = offsets(column)
        breaks += np.diff(break_offsets.searchsorted(bounds - bounds[0]))
    return breaks
