"""Cells as text: tidied one at a time or a column at a time, by the same rules."""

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

EXACT_INTEGERS = 2**53
FENCE = re.compile(r"```\w*")  # of Markdown, around text that was copied from a page or a chat
RULE = re.compile(r"[-=+:| ]*[-=]{3}[-=+:| ]*")  # as Markdown and database shells draw
# Follows a workbook's stored 1.234, so that it can never be taken for 1,234. Labels shed it.
STORED_MARK = "0e-0"
MARKED_NUMBER = re.compile(rf"^(-?[0-9]{{1,3}}\.[0-9]{{3}}){STORED_MARK}$")
_PADDING = " \t\r\n\v\f\x1a\x85\u2002\u2003\u2009\u200b\u3000\ufeff"
_REPLACED = {"\0": "", "\xa0": " ", "\u202f": " "}
_TRANSLATION = str.maketrans(_REPLACED)

# Among numbers, dates and booleans only: among words, NA may be North America.
_USUAL_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"}
    | {"missing", "(blank)", "\\n", "?", "-", "--", "---", "–", "—", ".", "..", "...", "…"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)


def is_marker(text: str) -> bool:
    """Whether this is one of the usual ways to write that a value is missing."""
    return text.lower() in _USUAL_MARKERS


def unmarked(text: str) -> str:
    return found[1] if (found := MARKED_NUMBER.match(text)) else text


def spell(value: object) -> str:
    """Write a value from JSON or a workbook as a clean CSV file would."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float() if value.is_integer() and abs(value) <= EXACT_INTEGERS:
            return str(int(value))
        case int() | float() | date() | time() | timedelta() | UUID():
            return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def tidy(text: str) -> str:
    """Remove differences that the eye cannot see."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    if not text.isprintable():
        text = text.translate(_TRANSLATION)
    return text.strip(_PADDING)


def tidy_all(cells: pa.Array) -> pa.Array:
    """`tidy` each cell, and make blanks null. Numbers from a typed format stay numbers."""
    if not pa.types.is_string(cells.type):
        return cells
    content = raw_bytes(cells)
    lowest, highest = content.min(initial=255), content.max(initial=0)
    if lowest == 0 or highest > 127:
        # One look at all the cells together is far quicker than mending each.
        text = str(content.data, "utf-8", "replace")
        if not unicodedata.is_normalized("NFC", text):
            cells = pc.utf8_normalize(cells, "NFC")
        for old, new in _REPLACED.items():
            cells = pc.replace_substring(cells, old, new) if old in text else cells
    if lowest <= ord(" ") or highest > 127:
        cells = pc.utf8_trim(cells, _PADDING)
    bounds = offsets(cells)
    return without(cells, bounds[1:] == bounds[:-1])


def as_text(cells: pa.Array) -> pa.Array:
    """Spell out stored numbers. Arrow alone would write a whole float of 11 digits as 1.2e+10."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    return cells.cast(pa.string())


def offsets(cells: pa.Array) -> NDArray[np.int32]:
    """Where each cell of a string array starts, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def raw_bytes(cells: pa.Array) -> NDArray[np.uint8]:
    """The cells' bytes, end to end. A glance at them often saves a pass over each cell."""
    bounds = offsets(cells)
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def holds(cells: pa.Array, *texts: bytes) -> bool:
    """Whether any cell may hold one of these texts. False is certain."""
    content = raw_bytes(cells).tobytes() if pa.types.is_string(cells.type) else b""
    # One byte is found much sooner than two.
    return any(text[:1] in content and text in content for text in texts)


def holds_any(cells: pa.ChunkedArray, marks: str) -> bool:
    return any(holds(chunk, *map(str.encode, marks)) for chunk in cells.chunks)


def translated(cells: pa.Array, table: bytes) -> pa.Array:
    """`bytes.translate` each cell."""
    validity, bounds, content = cells.buffers()
    buffers = [validity, bounds, pa.py_buffer(bytes(content or b"").translate(table))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)


def present(values: pa.Array) -> BoolArray:
    if not values.null_count:
        return np.ones(len(values), np.bool_)
    return np.asarray(values.is_valid())


def filled_rows(columns: Iterable[pa.Array]) -> BoolArray:
    """Mark the rows that hold a value, looking at no more columns than it takes."""
    filled = np.zeros(1, np.bool_)
    for cells in columns:
        if (filled := filled | present(cells)).all():
            break
    return filled


def without(values: pa.Array, unwanted: BoolArray) -> pa.Array:
    """Make the unwanted values null."""
    if not unwanted.any():
        return values
    return pc.if_else(pa.array(unwanted), pa.scalar(None, values.type), values)


def excerpt(text: str, length: int = 100) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
