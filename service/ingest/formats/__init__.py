"""The file formats. A new one is a module with a reader, and a line in each table below."""

import re
from collections.abc import Callable
from pathlib import Path

from models.errors import GradfitWarning, InvalidInputError, UnsupportedFormatError
from service.ingest.formats import columnar, delimited, records, workbook
from service.ingest.formats.decoding import decompress, to_utf8
from service.ingest.options import Format
from service.ingest.table import RawTable, Request

_READERS: dict[Format, Callable[[Path, Request], RawTable]] = {
    "csv": delimited.read,
    "json": records.read,
    "jsonl": records.read,
    "xlsx": workbook.read,
    "xls": workbook.read,
    "ods": workbook.read,
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_arrow,
}
_SIGNATURES: dict[bytes, Format] = {
    rb"PK\x03\x04.{26}mimetype": "ods",
    rb"PK\x03\x04": "xlsx",
    rb"\xd0\xcf\x11\xe0": "xls",
    rb"PAR1[\x00-\x08\x15-\x1f]": "parquet",
    rb"ARROW1\x00|\xff\xff\xff\xff": "arrow",
}
# Protocols 0 and 1 have no header, so they are known by their first instructions.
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


def open_table(path: Path, request: Request) -> RawTable:
    """Recognise a file by its content, and open it."""
    found: dict[str, object] = {}
    if _head(path).startswith(b"\x1f\x8b"):
        path, found["compression"] = decompress(path, request), "gzip"
    kind = request.options.format or _binary_format(_head(path))
    warnings: list[GradfitWarning] = []
    if kind in (None, "csv", "json", "jsonl"):
        path, found["encoding"], warnings = to_utf8(path, request)
        text = _head(path).removeprefix(b"\xef\xbb\xbf")
        kind = kind or ("json" if _JSON_START.match(text) else "csv")
    assert kind is not None
    table = _READERS[kind](path, request)
    request.limits.check_width(len(table.header))
    table.parsing = table.parsing.model_copy(update=found)
    table.warnings[:0] = warnings
    return table


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        if head := file.read(1024):
            return head
    raise InvalidInputError("empty_file", "The file is empty.")


def _binary_format(head: bytes) -> Format | None:
    for signature, description in _NOT_TABLES.items():
        if re.match(signature, head, re.DOTALL):
            raise UnsupportedFormatError(
                "unsupported_format",
                f"The file is {description}. Send a table as one of {', '.join(_READERS)}.",
            )
    matching = (kind for mark, kind in _SIGNATURES.items() if re.match(mark, head, re.DOTALL))
    return next(matching, None)
