"""The casting rules: how a cell becomes a value, once its column's type and notation are known.

`RULES` has one entry for each column type, and every way in goes through it: `cast` for the cells
of a file, `cast_json` for JSON values, and `recast` for a stored column of another type.
"""

import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.data.schema import Column, ColumnType, Notation
from models.errors import MAX_REPORTED, CellError, InvalidInputError
from service.ingest.values.ambiguity import ambiguous_numbers
from service.ingest.values.cells import (
    DECIMAL_SUFFIX,
    SUFFIXED_DECIMAL,
    Indices,
    as_text,
    clean,
    clean_all,
    excerpt,
    format_value,
    is_missing_marker,
    is_present,
    may_contain,
    set_null,
    strip_decimal_suffix,
)
from service.ingest.values.dates import TIMESTAMP, read_common_dates, read_date
from service.ingest.values.numbers import (
    is_currency,
    parse_number,
    read_common_numbers,
    read_number,
)

Value = float | bool | datetime | str | None

BOOLEAN_WORDS = (
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("off", "on"),
    ("falsch", "wahr"),
    ("nein", "ja"),
    ("faux", "vrai"),
    ("non", "oui"),
)
_FALSE_WORDS = {"0", "0.0", *(false for false, _ in BOOLEAN_WORDS)}
_TRUE_WORDS = {"1", "1.0", *(true for _, true in BOOLEAN_WORDS)}
# 2 and 2.0 are one level, because JSON and workbooks cannot tell them apart.
_WHOLE_WITH_POINT = re.compile(r"^(0|-?[1-9][0-9]*)\.0+$")
_PLAIN_INTEGER = re.compile(r"^(?:0|-?[1-9][0-9]*)$")
# Fewer JSON values than this are faster to cast one by one than through Arrow.
_MIN_VECTORISED_VALUES = 32
_NO_FAILURES = np.empty(0, np.intp)


class CastingRule(NamedTuple):
    """How the cells of one column type are read."""

    arrow_type: pa.DataType
    expected: str
    """What a cell has to be, in the words of an error message."""
    read_cell: Callable[[str, Notation], Value]
    """Reads one cell that is not blank, or raises ValueError. This defines the type."""
    read_common: Callable[[pa.Array, Notation], pa.Array]
    """A vectorised shortcut. It returns null for any cell that it leaves to `read_cell`."""


class CastResult(NamedTuple):
    """A column's values, and the positions of the cells that are null because they did not fit."""

    values: pa.Array
    failures: Indices


def _read_number(text: str, notation: Notation) -> float | None:
    if is_missing_marker(text):
        return None
    number = read_number(text, notation)
    return None if number in notation.missing_numbers else number


def _read_date(text: str, notation: Notation) -> datetime | None:
    return None if is_missing_marker(text) else read_date(text, notation)


def _read_boolean(text: str, notation: Notation) -> bool | None:
    if is_missing_marker(text):
        return None
    if text.lower() in _TRUE_WORDS:
        return True
    if text.lower() in _FALSE_WORDS:
        return False
    raise ValueError(text)


def _read_no_booleans(cells: pa.Array, notation: Notation) -> pa.Array:
    """A boolean column has so few distinct cells that it needs no shortcut."""
    return pa.nulls(len(cells), pa.bool_())


def _read_level(text: str, notation: Notation) -> str | None:
    if notation.codes:
        with suppress(ValueError):  # What is no number is a level that training never saw.
            number = _read_number(text, notation)
            if number is None:
                return None
            if not _PLAIN_INTEGER.match(text):
                text = format_value(number)
    level = _WHOLE_WITH_POINT.sub(r"\1", text) if text.endswith("0") else text
    return None if level in notation.missing else level


def _read_levels(cells: pa.Array, notation: Notation) -> pa.Array:
    if notation.codes:
        cells = pc.if_else(pc.match_substring_regex(cells, _PLAIN_INTEGER.pattern), cells, None)
        return _null_markers(cells, tuple(map(format_value, notation.missing_numbers)))
    if may_contain(cells, b".0"):
        cells = pc.replace_substring_regex(cells, _WHOLE_WITH_POINT.pattern, r"\1")
    return _null_markers(cells, notation.missing)


RULES: dict[ColumnType, CastingRule] = {
    "number": CastingRule(pa.float64(), "a finite number", _read_number, read_common_numbers),
    "datetime": CastingRule(TIMESTAMP, "a date", _read_date, read_common_dates),
    "boolean": CastingRule(pa.bool_(), "true or false", _read_boolean, _read_no_booleans),
    "category": CastingRule(pa.string(), "a single value", _read_level, _read_levels),
    "text": CastingRule(
        pa.string(), "a single value", lambda text, _: text, lambda cells, _: cells
    ),
}


def cast_cell(text: str, column: Column) -> Value:
    """Cast one clean cell to the column's type, or raise ValueError."""
    if not text or text in column.notation.missing:
        return None
    if column.type != "number":
        text = strip_decimal_suffix(text)
    return RULES[column.type].read_cell(text, column.notation)


def cast(cells: pa.Array, column: Column) -> CastResult:
    """Cast an array of clean cells, with the result that `cast_cell` would give for each."""
    notation = column.notation
    if column.type != "number":
        cells = as_text(cells)
        if may_contain(cells, DECIMAL_SUFFIX.encode()):
            cells = pc.replace_substring_regex(cells, SUFFIXED_DECIMAL.pattern, r"\1")
    if pa.types.is_string(cells.type):
        cells = _null_markers(cells, notation.missing)
    common = RULES[column.type].read_common(cells, notation)
    values, failures = _cast_remaining(common, cells, column)
    if column.type == "number":
        values = null_missing_numbers(values, notation)
    return CastResult(values, failures)


def null_missing_numbers(values: pa.Array, notation: Notation) -> pa.Array:
    """Make null the numbers, such as -200, that mark a missing value in this notation."""
    return _null_markers(values, notation.missing_numbers)


def _null_markers(values: pa.Array, markers: tuple[str | float, ...]) -> pa.Array:
    if not markers:
        return values
    is_marker = pc.is_in(values, pa.array(markers, values.type))
    return set_null(values, np.asarray(is_marker))


def _cast_remaining(values: pa.Array, cells: pa.Array, column: Column) -> CastResult:
    """Fill in the cells that the shortcut left null, casting each distinct one once."""
    if values.null_count == cells.null_count:
        return CastResult(values, _NO_FAILURES)
    remaining = is_present(cells) & ~is_present(values)
    mask = pa.array(remaining)
    encoded = cells.filter(mask).cast(pa.string()).dictionary_encode()
    distinct: list[Value] = [None] * len(encoded.dictionary)
    failed = np.zeros(len(distinct), np.bool_)
    for index, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            distinct[index] = cast_cell(text, column)
        except ValueError:
            failed[index] = True
    filled = pa.array(distinct, values.type).take(encoded.indices)
    failures = np.flatnonzero(remaining)[failed[encoded.indices.to_numpy()]]
    return CastResult(pc.replace_with_mask(values, mask, filled), failures)


def cast_json(values: Sequence[object], column: Column) -> pa.Array:
    """Cast one column's JSON values, as if they were cells. Any that does not fit is an error."""
    if len(values) >= _MIN_VECTORISED_VALUES and column.notation.decimal != ",":
        with suppress(pa.ArrowException, UnicodeEncodeError):  # Not every value is a string.
            result = cast(clean_all(pa.array(values, pa.string())), column)
            if not len(result.failures):
                return result.values

    typed: list[Value] = []
    errors: list[CellError] = []
    for row, value in enumerate(values):
        if len(errors) == MAX_REPORTED:
            break
        if isinstance(value, list | dict):
            errors.append(cell_error(column, row, f"Row {row}", reprlib.repr(value)))
            continue
        text = clean(format_value(value))
        try:
            typed.append(cast_cell(text, _adapt_to_json(column, value, text)))
        except ValueError:
            errors.append(cell_error(column, row, f"Row {row}", text))
        except InvalidInputError as error:
            errors.append(CellError(row=row, column=column.name, value=text, message=error.detail))
    if errors:
        raise invalid_values(errors)
    return pa.array(typed, RULES[column.type].arrow_type)


def _adapt_to_json(column: Column, value: object, text: str) -> Column:
    """The column, in the notation of one JSON value: that of training, or plain decimals."""
    notation = column.notation
    is_string = isinstance(value, str)
    if column.type == "number" and is_string:
        column = with_notation(column, unit=unit_of(column, [text]))
    if notation.decimal != ",":
        return column
    is_plain_decimal = "." in text and "," not in text and parse_number(text, ".")
    if not is_plain_decimal:
        return column
    if is_string and notation.thousands == "." and parse_number(text, ","):
        raise ambiguous_numbers(column.name, text, "Send it as a JSON number")
    return with_notation(column, decimal=".", thousands=None)


def recast(values: pa.Array, stored: Column, wanted: Column) -> pa.Array:
    """Cast values that were stored as one column to another, as if they were sent as JSON."""
    return cast_json([_as_json(value, stored) for value in values.to_pylist()], wanted)


def _as_json(value: Value, column: Column) -> Value:
    """A stored value, as near as possible to how its file had it."""
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat()
    if isinstance(value, bool) and column.notation.booleans:
        false, true = column.notation.booleans
        return true if value else false
    return value


def with_notation(column: Column, **changes: object) -> Column:
    """A plain `Column`, without any profile, whose notation has these changes."""
    notation = column.notation.model_copy(update=changes) if changes else column.notation
    return Column(name=column.name, type=column.type, notation=notation)


def admits_unit(column: Column, unit: str) -> bool:
    """Whether a trained column takes numbers in this unit.

    A column of bare numbers takes a currency's sign, or a unit that its name mentions.
    """
    if column.notation.unit:
        return unit == column.notation.unit
    if unit in ("%", "‰", "¢"):  # The bare numbers may have been fractions, or whole dollars.
        return False
    words_in_name = re.split(r"[\s_()\[\],]+", column.name.lower())
    return is_currency(unit) or unit.lower() in words_in_name


def unit_of(column: Column, cells: Iterable[str]) -> str | None:
    """The first unit among the cells that the trained column admits, or else its trained one."""
    for cell in cells:
        number = parse_number(cell, ".") or parse_number(cell, ",")
        if number and number.unit and admits_unit(column, number.unit):
            return number.unit
    return column.notation.unit


def cell_error(column: Column, row: int, place: str, cell: str) -> CellError:
    """The report of a cell that does not fit its column. `place` names the row for a reader."""
    value = excerpt(strip_decimal_suffix(cell))
    message = f"{place} has {value!r}, which is not {RULES[column.type].expected}."
    return CellError(row=row, column=column.name, value=value, message=message)


def invalid_values(errors: list[CellError]) -> InvalidInputError:
    detail = f"Column {errors[0].column!r} cannot be read as in training. {errors[0].message}"
    return InvalidInputError("invalid_values", detail, errors)
