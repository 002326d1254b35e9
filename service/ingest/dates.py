"""Dates as people write them: 2024-01-13, 13/01/2024, 20240113T000000, Jan 13, 2024 6:30 PM."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from models.columns import DateOrder, Notation
from service.ingest.cells import holds

TIMESTAMP = pa.timestamp("us")
# As in spreadsheets. POSIX's 1969 would put many dates of birth in the future.
FIRST_SHORT_YEAR = 1950

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)
}
# Hours east of UTC, for the zones that exports name. CST is taken for America's, not China's.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "edt": -4, "est": -5, "cdt": -5}
_ZONES |= {"cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_NAME = r"(?P<m>[a-z]{3,9})\.?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_TIME = (
    r"(?:(?:(?P<iso>t)|[_:]|,? +)(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)"
    r"(?:[:.]?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)? ?(?P<half>[ap]m)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)})?"
    r"(?:(?P<sign>[-+])(?P<hours>[01]\d|\d(?!\d)):?(?P<minutes>[0-5]\d)?)?)?"
)
# Groups a, b and c need an order; the others say what they are.
_FORMS = [
    re.compile(_WEEKDAY + form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?|[a-z]{3})(?P=mark)(?P<d>\d\d?)",
        r"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?P<c>\d{4})",
        r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<c>\d\d)",
        # 1.2.10 is a version and 3-1-12 a score, so these need their leading zeros.
        r"(?P<a>\d\d)(?P<mark>[-.])(?P<b>\d\d)(?P=mark)(?P<c>\d\d)",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
        rf"{_DAY}\.?[-/ ]?{_NAME}(?:[-/ ]|, )?{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY}(?:[-/ ]|, ?){_YEAR}",
        r"(?P<y>\d{4})[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
    )
] + [
    re.compile(r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)", re.ASCII),
    re.compile(rf"{_NAME}[- ](?P<y>\d{{4}})", re.IGNORECASE | re.ASCII),
]
_COMMON_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?", re.ASCII)
_DAY_AND_TIME = (
    r"^(?P<day>[^:]+) (?P<clock>\d\d?:\d\d)(?::(?P<second>[0-5]\d))?(?P<suffix>| ?[A-Za-z]+)$"
)
_ANY_DAY = datetime(2000, 1, 1)
_LONGEST_DATE = 100
_SIGNS_OF_A_STAMP = ("iso", "second", "zone")
# A spreadsheet counts days, and shows the count where a cell has lost its format: 1927 to 2119.
_SERIAL = re.compile(r"[1-7][0-9]{4}(?:[.,][0-9]+)?")
_SERIAL_ZERO = datetime(1899, 12, 30)


def parse_date(text: str, order: DateOrder | None, pattern: str | None = None) -> datetime | None:
    """Read a date, in UTC if it has an offset. With no `order`, only one that needs none."""
    if pattern and (moment := parse_with_format(text, pattern)):
        return moment
    return _parse_usual_date(text, order) if len(text) <= _LONGEST_DATE else None


@lru_cache(maxsize=2**15)  # The same days come up in every batch.
def _parse_usual_date(text: str, order: DateOrder | None) -> datetime | None:
    if _COMMON_ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    for form in _FORMS:
        if match := form.fullmatch(text):
            with suppress(ValueError, OverflowError, KeyError):
                return _assemble(match.groupdict(""), order)
            break
    return None


def parse_with_format(text: str, pattern: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.strptime(text, pattern)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return None


def _assemble(parts: dict[str, str], order: DateOrder | None) -> datetime:
    if "a" in parts:
        if order is None and int(parts["a"]) != int(parts["b"]):
            raise ValueError("the order of day and month is unknown")
        parts.update(zip(order or "dmy", (parts["a"], parts["b"], parts["c"]), strict=True))
    year = int(parts["y"])
    if len(parts["y"]) <= 2:
        year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS[parts["m"].lower()]
    day = int(parts.get("d", 1))
    if not parts.get("hour"):
        return datetime(year, month, day)
    hour, minute, second, hours, minutes = (
        int(parts[name] or 0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    microsecond = int(parts["fraction"][:6].ljust(6, "0"))
    offset = timedelta(hours=hours, minutes=minutes)
    moment = datetime(year, month, day, hour, minute, second, microsecond)
    if not parts["sign"]:
        return moment - timedelta(hours=_ZONES.get(parts["zone"].lower(), 0))
    if parts["sign"] == "-" and parts["minutes"] and not any(map(parts.get, _SIGNS_OF_A_STAMP)):
        raise ValueError("9:00-9:30 is a span of time")
    return moment + offset if parts["sign"] == "-" else moment - offset


def is_date(text: str) -> bool:
    return bool(parse_date(text, "dmy") or parse_date(text, "mdy"))


def has_short_year(text: str) -> bool:
    """Whether a date's century is left open, as in 13/01/24 or 15-Mar-55."""
    return not re.search(r"\d{4}", text.partition(":")[0])


def read_date(text: str, notation: Notation) -> datetime:
    """Read a cell of a date column, or raise ValueError."""
    if moment := parse_date(text, notation.date_order, notation.date_format):
        return moment
    if _SERIAL.fullmatch(text) and not notation.date_format:
        return _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    raise ValueError(text)


def read_ordinary_dates(cells: pa.Array, notation: Notation) -> pa.Array:
    """`read_date` at Arrow's speed. Whatever is out of the ordinary comes back null."""
    if not notation.date_format:
        for kind in (TIMESTAMP, pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid, OverflowError, ValueError):
                # Failing on a whole column is slow, so try its top first.
                cells[:10].cast(kind)
                values = cells.cast(kind).cast(TIMESTAMP)
                pc.min_max(values).as_py()  # Arrow has a year 0, and Python does not.
                return values
        if holds(cells, b":"):
            return _add_days_and_times(cells, notation.date_order)
    return pa.nulls(len(cells), TIMESTAMP)


def _add_days_and_times(cells: pa.Array, order: DateOrder | None) -> pa.Array:
    """Moments seldom repeat, but their days and their minutes do."""

    def read(*parts: pa.Array | str) -> pa.Array:
        encoded = pc.binary_join_element_wise(*parts, "").dictionary_encode()
        moments = [parse_date(text, order) for text in encoded.dictionary.to_pylist()]
        return pa.array(moments, TIMESTAMP).take(encoded.indices)

    day, clock, second, suffix = pc.extract_regex(cells, _DAY_AND_TIME).flatten()
    minutes = pc.subtract(read(f"{_ANY_DAY.date()} ", clock, suffix), _ANY_DAY)
    seconds = pc.utf8_lpad(second, 1, "0").cast(pa.int64()).cast(pa.duration("s"))
    moments = pc.add(pc.add(read(day, " 0:00"), minutes), seconds)
    # A zone can carry 9999-12-31 past what Python holds.
    fits = pc.and_(pc.greater_equal(moments, datetime.min), pc.less_equal(moments, datetime.max))
    return pc.if_else(fits, moments, None)
