"""Parsing dates as people write them: 2024-01-13, 13/01/2024, Jan 13, 2024 6:30 PM."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from models.data.schema import DateOrder, Notation
from service.ingest.values.cells import may_contain

TIMESTAMP = pa.timestamp("us")
# Two-digit years run from here. POSIX starts at 1969, which puts many births in the future.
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
# Several of these stand for more than one offset, so they are read only where none is needed.
_OTHER_ZONES = (
    "bst|ist|wet|west|eet|eest|mez|mesz|msk|sast|wat|cat|eat|gst|pkt|ict|wib|sgt|hkt|pht|jst|kst|"
    "a[ecw][sd]t|nz[sd]t|ak[sd]t|[ahn][sd]t|brt|art|[ecmp]t"
)
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<m>[a-z]{3,9})\.?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
# As Java, JavaScript and Go write it: [Europe/Paris], (Eastern Standard Time), EST.
_NAME_AFTER_OFFSET = r"\[[\w/+-]+\]| \([a-z ]+ time\)| [a-z]{2,4}t| utc"
_TIME = (
    r"(?:(?:(?P<iso>t)|[_:]|,? +)(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)"
    r"(?:[:.]?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)? ?(?P<half>[ap]m)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)}|{_OTHER_ZONES})?"
    r"(?:(?P<sign>[-+])(?P<hours>[01]\d|\d(?!\d)):?(?P<minutes>[0-5]\d)?"
    rf"(?:{_NAME_AFTER_OFFSET})?)?)?"
)
# The groups y, m and d are year, month and day. What a, b and c are depends on the date order.
_FORMS = [
    re.compile(_WEEKDAY + form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?|[a-z]{3})(?P=mark)(?P<d>\d\d?)",
        r"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?P<c>\d{4})",
        r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<c>\d\d)",
        # 1.2.10 is a version and 3-1-12 a score, so these need their leading zeros.
        r"(?P<a>\d\d)(?P<mark>[-.])(?P<b>\d\d)(?P=mark)(?P<c>\d\d)",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
        rf"{_DAY}\.?[-/ ]?{_MONTH_NAME}(?:[-/ ]|, )?{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY}(?:[-/ ]|, ?){_YEAR}",
        r"(?P<y>\d{4})[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
    )
] + [
    re.compile(r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)", re.ASCII),
    re.compile(rf"{_MONTH_NAME}[- ](?P<y>\d{{4}})", re.IGNORECASE | re.ASCII),
]
_COMMON_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?", re.ASCII)
_ISO_OFFSET = r"(?:Z|[-+]\d\d:?(?:\d\d)?)$"
_DAY_AND_TIME = (
    r"^(?P<day>[^:]+) (?P<clock>\d\d?:\d\d)(?::(?P<second>[0-5]\d))?(?P<suffix>| ?[A-Za-z]+)$"
)
_ANY_DAY = datetime(2000, 1, 1)
_MAX_DATE_LENGTH = 100
# A time that has one of these groups is a timestamp, so a trailing -09:30 is its offset.
_TIMESTAMP_GROUPS = ("iso", "second", "zone")
# A spreadsheet stores a date as a count of days, which shows if the cell loses its format.
# This matches the counts from 1927 to 2119.
_SERIAL = re.compile(r"[1-7][0-9]{4}(?:[.,][0-9]+)?")
_SERIAL_ZERO = datetime(1899, 12, 30)


def parse_date(
    text: str, order: DateOrder | None, pattern: str | None = None, *, to_utc: bool = False
) -> datetime | None:
    """Parse a date, or return None. Its time is the clock's as written, unless `to_utc`.

    `pattern` is a `strptime` format to try first. With no `order`, 01/02/2024 is not parsed.
    """
    if pattern and (moment := parse_with_format(text, pattern, to_utc=to_utc)):
        return moment
    if len(text) > _MAX_DATE_LENGTH:
        return None
    return _parse_known_form(text, order, to_utc)


@lru_cache(maxsize=2**15)  # The same days come up in every batch.
def _parse_known_form(text: str, order: DateOrder | None, to_utc: bool) -> datetime | None:
    if _COMMON_ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    for form in _FORMS:
        if match := form.fullmatch(text):
            try:
                return _assemble(match.groupdict(""), order, to_utc)
            except (ValueError, OverflowError, KeyError):
                return None
    return None


def parse_with_format(text: str, pattern: str, *, to_utc: bool = False) -> datetime | None:
    """Parse a date by a `strptime` format, or return None."""
    with suppress(ValueError, OverflowError):
        moment = datetime.strptime(text, pattern)
        if to_utc and moment.tzinfo:
            moment = moment.astimezone(UTC)
        return moment.replace(tzinfo=None)
    return None


def _assemble(parts: dict[str, str], order: DateOrder | None, to_utc: bool) -> datetime:
    """Build a date from the groups that one of `_FORMS` matched."""
    if "a" in parts:
        if order is None and int(parts["a"]) != int(parts["b"]):
            raise ValueError("the order of day and month is unknown")
        # The letters of an order are the names of the groups d, m and y.
        parts.update(zip(order or "dmy", (parts["a"], parts["b"], parts["c"]), strict=True))
    year = int(parts["y"])
    if len(parts["y"]) <= 2:
        year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS[parts["m"].lower()]
    day = int(parts.get("d", 1))
    if not parts.get("hour"):
        return datetime(year, month, day)

    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour %= 12
        if parts["half"].lower() == "pm":
            hour += 12
    minute = int(parts["minute"] or 0)
    second = int(parts["second"] or 0)
    microsecond = int(parts["fraction"][:6].ljust(6, "0"))
    is_timestamp = any(parts[group] for group in _TIMESTAMP_GROUPS)
    if parts["sign"] == "-" and parts["minutes"] and not is_timestamp:
        raise ValueError("9:00-9:30 is a span of time")
    moment = datetime(year, month, day, hour, minute, second, microsecond)
    return moment - _utc_offset(parts) if to_utc else moment


def _utc_offset(parts: dict[str, str]) -> timedelta:
    if not parts["sign"]:
        return timedelta(hours=_ZONES[parts["zone"].lower() or "utc"])
    offset = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
    return offset if parts["sign"] == "+" else -offset


def is_date(text: str) -> bool:
    """Whether the text is a date, with either the day or the month first."""
    return bool(parse_date(text, "dmy") or parse_date(text, "mdy"))


def has_short_year(text: str) -> bool:
    """Whether a date's century is left open, as in 13/01/24 or 15-Mar-55."""
    before_minutes = text.partition(":")[0]
    return not re.search(r"\d{4}", before_minutes)


def read_date(text: str, notation: Notation) -> datetime:
    """Read a date that is written in this notation, or raise ValueError."""
    to_utc = not notation.local_time
    if moment := parse_date(text, notation.date_order, notation.date_format, to_utc=to_utc):
        return moment
    if _SERIAL.fullmatch(text) and not notation.date_format:
        days = float(text.replace(",", "."))
        return _SERIAL_ZERO + timedelta(seconds=round(days * 86_400))
    raise ValueError(text)


def read_common_dates(cells: pa.Array, notation: Notation) -> pa.Array:
    """A vectorised `read_date` for the common forms. Any other cell comes back null."""
    if not notation.date_format:
        for arrow_type in (TIMESTAMP, pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid, OverflowError, ValueError):
                # Failing on a whole column is slow, so try its first cells first.
                cells[:10].cast(arrow_type)
                values = cells.cast(arrow_type).cast(TIMESTAMP)
                if arrow_type.tz and notation.local_time:
                    values = pc.replace_substring_regex(cells, _ISO_OFFSET, "").cast(TIMESTAMP)
                pc.min_max(values).as_py()  # Raises for the year 0, which only Arrow has.
                return values
        if may_contain(cells, b":"):
            return _read_days_and_times(cells, notation)
    return pa.nulls(len(cells), TIMESTAMP)


def _read_days_and_times(cells: pa.Array, notation: Notation) -> pa.Array:
    """Parse each distinct day and time of day once. They repeat, where timestamps seldom do."""
    parse = partial(parse_date, order=notation.date_order, to_utc=not notation.local_time)

    def parse_joined(*parts: pa.Array | str) -> pa.Array:
        encoded = pc.binary_join_element_wise(*parts, "").dictionary_encode()
        moments = [parse(text) for text in encoded.dictionary.to_pylist()]
        return pa.array(moments, TIMESTAMP).take(encoded.indices)

    day, clock, second, suffix = pc.extract_regex(cells, _DAY_AND_TIME).flatten()
    midnights = parse_joined(day, " 0:00")
    times_of_day = pc.subtract(parse_joined(f"{_ANY_DAY.date()} ", clock, suffix), _ANY_DAY)
    seconds = pc.utf8_lpad(second, 1, "0").cast(pa.int64()).cast(pa.duration("s"))
    moments = pc.add(pc.add(midnights, times_of_day), seconds)
    # A zone can carry 9999-12-31 past what Python holds.
    fits = pc.and_(pc.greater_equal(moments, datetime.min), pc.less_equal(moments, datetime.max))
    return pc.if_else(fits, moments, None)
