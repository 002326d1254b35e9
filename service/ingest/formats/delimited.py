"""CSV and its kin, parsed by Arrow. Workbooks and JSON are rewritten as CSV and come here too."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import TextIO

from models.errors import GradfitWarning, InvalidInputError
from service.ingest.cells import excerpt, tidy
from service.ingest.formats.decoding import wrong_encoding
from service.ingest.formats.dialect import Dialect, Record, declared_delimiter, detect_dialect
from service.ingest.formats.layout import find_layout
from service.ingest.formats.scanning import Body, scan
from service.ingest.formats.splitting import Text, escapes_quotes, unclosed_quote
from service.ingest.options import Parsing
from service.ingest.table import RawTable, Request, no_rows

_SAMPLE_ROWS = 60
_MOST_SAMPLE_LINES = 20_000
_SAMPLE_CHARACTERS = 256 * 1024
_LONE_BACKSLASH = re.compile(rb"\\[\w\x80-\xff]")
_BACKSLASH = re.compile(r"\\\\|\\(?=\w)")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read(path: Path, request: Request) -> RawTable:
    skipped, lines = _first_lines(path, request)
    declared = declared_delimiter(lines[0])
    dialect = detect_dialect(lines[1:] if declared else lines, request, declared)
    text = Text(path)
    if request.options.escape is None and escapes_quotes(text, text.after_lines(skipped), dialect):
        dialect = replace(dialect, escape="\\")
    found = {"delimiter": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape}
    row_names = _may_name_rows(lines, dialect, request.trained)
    # A file that escapes its quotes need not escape the backslash of C:\dir or \N.
    lone = dialect.escape == "\\" != request.options.escape and _LONE_BACKSLASH.search(text.view)
    if lone or _needs_rewriting(text, lines, dialect):
        rows = _rewritten(path, dialect, keep_backslashes=bool(lone))
        path, dialect = write_rows(rows, request, "surrogateescape"), Dialect()
    table = read_rows(path, request, dialect, hinted=bool(declared), row_names=row_names)
    table.parsing = table.parsing.model_copy(update=found)
    return table


def write_rows(rows: Iterable[list[str]], request: Request, errors: str = "replace") -> Path:
    """Write rows to a scratch file in the standard dialect."""
    path = request.scratch_file("rows.csv")
    size = 0
    with path.open("w", encoding="utf-8", errors=errors, newline="") as file:
        writer = csv.writer(file)
        for row in rows:
            size += writer.writerow(row)
            request.limits.check_size(size)
    return path


def read_rows(
    path: Path, request: Request, dialect: Dialect, *, hinted: bool = False, row_names: bool = False
) -> RawTable:
    """Open UTF-8 text of a known dialect."""
    skipped, lines = _first_lines(path, request)
    if hinted:
        skipped, lines = skipped + 1, lines[1:]
    records = list(dialect.records(lines))
    if not any(cell.strip() for record in records for cell in record.cells):
        raise no_rows()
    start, has_header, units = find_layout([record.cells for record in records], request)
    top = records[start]
    width = max(len(record.cells) for record in records[start:])
    request.limits.check_width(width)
    header = _names(records[start:], dialect) if has_header else [""] * width
    row_names = row_names and has_header and _lacks_first_name(records[start:])
    header = [""] * row_names + header
    _check_quotes(dialect, lines[top.start : top.stop], skipped + top.start + 1)
    if has_header and any(map(_UNDECODED.search, top.cells)):
        raise wrong_encoding("utf-8")
    first_line = records[start + units].stop if has_header else top.start
    # The spare cell takes a trailing delimiter that only some later row has.
    body = Body(path, dialect, skipped + first_line, len(header), width + 1)
    titles = [tidy(" ".join(record.cells)) for record in records[:start]]
    parsing = Parsing(
        format="csv",
        header=has_header,
        skip_rows=skipped + top.start,
        units_row=bool(units),
        row_names=row_names,
        width=None if has_header else width,
    )
    warnings = list(_warnings([title for title in titles if title], parsing, request))
    decimals: set[int] = set()
    batches = partial(scan, body, request.limits, decimals)
    return RawTable(header, batches, parsing, warnings, decimals)


def _may_name_rows(lines: list[str], dialect: Dialect, trained: Parsing | None) -> bool:
    """A cell too many is more likely a slip, unless the file is in a dialect of R's."""
    is_quoted = len(lines) > 2 and all(line.startswith('"') for line in lines[:3])
    return is_quoted or (trained.row_names if trained else dialect.delimiter in ("\t", " "))


def _names(records: list[Record], dialect: Dialect) -> list[str]:
    """The header's cells. NumPy writes `# x y z`, whose first cell names no column."""
    header, *rows = (record.cells for record in records if record.cells)
    is_longer = bool(rows) and all(len(row) < len(header) for row in rows)
    return header[1:] if (header[0], dialect.delimiter) == ("#", " ") and is_longer else header


def _lacks_first_name(records: list[Record]) -> bool:
    """Whether each row starts with a name of its own, for which the header has no cell."""
    header, *rows = (record.cells for record in records if record.cells)
    return (
        all(len(row) == len(header) + 1 and row[0] for row in rows)
        and any(tidy(row[-1]) for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _open_lines(path: Path) -> TextIO:
    # Bad bytes are kept as they are, for Arrow to refuse.
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")


def _first_lines(path: Path, request: Request) -> tuple[int, list[str]]:
    """The number of lines skipped on request, and a sample of the lines after them."""
    skipped = request.options.skip_rows or 0
    limits = request.limits
    longest = limits.max_cell_bytes + 100 * limits.max_columns + 16 * 1024**2
    lines: list[str] = []
    size = filled = 0
    with _open_lines(path) as text:
        for line in islice(iter(partial(text.readline, longest), ""), skipped, None):
            if len(line) == longest:
                limits.check_cell(longest, f"Line {skipped + len(lines) + 1}")
            lines.append(line)
            size += len(line)
            filled += bool(line.strip(",;\t \r\n"))
            # However long they are, it takes a header and two rows to judge by.
            enough = filled >= _SAMPLE_ROWS or (filled > 2 and size > _SAMPLE_CHARACTERS)
            if enough or len(lines) == _MOST_SAMPLE_LINES:
                break
    if not any(map(tidy, lines)):
        raise no_rows() if skipped else InvalidInputError("empty_file", "The file is empty.")
    return skipped, lines


def _needs_rewriting(text: Text, lines: list[str], dialect: Dialect) -> bool:
    """Arrow knows neither runs of spaces as one delimiter, nor a quote after a space."""
    if dialect.delimiter == " ":
        return text.holds(" ", slice(0, 1)) or any(map(text.holds, ("  ", "\n ", "\r ")))
    spaced = f"{dialect.delimiter} "
    if not dialect.quote or 2 * sum(spaced in line for line in lines) <= len(lines):
        return False
    pattern = f"{re.escape(spaced)}+{re.escape(dialect.quote)}[^{re.escape(dialect.quote)}]"
    return text.holds(dialect.quote) and bool(re.search(pattern.encode(), text.view))


def _rewritten(path: Path, dialect: Dialect, keep_backslashes: bool) -> Iterator[list[str]]:
    with _open_lines(path) as text:
        lines = (line.strip() + "\n" for line in text) if dialect.delimiter == " " else text
        if keep_backslashes:
            lines = (_BACKSLASH.sub(r"\\\\", line) for line in lines)
        ahead, behind = tee(lines)
        for cells, start, stop in dialect.records(ahead):
            _check_quotes(dialect, list(islice(behind, stop - start)), start + 1)
            yield cells


def _check_quotes(dialect: Dialect, record: list[str], line: int) -> None:
    """Refuse a row that runs over several lines only because of a stray quote."""
    if len(record) > 1 and not dialect.is_well_formed(record):
        raise unclosed_quote(line)


def _warnings(titles: list[str], parsing: Parsing, request: Request) -> Iterator[GradfitWarning]:
    if titles:
        yield GradfitWarning(
            code="skipped_lines",
            message=f"The table starts at line {parsing.skip_rows + 1}. What is above it, from "
            f"{excerpt(titles[0])!r} on, was skipped; pass skip_rows to start elsewhere.",
        )
    if parsing.units_row:
        message = "What stands right below the header is units or a rule, and was left out."
        yield GradfitWarning(code="units_row", message=message)
    if parsing.row_names:
        message = "The header is one name short, so the first column was taken for row names."
        yield GradfitWarning(code="row_names", message=message)
    if not parsing.header and request.options.header is None:
        yield GradfitWarning(
            code="no_header",
            message="The first row looks like data, so the columns are named column_1, column_2 "
            "and so on. If it holds their names, pass header=true.",
        )
