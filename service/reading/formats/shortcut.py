"""Parses the regular pieces of a large file with Polars, straight into numbers.

That takes half of Arrow's time, but the text of those cells is lost, and Polars has its own ways
with odd rows. So a piece with anything out of the ordinary is declined, and left to Arrow.
"""

import warnings
from importlib import import_module

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from service.reading.cells import filled_rows, raw_bytes, tidy_all
from service.reading.formats.dialect import Dialect
from service.reading.formats.splitting import Piece, Text, count, lone_returns, windows
from service.reading.numbers import all_finite
from service.reading.table import PlainNumbers

# A smaller file is parsed in less time than Polars takes to load.
SMALLEST_FILE = 24 * 1024**2
_PATIENCE = 3


class Shortcut:
    def __init__(self, text: Text, dialect: Dialect, width: int) -> None:
        self._text, self._dialect, self._width = text, dialect, width
        suits = len(text.view) >= SMALLEST_FILE and not dialect.escape and _polars_runs()
        # Each declined piece is parsed twice, so a file that has many of them stops asking.
        self._patience = _PATIENCE if suits else 0

    def read(self, piece: Piece, lines: int, numbers: PlainNumbers) -> list[pa.Array] | None:
        """The tidy cells of a piece other than the first, which has one row on each line."""
        if self._patience <= 0 or not numbers or not piece.is_regular:
            return None
        cells = self._read(piece, lines, numbers)
        self._patience += 1 if cells else -1
        return cells

    def _read(self, piece: Piece, lines: int, numbers: PlainNumbers) -> list[pa.Array] | None:
        # With the line end before it, so that Polars cannot take it for a compressed file.
        content = bytes(self._text.view[piece.span.start - 1 : piece.span.stop])
        dialect, has_quotes = self._dialect, piece.has_quotes
        if b"\r" in content and lone_returns(content):
            return None
        decimals = {at: kind for at, kind in numbers.items() if kind == pa.float64()}
        if len(decimals) < len(numbers) and any(map(self._has_leading_zeros, windows(content, 2))):
            numbers = decimals
        cells = self._parse(content, numbers, dialect.quote if has_quotes else None)
        if not cells or len(cells[0]) != lines or not all(all_finite(cells[at]) for at in decimals):
            return None
        # Polars pads a short row with nulls, and does not say so.
        if cells[-1].null_count:
            strings = (each for each in cells if has_quotes and each.type == pa.string())
            quoted = sum(count(raw_bytes(each).data, dialect.separator) for each in strings)
            if count(content, dialect.separator) - quoted != lines * (self._width - 1):
                return None
        cells = list(map(tidy_all, cells))
        return cells if filled_rows(cells).all() else None

    def _has_leading_zeros(self, octets: NDArray[np.uint8]) -> bool:
        """Whether a cell may be like 00742, which would pass for a whole number."""
        before, after = octets[:-2], octets[2:]
        starts = (before <= ord(" ")) | (before == ord(self._dialect.separator))
        starts |= before == ord(self._dialect.quote or " ")
        return bool((starts & (octets[1:-1] == ord("0")) & (after - ord("0") < 10)).any())

    def _parse(self, content: bytes, numbers: PlainNumbers, quote: str | None) -> list[pa.Array]:
        import polars as pl

        kinds = {pa.float64(): pl.Float64, pa.int64(): pl.Int64, None: pl.String}
        try:
            frame = pl.read_csv(
                content,
                has_header=False,
                skip_lines=1,
                separator=self._dialect.separator,
                quote_char=quote,
                schema={str(at): kinds[numbers.get(at)] for at in range(self._width)},
                null_values={str(at): "NA" for at in numbers} if b"N" in content else None,
            )
        except pl.exceptions.PolarsError:
            return []
        columns = (column.chunk(0) for column in frame.rechunk().to_arrow().columns)
        return [
            each if at in numbers else each.cast(pa.string()) for at, each in enumerate(columns)
        ]


def _polars_runs() -> bool:
    """On a processor without AVX2, Polars warns as it loads, and crashes later."""
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            import_module("polars")
    except RuntimeWarning:
        return False
    return True
