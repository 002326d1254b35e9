"""Checks for a column that is not the feature it seems: a key, hidden gaps, a level spelt twice."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.data.names import KEY_WORDS, name_words
from models.errors import GradfitWarning
from service.ingest.values.cells import TOTAL_LABEL, excerpt, format_value

SUSPECTED_MARKER = "suspected_missing_marker"
MIN_IDENTIFIER_ROWS = 3
# These also name quantities, so they mark only a column that counts the rows.
_COUNTER_WORDS = {"index", "idx", "instant", "row", "rownames", "rownum", "no", "nr", "number"}
_COUNTER_WORDS |= {"serial", "seq", "record", "obs", "observation", "case"}
_INDEX_NAME = re.compile(r"#|column_1|Unnamed: 0|\.\.\.1|__index_level_0__")
_ENDS_IN_ID = re.compile(r"\w+id")
_DATE_NAME = re.compile(r"date|datum|day$|time$|timestamp", re.IGNORECASE)
# In fewer rows than this, values may all differ by chance.
_MIN_CONVINCING_ROWS = 30


def is_identifier(name: str, rows: int, *, counter: bool = False, codes: bool = False) -> bool:
    """Whether a column whose values all differ names or numbers the rows.

    A `counter` holds consecutive numbers, and `codes` are single words with digits in them.
    """
    if rows < MIN_IDENTIFIER_ROWS:
        return False
    words = name_words(name)
    if words[-1] in KEY_WORDS or words[0] == "id":
        return True
    has_many_rows = rows >= _MIN_CONVINCING_ROWS
    if codes and has_many_rows:
        return True
    if not counter:
        return False
    if words[-1] in _COUNTER_WORDS or _INDEX_NAME.fullmatch(name):
        return True
    # "passengerid" ends in id, but so does "paid".
    return has_many_rows and bool(_ENDS_IN_ID.fullmatch(name))


def check_missing_marker(
    name: str, sample: NDArray[np.float64], distinct: NDArray[np.float64], values: pa.ChunkedArray
) -> GradfitWarning | None:
    """Warn of a repeated value, such as -200, so far from the others that it may mean missing.

    `sample` and `distinct` are sorted. `values` is the whole column.
    """
    if len(sample) < 6 or len(distinct) < 4:
        return None
    lowest_first = (sample, distinct[1:])
    highest_first = (sample[::-1], distinct[:-1])
    for ordered, others in (lowest_first, highest_first):
        extreme = float(ordered[0])
        is_repeated = ordered[2] == extreme
        if extreme == 0 or not is_repeated:
            continue
        low, high = float(others[0]), float(others[-1])
        gap = max(low - extreme, extreme - high)
        span = high - low
        is_only_negative = extreme < 0 <= low and gap > 10 * span / len(others)
        if is_only_negative or gap > 3 * span:
            count = sum(pc.equal(chunk, extreme).true_count for chunk in values.iterchunks())
            marker = format_value(extreme)
            return GradfitWarning(
                code=SUSPECTED_MARKER,
                message=f"Column {name!r} holds {marker} in {count:,} rows, far from its "
                f"other values (about {low:g} to {high:g}). If that marks a missing value, "
                f"upload again with missing={marker}.",
            )
    return None


def check_serial_dates(name: str, low: float, high: float) -> GradfitWarning | None:
    """Warn of numbers that may be a spreadsheet's count of days, here from 1968 to 2064."""
    is_in_range = low > 25_000 and high < 60_000
    if not is_in_range or not _DATE_NAME.search(name):
        return None
    return GradfitWarning(
        code="serial_dates",
        message=f"Column {name!r} may hold a spreadsheet's day numbers, and is read as numbers. "
        f"Pass type={name}:datetime to read it as dates.",
    )


def check_totals(name: str, levels: pa.Array) -> GradfitWarning | None:
    """Warn of a label such as Subtotal. Which rows it adds up, if any, cannot be told."""
    is_total = pc.match_substring_regex(levels, f"(?i)^(?:{TOTAL_LABEL.pattern})$")
    totals = levels.filter(is_total)
    if not len(totals):
        return None
    return GradfitWarning(
        code="suspected_totals",
        message=f"Column {name!r} holds {totals[0].as_py()!r}, in rows that are read as data. If "
        "they add up other rows, they will mislead a model: delete them.",
    )


def check_similar_levels(name: str, levels: list[str]) -> GradfitWarning | None:
    """Warn of two levels that differ only in letter case, width or a final full stop."""
    first_by_key: dict[str, str] = {}
    for level in levels:
        key = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        if len(key) <= 1:  # Single letters such as a and A are often distinct on purpose.
            continue
        first = first_by_key.setdefault(key, level)
        if first != level:
            return GradfitWarning(
                code="similar_levels",
                message=f"Column {name!r} holds both {excerpt(first)!r} and {excerpt(level)!r}, "
                "which count as different levels.",
            )
    return None
