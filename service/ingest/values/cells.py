"""Cells as text: cleaning them, and cheap operations on an Arrow array of them."""

import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time, timedelta
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Indices = NDArray[np.intp]
BoolArray = NDArray[np.bool_]

# Up to here, a float holds every integer exactly.
MAX_EXACT_INTEGER = 2**53
# Surrounds text that was copied from a web page or a chat.
MARKDOWN_FENCE = re.compile(r"```\w*")
# A line of dashes, as Markdown and database shells draw under a header.
HORIZONTAL_RULE = re.compile(r"[-=+:| ]*[-=]{3}[-=+:| ]*")
TOTAL_LABEL = re.compile(r"((grand |sub)?totals?|sum(me|a)?|gesamt(summe)?|итого|合[计計]):?", re.I)
# Workbooks are read by way of text, where their number 1.234 could pass for a grouped 1,234.
# Written as 1.2340e-0 it cannot. The suffix is removed again if the cell is read as a label.
DECIMAL_SUFFIX = "0e-0"
SUFFIXED_DECIMAL = re.compile(rf"^(-?[0-9]{{1,3}}\.[0-9]{{3}}){DECIMAL_SUFFIX}$")

_PADDING = " \t\r\n\v\f\x1a\x85\u2002\u2003\u2009\u200b\u3000\ufeff"
_REPLACEMENTS = {"\0": "", "\xa0": " ", "\u202f": " "}
_REPLACEMENT_TABLE = str.maketrans(_REPLACEMENTS)
# These apply among numbers, dates and booleans only: among words, NA may be North America.
_DEFAULT_MISSING_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"}
    | {"missing", "(blank)", "\\n", "?", "-", "--", "---", "–", "—", ".", "..", "...", "…"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)


def is_missing_marker(text: str) -> bool:
    """Whether this is one of the common ways to write that a value is missing."""
    return text.lower() in _DEFAULT_MISSING_MARKERS


def strip_decimal_suffix(text: str) -> str:
    match = SUFFIXED_DECIMAL.match(text)
    return match[1] if match else text


def format_value(value: object) -> str:
    """Write a value from JSON or a workbook as a clean CSV file would."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float() if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
            return str(int(value))
        case int() | float() | date() | time() | timedelta() | UUID():
            return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def clean(text: str) -> str:
    """Remove invisible differences: padding, NULs, no-break spaces and the Unicode form."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # JSON can hold lone surrogates.
        text = unicodedata.normalize("NFC", text)
    if not text.isprintable():
        text = text.translate(_REPLACEMENT_TABLE)
    return text.strip(_PADDING)


def clean_all(cells: pa.Array) -> pa.Array:
    """`clean` each cell, and make blanks null. Numbers from a typed format stay numbers."""
    if not pa.types.is_string(cells.type):
        return cells
    # A look at all the bytes together is cheap, and usually shows that a step can be skipped.
    content = raw_bytes(cells)
    lowest_byte = content.min(initial=255)
    is_ascii = content.max(initial=0) <= 127
    if lowest_byte == 0 or not is_ascii:
        text = str(content.data, "utf-8", "replace")
        if not unicodedata.is_normalized("NFC", text):
            cells = pc.utf8_normalize(cells, "NFC")
        for old, new in _REPLACEMENTS.items():
            if old in text:
                cells = pc.replace_substring(cells, old, new)
    if lowest_byte <= ord(" ") or not is_ascii:
        cells = pc.utf8_trim(cells, _PADDING)
    bounds = offsets(cells)
    is_blank = bounds[1:] == bounds[:-1]
    return set_null(cells, is_blank)


def as_text(cells: pa.Array) -> pa.Array:
    """Cast to strings. Arrow alone would write a whole float of 11 digits as 1.2e+10."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    return cells.cast(pa.string())


def offsets(cells: pa.Array) -> NDArray[np.int32]:
    """Where each cell of a string array starts, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def raw_bytes(cells: pa.Array) -> NDArray[np.uint8]:
    """The bytes of a string array's cells, end to end and without a copy."""
    bounds = offsets(cells)
    content = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return content[bounds[0] : bounds[-1]]


def may_contain(cells: pa.Array, *texts: bytes) -> bool:
    """Whether a cell may contain one of the texts. False is certain; a match may span two cells."""
    if not pa.types.is_string(cells.type):
        return False
    content = raw_bytes(cells).tobytes()
    # Searching for a single byte is much faster, and usually rules a text out.
    return any(text[:1] in content and text in content for text in texts)


def contains_any(cells: pa.ChunkedArray, characters: str) -> bool:
    """Whether a cell contains one of these characters."""
    encoded = [character.encode() for character in characters]
    return any(may_contain(chunk, *encoded) for chunk in cells.chunks)


def translate_bytes(cells: pa.Array, table: bytes) -> pa.Array:
    """Apply `bytes.translate` to each cell."""
    validity, bounds, content = cells.buffers()
    translated = pa.py_buffer(bytes(content or b"").translate(table))
    buffers = [validity, bounds, translated]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)


def is_present(values: pa.Array) -> BoolArray:
    """A mask of the values that are not null."""
    if not values.null_count:
        return np.ones(len(values), np.bool_)
    return np.asarray(values.is_valid())


def filled_rows(columns: Iterable[pa.Array]) -> BoolArray:
    """A mask of the rows that hold at least one value."""
    filled = np.zeros(1, np.bool_)
    for cells in columns:
        filled = filled | is_present(cells)
        if filled.all():
            break
    return filled


def set_null(values: pa.Array, mask: BoolArray) -> pa.Array:
    """Make the values null where the mask is true."""
    if not mask.any():
        return values
    return pc.if_else(pa.array(mask), pa.scalar(None, values.type), values)


def excerpt(text: str, length: int = 100) -> str:
    """The text, cut short with an ellipsis if it is longer than `length`."""
    return text if len(text) <= length else text[: length - 1] + "…"
