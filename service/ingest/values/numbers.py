"""Parsing numbers as people write them: 1,234.50, 1.234,5, $1,200, 12%, (3.5)."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.data.schema import DecimalMark, Notation
from service.ingest.values.cells import (
    MAX_EXACT_INTEGER,
    BoolArray,
    offsets,
    raw_bytes,
    set_null,
    translate_bytes,
)

OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}

_CURRENCY = r"(?:US|R|A|C|NZ|HK)?\$|[€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_SUFFIX_CURRENCY = r"[元円]|zł|Kč|kr|р\.|руб\.?"
# Only listed units count, and single letters only after a space: 12B is a seat, "2 Story" a level.
_MEASURE = r"[%‰]|°[CF]?|[km]g|lbs?|oz|[kcm]m|km/h|mph|ft|ml|kWh?|m²|(?<= )[gmlsh]"
# The accounting format of spreadsheets has $(5.00) for ($5.00), and a dash for zero.
_CURRENCY_BEFORE_BRACKET = re.compile(rf"^({_CURRENCY}) *\(")
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋％＄−–’\u2009", "0123456789.,-+%$--' ")
_TO_FLOAT = pc.CastOptions.safe(pa.float64())
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_CODE = re.compile(r"0[0-9]+|-?[0-9]{16,}")
_WORDS_FOR_INFINITY = {"inf", "infinity", "∞"}


class Number(NamedTuple):
    """A parsed number, with the unit and the thousands separator that it was written with."""

    value: float
    unit: str | None = None
    thousands: str | None = None


def _digits_pattern(decimal: str, separators: str) -> str:
    """A regular expression for an unsigned number, which both Python and Arrow understand."""
    whole = "[0-9]+"
    for separator in separators:
        whole += f"|[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}})+"
        if separator == ",":
            whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # Indian grouping: 12,34,567
    return f"(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def _decorated_pattern(decimal: DecimalMark) -> re.Pattern[str]:
    """A regular expression for a number with any of: a sign, brackets, grouping and a unit."""
    digits = _digits_pattern(decimal, OTHER_MARK[decimal] + "' ")
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+])? *(?:(?P<before>{_CURRENCY}|%) *(?P<inner>-)?)?"
        rf"(?P<digits>{digits})(?P<trailing>-)?"
        rf"(?: ?(?P<after>{_CURRENCY}|{_SUFFIX_CURRENCY}|{_MEASURE}))?(?(open)\))"
    )


_PLAIN = {mark: re.compile("[-+]?" + _digits_pattern(mark, "")) for mark in OTHER_MARK}
_DECORATED = {mark: _decorated_pattern(mark) for mark in OTHER_MARK}


def parse_number(text: str, decimal: DecimalMark) -> Number | None:
    """Parse a number that has this decimal mark, or return None. The value may be infinite."""
    if _PLAIN[decimal].fullmatch(text):
        return Number(float(text.replace(",", ".")))
    if text.lstrip("+-").lower() in _WORDS_FOR_INFINITY:
        return Number(math.inf)
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if zero := _ACCOUNTING_ZERO.fullmatch(text):
        return Number(0.0, zero[1] or zero[2])
    if "(" in text:
        text = _CURRENCY_BEFORE_BRACKET.sub(r"(\1", text)

    match = _DECORATED[decimal].fullmatch(text)
    if not match or (match["before"] and match["after"]):
        return None
    signs = [sign for sign in match.group("open", "sign", "inner", "trailing") if sign]
    if len(signs) > 1:
        return None
    digits = match["digits"]
    thousands = next((mark for mark in (OTHER_MARK[decimal], "'", " ") if mark in digits), None)
    if thousands:
        digits = digits.replace(thousands, "")
    value = float(digits.replace(",", "."))
    if signs and signs != ["+"]:
        value = -value
    return Number(value, match["before"] or match["after"], thousands)


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return bool(_PLAIN["."].fullmatch(text) or parse_number(text, ",") or parse_number(text, "."))


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(f"{_CURRENCY}|{_SUFFIX_CURRENCY}", unit))


def is_code(text: str) -> bool:
    """Whether these are digits that a float would not keep: 00742, or a 19-digit key."""
    if not _CODE.fullmatch(text):
        return False
    return text[0] == "0" or len(text) > 17 or abs(int(text)) > MAX_EXACT_INTEGER


def may_be_codes(cells: pa.Array, values: NDArray[np.float64]) -> BoolArray:
    """A cheap mask of the few cells of a number column for which `is_code` may be true."""
    candidates: BoolArray = np.abs(values) >= MAX_EXACT_INTEGER
    if not pa.types.is_string(cells.type):
        return candidates
    content = raw_bytes(cells)
    if len(content) > 1:
        bounds = offsets(cells)
        starts = (bounds[:-1] - bounds[0]).astype(np.intp)
        starts_with_zero = content.take(starts, mode="clip") == ord("0")
        digit_follows = content[1:].take(starts, mode="clip") >= ord("0")
        candidates |= starts_with_zero & digit_follows & (np.diff(bounds) > 1)
    return candidates


def numeric_markers(markers: Iterable[str], decimal: DecimalMark) -> tuple[float, ...]:
    """The values of those missing markers that are numbers, so that -200 also matches -200,0."""
    values = []
    for marker in markers:
        number = parse_number(marker, decimal) or parse_number(marker, OTHER_MARK[decimal])
        if number and math.isfinite(number.value):
            values.append(number.value)
    return tuple(values)


def read_number(text: str, notation: Notation) -> float:
    """Read a finite number that is written in this notation, or raise ValueError."""
    number = parse_number(text, notation.decimal or ".")
    if (
        number is None
        or not math.isfinite(number.value)
        or number.unit not in (None, notation.unit)
        or (number.thousands and not notation.thousands)
    ):
        raise ValueError(text)
    return number.value


def read_common_numbers(cells: pa.Array, notation: Notation) -> pa.Array:
    """A vectorised `read_number` for the common forms. Any other cell comes back null."""
    if cells.type == pa.float64():
        values = cells
    elif pa.types.is_string(cells.type):
        values = _parse_strings(cells, notation)
    else:
        values = cells.cast(pa.float64(), safe=False)
    if all_finite(values):
        return values
    return set_null(values, ~np.isfinite(np.asarray(values)))


def all_finite(values: pa.Array) -> bool:
    """Whether no value is infinite or NaN. True is certain; the bytes under a null may be NaN."""
    floats = np.frombuffer(values.buffers()[1], np.float64, len(values), 8 * values.offset)
    return bool(np.isfinite(floats).all())


def _parse_strings(cells: pa.Array, notation: Notation) -> pa.Array:
    if not notation.thousands and not notation.unit:
        with suppress(pa.ArrowInvalid):
            with_points = translate_bytes(cells, _SWAP_MARKS) if notation.decimal == "," else cells
            return pc.cast(with_points, options=_TO_FLOAT)
    return _strip_decoration(cells, notation).cast(pa.float64())


def _strip_decoration(cells: pa.Array, notation: Notation) -> pa.Array:
    """Rewrite the cells that follow the notation as plain decimals, and make the others null."""
    decimal = notation.decimal or "."
    thousands = notation.thousands or ""
    if thousands == decimal:
        thousands = ""
    pattern = _digits_pattern(decimal, thousands)
    if unit := notation.unit:
        sign = re.escape(unit)
        unit_first = f"{sign} ?{pattern}|" if re.fullmatch(_CURRENCY, unit) else ""
        gap = " ?" if parse_number("1" + unit, ".") else " "
        pattern = f"{unit_first}{pattern}(?:{gap}{sign})?"
    follows_notation = pc.match_substring_regex(cells, f"^-?(?:{pattern})$")
    cells = pc.if_else(follows_notation, cells, pa.scalar(None, pa.string()))

    if unit:
        cells = pc.replace_substring(cells, unit, "")
        cells = pc.replace_substring(cells, " ", "")
    if thousands:
        cells = pc.replace_substring(cells, thousands, "")
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    return cells
