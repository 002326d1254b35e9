"""Sizes up a zipped workbook before calamine, which holds a sheet as a full rectangle of cells."""

import re
import zipfile
from collections import Counter
from pathlib import Path

from models.errors import UnsupportedFormatError
from service.reading.options import Format, Limits

_MOST_BYTES = 3 * 1024**3
_XLSX_CELL_BYTES = 32
_ODS_CELL_BYTES = 128

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,7})(\d{1,10})"[^>]*(?<!/)>')
_SHARED_STRING = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,10})<')
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)([ />][^<]*)")
_REPEATED = re.compile(rb'-repeated="(\d{1,20})"')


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


def _ods_size(content: bytes) -> int:
    """Each sheet's rectangle, and its text, once repeated rows and cells are spelt out."""
    size = row = column = last_row = last_column = 0
    row_repeats = 1
    for tag in _ODS_TAG.finditer(content):
        repeats = int(match[1]) if (match := _REPEATED.search(tag[2])) else 1
        if tag[1] == b"table":
            size += last_row * last_column * _ODS_CELL_BYTES
            row = last_row = last_column = 0
        elif tag[1] == b"table-row":
            row, column, row_repeats = row + repeats, 0, repeats
        else:
            column += repeats
            if b"value-type" in tag[2]:
                last_row, last_column = row, max(last_column, column)
                if copies := repeats * row_repeats - 1:
                    end = content.find(b"<table:table-", tag.end())
                    size += copies * ((len(content) if end < 0 else end) - tag.end())
    return size + last_row * last_column * _ODS_CELL_BYTES
