"""Detects the dialect of delimited text (its delimiter, quote and escape) from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import clevercsv

from service.ingest.formats.base import ReadRequest
from service.ingest.values.dates import is_date
from service.ingest.values.numbers import is_number, parse_number

# In order of preference: a tab or semicolon on every line is seldom data, and a comma often is.
_DELIMITERS = "\t;,|"
_MAX_LINE_LENGTH = 10_000
_NO_DELIMITER = "\x1f"
_SEP_LINE = re.compile(r'"?sep=([\t!-/:-@^|~])"?\s*', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"]*"(?: "[^"]*")+\s*')  # as R's write.table has them
_UNUSUAL_QUOTING = re.compile(r"""\\"[^"]|(?:^|[\t;,|])'[^'\n]*'(?:[\t;,|]|\r?$)""", re.MULTILINE)

csv.field_size_limit(2**31 - 1)  # The reader has a limit of its own, with a better message.


class Record(NamedTuple):
    """A row, and the lines that it spans: from `start` up to `stop`, counted from 0."""

    cells: list[str]
    start: int
    stop: int


@dataclass(frozen=True)
class Dialect:
    """The punctuation of delimited text. A file of one column has no delimiter."""

    delimiter: str | None = ","
    quote: str | None = '"'
    escape: str | None = None

    @property
    def separator(self) -> str:
        """The delimiter to give a parser: for a single column, a character that text lacks."""
        return self.delimiter or _NO_DELIMITER

    def records(self, lines: Iterable[str], *, strict: bool = False) -> Iterator[Record]:
        """Parse lines with Python's reader, which is slow but tells the lines of each row."""
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )
        start = 0
        for cells in reader:
            yield Record(cells, start, reader.line_num)
            start = reader.line_num

    def is_well_formed(self, lines: Iterable[str]) -> bool:
        """Whether every quoted cell is closed, and ends where it is closed."""
        try:
            for _ in self.records(lines, strict=True):
                pass
        except csv.Error:
            return False
        return True

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """The cells of each row that is not blank."""
        return (record.cells for record in self.records(lines) if "".join(record.cells).strip())


def declared_delimiter(line: str) -> str | None:
    """The delimiter named by a first line such as `sep=;`, which is there for Excel."""
    match = _SEP_LINE.fullmatch(line)
    return match[1] if match else None


def detect_dialect(lines: list[str], request: ReadRequest, declared: str | None) -> Dialect:
    """The dialect of these lines. The options, and then a `declared` delimiter, take precedence."""
    options = request.options
    delimiter = options.delimiter or declared
    quote, escape = _detect_quoting(lines, delimiter)
    if options.quote is not None:
        quote = options.quote
    if options.escape is not None:
        escape = options.escape
    # No character can have two roles.
    if quote in (delimiter, options.escape):
        quote = ""
    usable_escape = None if escape in ("", delimiter, quote) else escape
    dialect = Dialect(delimiter, quote or None, usable_escape)
    if delimiter:
        return dialect

    if lines and quote == '"' and _QUOTED_NAMES.fullmatch(lines[0]):
        return replace(dialect, delimiter=" ")
    text = "".join(lines)
    trained = request.trained.delimiter if request.trained else None
    if trained and trained in text and trained not in (quote, escape):
        as_trained = replace(dialect, delimiter=trained)
        if _has_header(as_trained.rows(lines), set(request.wanted)):
            return as_trained

    candidates = [mark for mark in _DELIMITERS if mark in text and mark not in (quote, escape)]
    delimiter = _best_delimiter(candidates, dialect, lines)
    if delimiter == "," and _is_one_column_of_numbers(dialect.rows(lines)):
        return dialect
    if not delimiter and " " not in (quote, escape):
        spaced = replace(dialect, delimiter=" ")
        if _is_space_separated(list(spaced.rows(map(str.strip, lines)))):
            return spaced
    dialect = replace(dialect, delimiter=delimiter)
    if delimiter == "\t" and options.quote is None and _lacks_quoting(dialect, lines):
        return replace(dialect, quote=None)
    return dialect


def _has_header(rows: Iterator[list[str]], names: set[str]) -> bool:
    """Whether a row of several cells holds all these names."""
    return any(len(row) > 1 and names <= {cell.strip() for cell in row} for row in rows)


def _lacks_quoting(dialect: Dialect, lines: list[str]) -> bool:
    """Whether quotes are ordinary characters, as they are in much tab-separated text."""
    tab_counts = {line.count("\t") for line in lines if line.strip()}
    unpadded = (re.sub(r'" +(?=\s)', '"', line) for line in lines)
    return len(tab_counts) == 1 and not dialect.is_well_formed(unpadded)


def _detect_quoting(lines: list[str], delimiter: str | None) -> tuple[str, str]:
    """The quote and escape characters. clevercsv is slow, so it sees only the unusual lines."""
    unusual = [
        line
        for line in lines
        if ("'" in line or "\\" in line)
        and len(line) < _MAX_LINE_LENGTH
        and _UNUSUAL_QUOTING.search(line)
    ]
    if not unusual:
        return '"', ""
    sample = "".join([lines[0][:_MAX_LINE_LENGTH], *unusual[:10]])
    found = clevercsv.Detector().detect(sample, delimiters=list(delimiter or _DELIMITERS))
    if found and found.quotechar == "'":
        quote = "'"
        is_escaped = "\\'" in sample
    else:
        quote = '"'
        # A path that ends in a backslash looks like an escape, but leaves the quotes in pairs.
        standard = Dialect(found.delimiter if found else ",")
        is_escaped = '\\"' in sample and not standard.is_well_formed(unusual)
    return quote, "\\" if is_escaped else ""


def _best_delimiter(candidates: list[str], dialect: Dialect, lines: list[str]) -> str | None:
    scores = {}
    for delimiter in candidates:
        rows = replace(dialect, delimiter=delimiter).rows(lines)
        if score := _score_widths([len(row) for row in rows]):
            scores[delimiter] = score
    return max(scores, key=scores.__getitem__, default=None)


def _score_widths(widths: list[int]) -> tuple[int, float] | None:
    """Rank a delimiter by how soon its table starts, then by how even its rows are.

    None means that it makes no table. The lower half is judged, since titles may fill the upper.
    """
    if not widths:
        return None
    lower_half = widths[len(widths) // 2 :]
    split_widths = [width for width in lower_half if width > 1]
    if widths[0] == 1 and 2 * len(split_widths) < len(lower_half):
        return None
    [(width, _)] = Counter(split_widths or widths[:1]).most_common(1)
    # The table starts with the first two rows in succession that have the full width.
    pairs = enumerate(pairwise([*widths, width]))
    start = next((row for row, pair in pairs if min(pair) >= width), len(widths))
    return -start, widths.count(width) / len(widths)


def _is_one_column_of_numbers(rows: Iterator[list[str]]) -> bool:
    """Whether the commas, of which the header has none, are all inside numbers."""
    cells = (row[0].strip() for row in rows)
    header = next(cells)
    return "," not in header and all(is_number(cell) for cell in cells if "," in cell)


def _is_space_separated(rows: list[list[str]]) -> bool:
    """Whether spaces separate the columns, as in the output of scientific programs."""
    if not rows or len(rows[-1]) < 2:
        return False
    last = rows[-1]
    width = len(last)
    lower_half = rows[len(rows) // 2 :]
    if is_date(" ".join(last)) or any(len(row) != width for row in lower_half):
        return False
    # A header may have no name for the column of row names.
    header_is_one_short = width > 2 and len(rows[0]) == width - 1
    if header_is_one_short:
        rows = rows[1:]

    words = sum(parse_number(cell, ".") is None for cell in last)
    if all(len(row) == width for row in rows):
        return words == 0 or (width > 2 and words < width)
    # Below uneven titles only numbers are convincing, and 1 234 567 is a single one.
    return words == 0 and width > 2 and not is_number(" ".join(last))
