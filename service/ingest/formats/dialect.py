"""Works out how delimited text is punctuated, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import clevercsv

from service.ingest.dates import is_date
from service.ingest.numbers import is_number, parse_number
from service.ingest.table import Request

# In order of preference: a tab or semicolon on every line is seldom data, and a comma often is.
_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=([\t!-/:-@^|~])"?\s*', re.IGNORECASE)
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
        return self.delimiter or _NO_DELIMITER

    def records(self, lines: Iterable[str], *, strict: bool = False) -> Iterator[Record]:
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
        return (record.cells for record in self.records(lines) if "".join(record.cells).strip())


def declared_delimiter(line: str) -> str | None:
    """The delimiter named by a first line such as `sep=;`, which is there for Excel."""
    return match[1] if (match := _EXCEL_HINT.fullmatch(line)) else None


def detect_dialect(lines: list[str], request: Request, declared: str | None) -> Dialect:
    options = request.options
    given = options.delimiter or declared
    quote, escape = _quoting(lines, given)
    quote = quote if options.quote is None else options.quote
    escape = escape if options.escape is None else options.escape
    # No character has two jobs.
    quote = "" if quote == given or quote == options.escape else quote
    base = Dialect(given, quote or None, None if escape in ("", given, quote) else escape)
    if given:
        return base
    if lines and quote == '"' and _QUOTED_NAMES.fullmatch(lines[0]):
        return replace(base, delimiter=" ")
    text = "".join(lines)
    marks = [mark for mark in _DELIMITERS if mark in text and mark not in (quote, escape)]
    trained = request.trained.delimiter if request.trained else None
    if trained and trained in text and trained not in (quote, escape):
        rows = replace(base, delimiter=trained).rows(lines)
        if any(len(row) > 1 and set(request.wanted) <= set(map(str.strip, row)) for row in rows):
            return replace(base, delimiter=trained)
    fits = {mark: _fit(replace(base, delimiter=mark).rows(lines)) for mark in marks}
    best = max((mark for mark in marks if fits[mark]), key=fits.__getitem__, default=None)
    if best == "," and _is_one_column_of_numbers(base.rows(lines)):
        return base
    if not best and " " not in (quote, escape):
        spaced = replace(base, delimiter=" ")
        if _is_aligned(list(spaced.rows(map(str.strip, lines)))):
            return spaced
    found = replace(base, delimiter=best)
    if best == "\t" and options.quote is None and _lacks_quoting(found, lines):
        return replace(found, quote=None)
    return found


def _lacks_quoting(dialect: Dialect, lines: list[str]) -> bool:
    """Whether quotes are ordinary characters, as they are in much tab-separated text."""
    even = len({line.count("\t") for line in lines if line.strip()}) == 1
    return even and not dialect.is_well_formed(re.sub(r'" +(?=\s)', '"', line) for line in lines)


def _quoting(lines: list[str], delimiter: str | None) -> tuple[str, str]:
    """The quote and escape characters. clevercsv is slow, so it sees only the odd cases."""
    unusual = [line for line in lines if ("'" in line or "\\" in line) and len(line) < 10_000]
    unusual = [line for line in unusual if _UNUSUAL_QUOTING.search(line)]
    if not unusual:
        return '"', ""
    sample = "".join([lines[0][:10_000], *unusual[:10]])
    found = clevercsv.Detector().detect(sample, delimiters=list(delimiter or _DELIMITERS))
    if found and found.quotechar == "'":
        return "'", "\\" if "\\'" in sample else ""
    # A path that ends in a backslash looks like an escape, but leaves the quotes in pairs.
    standard = Dialect(found.delimiter if found else ",")
    return '"', "\\" if '\\"' in sample and not standard.is_well_formed(unusual) else ""


def _fit(rows: Iterator[list[str]]) -> tuple[float, ...]:
    """Rank a delimiter: by how soon its table starts, then how even it is. Empty if none does."""
    widths = [len(row) for row in rows]
    body = widths[len(widths) // 2 :]
    split = [width for width in body if width > 1]
    if not widths or (2 * len(split) < len(body) and widths[0] == 1):
        return ()
    width = Counter(split or widths[:1]).most_common(1)[0][0]
    pairs = enumerate(pairwise([*widths, width]))
    start = next((at for at, pair in pairs if min(pair) >= width), len(widths))
    return -start, widths.count(width) / len(widths)


def _is_one_column_of_numbers(rows: Iterator[list[str]]) -> bool:
    """Whether the commas, of which the header has none, are all inside numbers."""
    cells = (row[0].strip() for row in rows)
    return "," not in next(cells) and all(is_number(cell) for cell in cells if "," in cell)


def _is_aligned(rows: list[list[str]]) -> bool:
    """Whether spaces part the columns, as in the output of scientific programs."""
    if not rows or len(rows[-1]) < 2:
        return False
    width = len(rows[-1])
    words = sum(parse_number(cell, ".") is None for cell in rows[-1])
    if is_date(" ".join(rows[-1])) or any(len(row) != width for row in rows[len(rows) // 2 :]):
        return False
    # A header may have no name for the column of row names.
    if all(len(row) == width for row in rows[len(rows[0]) == width - 1 > 1 :]):
        return words == 0 or 2 < width > words
    return words == 0 and width > 2 and not is_number(" ".join(rows[-1]))
