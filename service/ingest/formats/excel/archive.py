"""Reads from a zipped workbook what calamine does not tell: its size in memory, and ODS merges."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from models.errors import UnsupportedFormatError
from service.ingest.formats.excel.merges import Merge
from service.ingest.options import Format, Limits

_MAX_WORKBOOK_BYTES = 3 * 1024**3
# What one cell of a sheet takes in memory, whether or not it has a value.
_XLSX_CELL_BYTES = 32
_ODS_CELL_BYTES = 128

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,7})(\d{1,10})"[^>]*(?<!/)>')
_SHARED_STRING = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,10})<')
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)([ />][^<]*)")
_REPEATED = re.compile(rb'-repeated="(\d{1,20})"')
_SPANNED = re.compile(rb'number-(rows|columns)-spanned="(\d{1,20})"')


def inspect_archive(path: Path, limits: Limits) -> Format:
    """Return the workbook's format, and refuse one that would take too much memory."""
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        limits.check_size(sum(sizes.values()), _MAX_WORKBOOK_BYTES)

        def read(name: str) -> bytes:
            with archive.open(name) as member:
                return member.read(sizes[name])

        if "content.xml" in sizes:
            limits.check_size(_ods_size(read("content.xml")), _MAX_WORKBOOK_BYTES)
            return "ods"
        sheets = [name for name in sizes if name.startswith("xl/worksheets/")]
        if not sheets:
            raise UnsupportedFormatError(
                "unsupported_format",
                "The file is a zip archive but not a workbook. Send the table itself, or gzip it.",
            )
        shared = read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in sizes else b""
        lengths = [len(item) for item in re.split(rb"</(?:\w+:)?si>", shared)]
        for name in sheets:
            limits.check_size(_xlsx_size(read(name), lengths), _MAX_WORKBOOK_BYTES)
        return "xlsx"


def _xlsx_size(sheet: bytes, string_lengths: list[int]) -> int:
    """A sheet's bytes in memory: the rectangle of its values, and each use of a shared string."""
    columns = set()
    last_row = 0
    for cell in _FILLED_CELL.finditer(sheet):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    uses = Counter(int(match[1]) for match in _SHARED_STRING.finditer(sheet))
    text = sum(length * uses[index] for index, length in enumerate(string_lengths))
    last_column = max(map(_column_number, columns), default=0)
    return last_row * last_column * _XLSX_CELL_BYTES + text


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


class _OdsCell(NamedTuple):
    """A cell of an ODS file. If it or its row is repeated, the position is the last copy's."""

    sheet: int
    row: int
    column: int
    copies: int
    tag: re.Match[bytes]


def _ods_cells(content: bytes) -> Iterator[_OdsCell]:
    """The cells that hold a value."""
    sheet = row = column = -1
    row_repeats = 1
    for tag in _ODS_TAG.finditer(content):
        name, attributes = tag.groups()
        repeated = _REPEATED.search(attributes)
        repeats = int(repeated[1]) if repeated else 1
        if name == b"table":
            sheet += 1
            row = -1
        elif name == b"table-row":
            row += repeats
            row_repeats = repeats
            column = -1
        else:
            column += repeats
            if b"value-type" in attributes:
                yield _OdsCell(sheet, row, column, repeats * row_repeats, tag)


def _ods_size(content: bytes) -> int:
    """A workbook's bytes in memory: each sheet's rectangle, and the text of repeated cells."""
    heights = Counter[int]()
    widths = Counter[int]()
    text = 0
    for sheet, row, column, copies, tag in _ods_cells(content):
        heights[sheet] = row + 1
        widths[sheet] = max(widths[sheet], column + 1)
        if copies > 1:
            end = content.find(b"<table:table-", tag.end())
            if end < 0:
                end = len(content)
            text += (copies - 1) * (end - tag.end())
    cells = sum(heights[sheet] * widths[sheet] for sheet in heights)
    return cells * _ODS_CELL_BYTES + text


def ods_merges(path: Path, sheet: int) -> list[Merge]:
    """The merged cells of a sheet of an ODS file."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if not _SPANNED.search(content):
        return []
    merges = []
    for cell in _ods_cells(content):
        if cell.sheet != sheet:
            continue
        if spans := dict(_SPANNED.findall(cell.tag[2])):
            height = int(spans.get(b"rows", 1))
            width = int(spans.get(b"columns", 1))
            merges.append(Merge(cell.row, cell.column, height, width))
    return merges
