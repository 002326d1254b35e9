"""What calamine does not tell of a zipped workbook, such as how far it would swell in memory."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from models.errors import UnsupportedFormatError
from service.ingest.formats.merges import Merge
from service.ingest.options import Format, Limits

_MOST_BYTES = 3 * 1024**3
_XLSX_CELL_BYTES = 32
_ODS_CELL_BYTES = 128

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,7})(\d{1,10})"[^>]*(?<!/)>')
_SHARED_STRING = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,10})<')
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)([ />][^<]*)")
_REPEATED = re.compile(rb'-repeated="(\d{1,20})"')
_SPANNED = re.compile(rb'number-(rows|columns)-spanned="(\d{1,20})"')


def inspect_archive(path: Path, limits: Limits) -> Format:
    """Tell the kind of workbook, and refuse one that would swell in memory."""
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        limits.check_size(sum(sizes.values()), _MOST_BYTES)

        def read(name: str) -> bytes:
            with archive.open(name) as member:
                return member.read(sizes[name])

        if "content.xml" in sizes:
            limits.check_size(_ods_size(read("content.xml")), _MOST_BYTES)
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
            limits.check_size(_xlsx_size(read(name), lengths), _MOST_BYTES)
        return "xlsx"


def _xlsx_size(sheet: bytes, string_lengths: list[int]) -> int:
    """The rectangle up to the furthest value, and each shared string as often as it is used."""
    columns, last_row = set(), 0
    for cell in _FILLED_CELL.finditer(sheet):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    uses = Counter(int(match[1]) for match in _SHARED_STRING.finditer(sheet))
    text = sum(length * uses[index] for index, length in enumerate(string_lengths))
    return last_row * max(map(_column_number, columns), default=0) * _XLSX_CELL_BYTES + text


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


class _OdsCell(NamedTuple):
    sheet: int
    row: int
    column: int
    """Of the last copy, where a row or a cell is repeated."""
    copies: int
    tag: re.Match[bytes]


def _ods_cells(content: bytes) -> Iterator[_OdsCell]:
    """Those that hold a value."""
    sheet, row, column, row_repeats = -1, -1, -1, 1
    for tag in _ODS_TAG.finditer(content):
        repeats = int(match[1]) if (match := _REPEATED.search(tag[2])) else 1
        if tag[1] == b"table":
            sheet, row = sheet + 1, -1
        elif tag[1] == b"table-row":
            row, column, row_repeats = row + repeats, -1, repeats
        else:
            column += repeats
            if b"value-type" in tag[2]:
                yield _OdsCell(sheet, row, column, repeats * row_repeats, tag)


def _ods_size(content: bytes) -> int:
    """Each sheet's rectangle, and its text, once repeated rows and cells are spelt out."""
    text, heights, widths = 0, Counter[int](), Counter[int]()
    for sheet, row, column, copies, tag in _ods_cells(content):
        heights[sheet], widths[sheet] = row + 1, max(widths[sheet], column + 1)
        if copies > 1:
            end = content.find(b"<table:table-", tag.end())
            text += (copies - 1) * ((len(content) if end < 0 else end) - tag.end())
    return text + sum(heights[sheet] * widths[sheet] for sheet in heights) * _ODS_CELL_BYTES


def ods_merges(path: Path, sheet: int) -> list[Merge]:
    """calamine gives them for the other formats only."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    merges = []
    for cell in _ods_cells(content) if _SPANNED.search(content) else ():
        if cell.sheet == sheet and (spans := dict(_SPANNED.findall(cell.tag[2]))):
            height, width = (int(spans.get(side, 1)) for side in (b"rows", b"columns"))
            merges.append(Merge(cell.row, cell.column, height, width))
    return merges
