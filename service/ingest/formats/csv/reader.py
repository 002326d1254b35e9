"""Opens delimited text: finds its dialect and header, and leaves the rows to the parser.

Workbooks are rewritten as CSV and opened here too, and so is text that Arrow cannot parse.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import TextIO

from models.errors import GradfitWarning, InvalidInputError
from service.ingest.formats.base import RawTable, ReadRequest, no_rows
from service.ingest.formats.csv.chunker import MappedText, escapes_quotes, unclosed_quote
from service.ingest.formats.csv.dialect import Dialect, Record, declared_delimiter, detect_dialect
from service.ingest.formats.csv.layout import find_layout
from service.ingest.formats.csv.parser import CsvBody, parse_body
from service.ingest.formats.decoding import wrong_encoding
from service.ingest.options import Parsing
from service.ingest.values.cells import clean, excerpt

_SAMPLE_ROWS = 60
_SAMPLE_CHARACTERS = 256 * 1024
_MAX_SAMPLE_LINES = 20_000
_LITERAL_BACKSLASH = re.compile(rb"\\[\w\x80-\xff]")
_BACKSLASH_TO_KEEP = re.compile(r"\\\\|\\(?=\w)")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def read_csv(path: Path, request: ReadRequest) -> RawTable:
    """Open UTF-8 text of an unknown dialect."""
    options = request.options
    skipped, lines = _sample_lines(path, request)
    declared = declared_delimiter(lines[0])
    dialect = detect_dialect(lines[1:] if declared else lines, request, declared)
    text = MappedText(path)
    if options.escape is None and escapes_quotes(text, text.after_lines(skipped), dialect):
        dialect = replace(dialect, escape="\\")
    found = {"delimiter": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape}
    allow_row_names = _may_have_row_names(lines, dialect, request.trained)

    # A file that escapes its quotes need not escape the backslash of C:\dir or \N.
    escape_is_guessed = dialect.escape == "\\" and options.escape != "\\"
    keep_backslashes = escape_is_guessed and bool(_LITERAL_BACKSLASH.search(text.view))
    if keep_backslashes or _needs_rewriting(text, lines, dialect):
        rows = _parse_in_python(path, dialect, keep_backslashes)
        path = write_rows(rows, request, errors="surrogateescape")
        dialect = Dialect()
    table = open_rows(
        path, request, dialect, has_sep_line=bool(declared), allow_row_names=allow_row_names
    )
    table.parsing = table.parsing.model_copy(update=found)
    return table


def write_rows(rows: Iterable[list[str]], request: ReadRequest, errors: str = "replace") -> Path:
    """Write rows to a scratch file in the standard dialect."""
    path = request.scratch_file("rows.csv")
    size = 0
    with path.open("w", encoding="utf-8", errors=errors, newline="") as file:
        writer = csv.writer(file)
        for row in rows:
            size += writer.writerow(row)
            request.limits.check_size(size)
    return path


def open_rows(
    path: Path,
    request: ReadRequest,
    dialect: Dialect,
    *,
    has_sep_line: bool = False,
    allow_row_names: bool = False,
) -> RawTable:
    """Open UTF-8 text of a known dialect."""
    skipped, lines = _sample_lines(path, request)
    if has_sep_line:
        skipped += 1
        lines = lines[1:]
    records = list(dialect.records(lines))
    if not any(cell.strip() for record in records for cell in record.cells):
        raise no_rows()
    layout = find_layout([record.cells for record in records], request)
    title_records = records[: layout.start]
    table_records = records[layout.start :]
    top = table_records[0]
    width = max(len(record.cells) for record in table_records)
    request.limits.check_width(width)
    _check_quotes(dialect, lines[top.start : top.stop], skipped + top.start + 1)

    has_row_names = False
    if layout.has_header:
        if any(map(_UNDECODED_BYTE.search, top.cells)):
            raise wrong_encoding("utf-8")
        header = _header_cells(table_records, dialect)
        has_row_names = allow_row_names and _has_row_names(table_records)
        if has_row_names:
            header = ["", *header]
        first_data_line = table_records[layout.subheader_rows].stop
    else:
        header = [""] * width
        first_data_line = top.start

    parsing = Parsing(
        format="csv",
        header=layout.has_header,
        skip_rows=skipped + top.start,
        units_row=bool(layout.subheader_rows),
        row_names=has_row_names,
        width=None if layout.has_header else width,
    )
    warnings = list(_layout_warnings(title_records, parsing, request))
    # The spare cell takes a trailing delimiter that only some later row has.
    body = CsvBody(path, dialect, skipped + first_data_line, len(header), max_cells=width + 1)
    float_columns: set[int] = set()
    batches = partial(parse_body, body, request.limits, float_columns)
    return RawTable(header, batches, parsing, warnings, float_columns)


def _may_have_row_names(lines: list[str], dialect: Dialect, trained: Parsing | None) -> bool:
    """Whether the dialect is one that R writes. Elsewhere a cell too many is likely a mistake."""
    if len(lines) > 2 and all(line.startswith('"') for line in lines[:3]):
        return True
    if trained:
        return trained.row_names
    return dialect.delimiter in ("\t", " ")


def _has_row_names(records: list[Record]) -> bool:
    """Whether each row starts with a distinct name, for which the header has no cell."""
    header, *rows = (record.cells for record in records if record.cells)
    return (
        all(len(row) == len(header) + 1 and row[0] for row in rows)
        and any(clean(row[-1]) for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _header_cells(records: list[Record], dialect: Dialect) -> list[str]:
    """The header's cells. NumPy writes `# x y z`, whose first cell names no column."""
    header, *rows = (record.cells for record in records if record.cells)
    is_comment = header[0] == "#" and dialect.delimiter == " "
    if is_comment and rows and all(len(row) < len(header) for row in rows):
        return header[1:]
    return header


def _open_lines(path: Path) -> TextIO:
    # Bad bytes are kept as they are, for Arrow to refuse.
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")


def _sample_lines(path: Path, request: ReadRequest) -> tuple[int, list[str]]:
    """The number of lines skipped on request, and the first lines after them."""
    skipped = request.options.skip_rows or 0
    limits = request.limits
    max_length = limits.max_cell_bytes + 100 * limits.max_columns + 16 * 1024**2
    lines: list[str] = []
    characters = 0
    filled_lines = 0
    with _open_lines(path) as file:
        all_lines = iter(partial(file.readline, max_length), "")
        for line in islice(all_lines, skipped, None):
            if len(line) == max_length:
                limits.check_cell(max_length, f"Line {skipped + len(lines) + 1}")
            lines.append(line)
            characters += len(line)
            if line.strip(",;\t \r\n"):
                filled_lines += 1
            # However long the lines are, it takes a header and two rows to judge by.
            is_large = filled_lines > 2 and characters > _SAMPLE_CHARACTERS
            if is_large or filled_lines >= _SAMPLE_ROWS or len(lines) == _MAX_SAMPLE_LINES:
                break
    if any(map(clean, lines)):
        return skipped, lines
    if skipped:
        raise no_rows()
    raise InvalidInputError("empty_file", "The file is empty.")


def _needs_rewriting(text: MappedText, lines: list[str], dialect: Dialect) -> bool:
    """Whether the text has what Arrow cannot parse: runs of spaces, or a quote after a space."""
    if dialect.delimiter == " ":
        starts_with_space = text.contains(" ", slice(0, 1))
        return starts_with_space or any(map(text.contains, ("  ", "\n ", "\r ")))
    padded_delimiter = f"{dialect.delimiter} "
    padded_lines = sum(padded_delimiter in line for line in lines)
    if not dialect.quote or 2 * padded_lines <= len(lines):
        return False
    quote = re.escape(dialect.quote)
    padded_quote = f"{re.escape(padded_delimiter)}+{quote}[^{quote}]"
    return text.contains(dialect.quote) and bool(re.search(padded_quote.encode(), text.view))


def _parse_in_python(path: Path, dialect: Dialect, keep_backslashes: bool) -> Iterator[list[str]]:
    with _open_lines(path) as file:
        lines: Iterable[str] = file
        if dialect.delimiter == " ":
            lines = (line.strip() + "\n" for line in lines)
        if keep_backslashes:
            lines = (_BACKSLASH_TO_KEEP.sub(r"\\\\", line) for line in lines)
        to_parse, to_check = tee(lines)
        for record in dialect.records(to_parse):
            record_lines = list(islice(to_check, record.stop - record.start))
            _check_quotes(dialect, record_lines, record.start + 1)
            yield record.cells


def _check_quotes(dialect: Dialect, record_lines: list[str], line_number: int) -> None:
    """Refuse a row that runs over several lines only because a quote is not closed."""
    if len(record_lines) > 1 and not dialect.is_well_formed(record_lines):
        raise unclosed_quote(line_number)


def _layout_warnings(
    title_records: list[Record], parsing: Parsing, request: ReadRequest
) -> Iterator[GradfitWarning]:
    titles = (clean(" ".join(record.cells)) for record in title_records)
    if first_title := next(filter(None, titles), None):
        yield GradfitWarning(
            code="skipped_lines",
            message=f"The table starts at line {parsing.skip_rows + 1}. What is above it, from "
            f"{excerpt(first_title)!r} on, was skipped; pass skip_rows to start elsewhere.",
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
