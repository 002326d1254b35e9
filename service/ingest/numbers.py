"""Numbers as people write them: 1,234.50, 1.234,5, $1,200, 12%, (3.5)."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.columns import DecimalMark, Notation
from service.ingest.cells import EXACT_INTEGERS, BoolArray, offsets, raw_bytes, translated, without

OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}

_CURRENCY = r"(?:US|R|A|C|NZ|HK)?\$|[€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
# A closed list, and single letters only after a space: 12B is a seat and "2 Story" a level.
_MEASURE = r"[%‰]|°[CF]?|[km]g|lbs?|oz|[kcm]m|km/h|mph|ft|ml|kWh?|m²|(?<= )[gmlsh]"
_LOCAL_CURRENCY = r"[元円]|zł|Kč|kr|р\.|руб\.?"
# The accounting format of spreadsheets has $(5.00) for ($5.00), and a dash for zero.
_SIGN_OUTSIDE = re.compile(rf"^({_CURRENCY}) *\(")
_NO_AMOUNT = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
_ASCII_FORMS = str.maketrans("０１２３４５６７８９．，－＋％＄−–’\u2009", "0123456789.,-+%$--' ")
_TO_FLOAT = pc.CastOptions.safe(pa.float64())
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")
_CODE = re.compile(r"0[0-9]+|-?[0-9]{16,}")
_WORDS_FOR_INFINITY = {"inf", "infinity", "∞"}


class Number(NamedTuple):
    """A value, and what was written around its digits."""

    value: float
    unit: str | None = None
    thousands: str | None = None


def _digits_pattern(decimal: str, thousands: str) -> str:
    """An unsigned number, in syntax that both Python and Arrow understand."""
    whole = "[0-9]+"
    for mark in thousands:
        # Groups of two before the last are Indian: 12,34,567.
        whole += f"|[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+"
        whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "," else ""
    return f"(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_PLAIN = {mark: re.compile("[-+]?" + _digits_pattern(mark, "")) for mark in OTHER_MARK}
_DECORATED = {
    mark: re.compile(
        rf"(?P<open>\()?(?P<sign>[-+])? *(?:(?P<before>{_CURRENCY}|%) *(?P<inner>-)?)?"
        rf"(?P<digits>{_digits_pattern(mark, other + chr(39) + ' ')})(?P<trailing>-)?"
        rf"(?: ?(?P<after>{_CURRENCY}|{_LOCAL_CURRENCY}|{_MEASURE}))?(?(open)\))"
    )
    for mark, other in OTHER_MARK.items()
}


def parse_number(text: str, decimal: DecimalMark) -> Number | None:
    """Read a number with this decimal mark. It may be infinite."""
    if _PLAIN[decimal].fullmatch(text):
        return Number(float(text.replace(",", ".")))
    if text.lstrip("+-").lower() in _WORDS_FOR_INFINITY:
        return Number(math.inf)
    text = text if text.isascii() else text.translate(_ASCII_FORMS)
    if zero := _NO_AMOUNT.fullmatch(text):
        return Number(0.0, zero[1] or zero[2])
    match = _DECORATED[decimal].fullmatch(_SIGN_OUTSIDE.sub(r"(\1", text) if "(" in text else text)
    if not match or (match["before"] and match["after"]):
        return None
    signs = [sign for sign in match.group("open", "sign", "inner", "trailing") if sign]
    if len(signs) > 1:
        return None
    digits = match["digits"]
    thousands = next((mark for mark in (OTHER_MARK[decimal], "'", " ") if mark in digits), None)
    value = float(digits.replace(thousands or " ", "").replace(",", "."))
    return Number(
        value if signs in ([], ["+"]) else -value, match["before"] or match["after"], thousands
    )


def is_number(text: str) -> bool:
    return bool(_PLAIN["."].fullmatch(text) or parse_number(text, ",") or parse_number(text, "."))


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(f"{_CURRENCY}|{_LOCAL_CURRENCY}", unit))


def is_code(text: str) -> bool:
    """Whether these are digits that a float would not keep: 00742, or a 19-digit key."""
    if not _CODE.fullmatch(text):
        return False
    return text[0] == "0" or len(text) > 17 or abs(int(text)) > EXACT_INTEGERS


def read_number(text: str, notation: Notation) -> float:
    """Read a cell of a number column, or raise ValueError."""
    number = parse_number(text, notation.decimal or ".")
    if (
        number is None
        or not math.isfinite(number.value)
        or number.unit not in (None, notation.unit)
        or (number.thousands and not notation.thousands)
    ):
        raise ValueError(text)
    return number.value


def read_ordinary_numbers(cells: pa.Array, notation: Notation) -> pa.Array:
    """`read_number` at Arrow's speed. Whatever is out of the ordinary comes back null."""
    values = None
    if cells.type == pa.float64():
        values = cells
    elif not pa.types.is_string(cells.type):
        values = cells.cast(pa.float64(), safe=False)
    elif not notation.thousands and not notation.unit:
        with suppress(pa.ArrowInvalid):
            pointed = translated(cells, _SWAPPED_MARKS) if notation.decimal == "," else cells
            values = pc.cast(pointed, options=_TO_FLOAT)
    if values is None:
        values = _undecorate(cells, notation).cast(pa.float64())
    return values if all_finite(values) else without(values, ~np.isfinite(np.asarray(values)))


def all_finite(values: pa.Array) -> bool:
    """Whether no value is infinite or NaN. False may be a false alarm, from under a null."""
    floats = np.frombuffer(values.buffers()[1], np.float64, len(values), 8 * values.offset)
    return bool(np.isfinite(floats).all())


def _undecorate(cells: pa.Array, notation: Notation) -> pa.Array:
    decimal, thousands, unit = notation.decimal or ".", notation.thousands or "", notation.unit
    pattern = _digits_pattern(decimal, thousands if thousands != decimal else "")
    if unit:
        sign = re.escape(unit)
        before = f"{sign} ?{pattern}|" if re.fullmatch(_CURRENCY, unit) else ""
        gap = " ?" if parse_number("1" + unit, ".") else " "
        pattern = f"{before}{pattern}(?:{gap}{sign})?"
    ordinary = pc.match_substring_regex(cells, f"^-?(?:{pattern})$")
    cells = pc.if_else(ordinary, cells, pa.scalar(None, pa.string()))
    for mark in filter(None, (unit, unit and " ", thousands != decimal and thousands)):
        cells = pc.replace_substring(cells, mark, "")
    return pc.replace_substring(cells, ",", ".") if decimal == "," else cells


def may_be_codes(cells: pa.Array, values: NDArray[np.float64]) -> BoolArray:
    """Mark, cheaply, the few cells of a number column that `is_code` has to look at."""
    suspect: BoolArray = np.abs(values) >= EXACT_INTEGERS
    if pa.types.is_string(cells.type) and len(content := raw_bytes(cells)) > 1:
        bounds = offsets(cells)
        starts = (bounds[:-1] - bounds[0]).astype(np.intp)
        second = content[1:].take(starts, mode="clip")
        padded = (content.take(starts, mode="clip") == ord("0")) & (second >= ord("0"))
        suspect |= padded & (np.diff(bounds) > 1)
    return suspect
