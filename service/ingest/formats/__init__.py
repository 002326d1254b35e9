"""The file formats, and how each is recognised.

A new one needs a reader in `_READERS`, and its first bytes in `_SIGNATURES` if it is binary.
"""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

from models.errors import GradfitWarning, InvalidInputError, UnsupportedFormatError
from service.ingest.formats.base import RawTable, ReadRequest
from service.ingest.formats.columnar.reader import read_arrow, read_parquet
from service.ingest.formats.csv.reader import read_csv
from service.ingest.formats.decoding import decompress, to_utf8
from service.ingest.formats.excel.reader import read_workbook
from service.ingest.formats.json.reader import read_json
from service.ingest.options import Format

_READERS: dict[Format, Callable[[Path, ReadRequest], RawTable]] = {
    "csv": read_csv,
    "json": read_json,
    "jsonl": read_json,
    "xlsx": read_workbook,
    "xls": read_workbook,
    "ods": read_workbook,
    "parquet": read_parquet,
    "arrow": read_arrow,
}
_SIGNATURES: dict[bytes, Format] = {
    rb"PK\x03\x04.{26}mimetype": "ods",
    rb"PK\x03\x04": "xlsx",
    rb"\xd0\xcf\x11\xe0": "xls",
    rb"PAR1[\x00-\x08\x15-\x1f]": "parquet",
    rb"ARROW1\x00|\xff\xff\xff\xff": "arrow",
}
# Pickle protocols 0 and 1 have no header, so they are known by their first instructions.
_PICKLE = rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n(p0\n|q\x00)|\([dl]p0\n|[}\]]q\x00"
_NOT_TABLES = {
    rb"%PDF-": "a PDF document",
    _PICKLE: "a Python pickle, which is never opened",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"SQLite format 3\x00": "an SQLite database",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b": "an archive",
    rb".{257}ustar(\x0000|  \x00)": "an archive",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table\b)": "an HTML or XML document",
}
_JSON_START = re.compile(rb'\s*(```\w*\s*|//.*\n\s*)?(\[\s*(\{\s*["}]|\[|\]\s*$)|\{\s*("|\}))')


def open_table(path: Path, request: ReadRequest) -> RawTable:
    """Recognise a file by its content, and open it with the reader of its format."""
    found: dict[str, object] = {}
    if _first_bytes(path).startswith(b"\x1f\x8b"):
        path = decompress(path, request)
        found["compression"] = "gzip"
    file_format = request.options.format or _binary_format(_first_bytes(path))
    warnings: list[GradfitWarning] = []
    if file_format in (None, "csv", "json", "jsonl"):
        path, encoding, warnings = to_utf8(path, request)
        found["encoding"] = encoding
    if file_format is None:
        file_format = _text_format(_first_bytes(path))

    table = _READERS[file_format](path, request)
    request.limits.check_width(len(table.header))
    table.parsing = table.parsing.model_copy(update=found)
    table.warnings = warnings + table.warnings
    return table


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(1024)
    if not head:
        raise InvalidInputError("empty_file", "The file is empty.")
    return head


def _binary_format(head: bytes) -> Format | None:
    """The format that has this signature, or None for text. Raises for what is no table."""
    for signature, description in _NOT_TABLES.items():
        if re.match(signature, head, re.DOTALL):
            raise UnsupportedFormatError(
                "unsupported_format",
                f"The file is {description}. Send a table as one of {', '.join(_READERS)}.",
            )
    for signature, file_format in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return file_format
    return None


def _text_format(head: bytes) -> Format:
    return "json" if _JSON_START.match(head.removeprefix(codecs.BOM_UTF8)) else "csv"
