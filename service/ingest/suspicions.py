"""Signs that a column is not the feature it seems: a key, a hidden gap, a level spelt twice."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.errors import GradfitWarning
from service.ingest.cells import excerpt, spell
from service.ingest.foot import TOTAL

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_KEY_WORDS = {"id", "uuid", "guid", "uid", "key", "pk", "ref", "rowid", "userid", "customerid"}
# These also name quantities, so they mark only a column that counts the rows.
_COUNTER_WORDS = {"index", "idx", "instant", "row", "rownames", "rownum", "no", "nr", "number"}
_COUNTER_WORDS |= {"serial", "seq", "record", "obs", "observation", "case"}
_INDEX_NAME = re.compile(r"#|column_1|Unnamed: 0|\.\.\.1|__index_level_0__|\w+id")
_DATE_NAME = re.compile(r"date|datum|day$|time$|timestamp", re.IGNORECASE)
_ENOUGH_ROWS = 30


def is_identifier(name: str, rows: int, *, counter: bool = False, codes: bool = False) -> bool:
    """Judge a column whose values are all different.

    A `counter` holds consecutive numbers, and `codes` are single words with digits in them.
    """
    words = [word.lower() for word in _WORD_BREAK.split(name) if word] or [""]
    if rows < 3:
        return False
    if words[-1] in _KEY_WORDS or words[0] == "id" or (codes and rows >= _ENOUGH_ROWS):
        return True
    if not counter:
        return False
    return words[-1] in _COUNTER_WORDS or bool(
        _INDEX_NAME.fullmatch(name) and (not name.endswith("id") or rows >= _ENOUGH_ROWS)
    )


def far_marker(
    name: str, sample: NDArray[np.float64], distinct: NDArray[np.float64], values: pa.ChunkedArray
) -> GradfitWarning | None:
    """Find a repeated value so far from the sorted sample's others that it must mean missing."""
    for ordered, others in ((sample, distinct[1:]), (sample[::-1], distinct[:-1])):
        suspect = float(ordered[0])
        if suspect == 0 or len(ordered) < 6 or ordered[2] != suspect or len(others) < 3:
            continue
        low, high = float(others[0]), float(others[-1])
        gap, spread = max(low - suspect, suspect - high), high - low
        lone_negative = suspect < 0 <= low and gap > 10 * spread / len(others)
        if lone_negative or gap > 3 * spread:
            count = sum(pc.equal(chunk, suspect).true_count for chunk in values.iterchunks())
            return GradfitWarning(
                code="suspected_missing_marker",
                message=f"Column {name!r} holds {spell(suspect)} in {count:,} rows, far from its "
                f"other values (about {low:g} to {high:g}). If that marks a missing value, "
                f"upload again with missing={spell(suspect)}.",
            )
    return None


def serial_dates(name: str, low: float, high: float) -> GradfitWarning | None:
    """Notice dates that a spreadsheet wrote as its count of days, here from 1968 to 2064."""
    if not (25_000 < low <= high < 60_000 and _DATE_NAME.search(name)):
        return None
    return GradfitWarning(
        code="serial_dates",
        message=f"Column {name!r} may hold a spreadsheet's day numbers, and is read as numbers. "
        f"Pass type={name}:datetime to read it as dates.",
    )


def total_level(name: str, levels: pa.Array) -> GradfitWarning | None:
    """Find a label such as Subtotal. Which rows it adds up, if any, cannot be told."""
    totals = levels.filter(pc.match_substring_regex(levels, f"(?i)^(?:{TOTAL.pattern})$"))
    if not len(totals):
        return None
    return GradfitWarning(
        code="suspected_totals",
        message=f"Column {name!r} holds {totals[0].as_py()!r}, in rows that are read as data. If "
        "they add up other rows, they will mislead a model: delete them.",
    )


def similar_levels(name: str, levels: list[str]) -> GradfitWarning | None:
    """Find two levels that differ only in letter case, width or a final full stop."""
    seen: dict[str, str] = {}
    for level in levels:
        key = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        if len(key) > 1 and (other := seen.setdefault(key, level)) != level:
            return GradfitWarning(
                code="similar_levels",
                message=f"Column {name!r} holds both {excerpt(other)!r} and {excerpt(level)!r}, "
                "which count as different levels.",
            )
    return None
