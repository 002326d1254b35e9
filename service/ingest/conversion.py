"""Turns tidy cells into the values of a column whose type and notation are known."""

import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.columns import Column, ColumnType
from service.ingest.cells import (
    MARKED_NUMBER,
    STORED_MARK,
    Indices,
    as_text,
    holds,
    is_marker,
    present,
    unmarked,
    without,
)
from service.ingest.dates import TIMESTAMP, read_date, read_ordinary_dates
from service.ingest.numbers import read_number, read_ordinary_numbers

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "number": pa.float64(),
    "category": pa.string(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "datetime": TIMESTAMP,
}
EXPECTED: dict[ColumnType, str] = {
    "number": "a finite number",
    "category": "a single value",
    "text": "a single value",
    "boolean": "true or false",
    "datetime": "a date",
}
BOOLEAN_WORDS = (
    *(("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("off", "on")),
    *(("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui")),
)
_TRUTH = {
    word: bool(truth)
    for pair in (*BOOLEAN_WORDS, ("0", "1"), ("0.0", "1.0"))
    for truth, word in enumerate(pair)
}
# 2 and 2.0 are one level, because JSON and workbooks cannot tell them apart.
_WHOLE_WITH_POINT = re.compile(r"^(0|-?[1-9][0-9]*)\.0+$")
_NO_ROWS = np.empty(0, np.intp)

Value = float | bool | datetime | str | None


class Converted(NamedTuple):
    """A column's values, and the positions of cells that are null because they did not fit."""

    values: pa.Array
    strays: Indices


def convert_cell(text: str, column: Column) -> Value:
    """Read one tidy cell, or raise ValueError. This defines what `convert` does in bulk."""
    notation = column.notation
    if not text or text in notation.missing:
        return None
    if column.type != "number":
        text = unmarked(text)
    if column.type == "text":
        return text
    if column.type == "category":
        level = _WHOLE_WITH_POINT.sub(r"\1", text) if text.endswith("0") else text
        return None if level in notation.missing else level
    if is_marker(text):
        return None
    if column.type == "number":
        number = read_number(text, notation)
        return None if number in notation.missing_numbers else number
    if column.type == "datetime":
        return read_date(text, notation)
    if text.lower() not in _TRUTH:
        raise ValueError(text)
    return _TRUTH[text.lower()]


def convert(cells: pa.Array, column: Column) -> Converted:
    """Read a column of tidy cells: the ordinary ones in Arrow, the rest by `convert_cell`."""
    notation = column.notation
    if column.type != "number":
        cells = as_text(cells)
        if holds(cells, STORED_MARK.encode()):
            cells = pc.replace_substring_regex(cells, MARKED_NUMBER.pattern, r"\1")
    if pa.types.is_string(cells.type):
        cells = _without_markers(cells, notation.missing)
    match column.type:
        case "text":
            return Converted(cells, _NO_ROWS)
        case "category":
            if holds(cells, b".0"):
                cells = pc.replace_substring_regex(cells, _WHOLE_WITH_POINT.pattern, r"\1")
            return Converted(_without_markers(cells, notation.missing), _NO_ROWS)
        case "number":
            values = read_ordinary_numbers(cells, notation)
        case "datetime":
            values = read_ordinary_dates(cells, notation)
        case "boolean":
            values = pa.nulls(len(cells), pa.bool_())
    values, strays = _fill_in(values, cells, column)
    if column.type == "number":
        values = _without_markers(values, notation.missing_numbers)
    return Converted(values, strays)


def _without_markers(values: pa.Array, markers: tuple[str | float, ...]) -> pa.Array:
    if not markers:
        return values
    return without(values, np.asarray(pc.is_in(values, pa.array(markers, values.type))))


def _fill_in(values: pa.Array, cells: pa.Array, column: Column) -> Converted:
    """Read the cells that have no value yet, each distinct one once."""
    if values.null_count == cells.null_count:
        return Converted(values, _NO_ROWS)
    unread = present(cells) & ~present(values)
    mask = pa.array(unread)
    encoded = cells.filter(mask).cast(pa.string()).dictionary_encode()
    distinct: list[Value] = [None] * len(encoded.dictionary)
    failed = np.zeros(len(distinct), np.bool_)
    for index, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            distinct[index] = convert_cell(text, column)
        except ValueError:
            failed[index] = True
    filled = pa.array(distinct, values.type).take(encoded.indices)
    strays = np.flatnonzero(unread)[failed[encoded.indices.to_numpy()]]
    return Converted(pc.replace_with_mask(values, mask, filled), strays)
