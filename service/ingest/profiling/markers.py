"""Markers of missing values that only a whole column shows: -999 in numbers, NA among classes.

A number is taken for a marker if it is one of the customary ones, repeats, and stands apart from
the rest of its column. Where that is doubtful it stays a value, of which `checks` may warn.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from models.data.names import names_a_signed_quantity, names_an_amount_of_money
from models.data.schema import ColumnProfile
from models.errors import GradfitWarning
from service.ingest.profiling.blocks import float_blocks, sample_and_range
from service.ingest.values.cells import format_value

# Signs aside: 99, 999.9, a survey's 98 and 777, a well log's 999.25, and the integer types' limits.
_CUSTOMARY_DIGITS = re.compile(
    r"9{2,}(\.9+)?|9\.9{2,}|9+[78]|7{3,}|8{3,}|999\.25|3276[78]|65535|214748364[78]|4294967295"
)
_NEGATIVE_HUNDREDS = re.compile(r"-[1-9]00+")
# Scientific formats fill gaps with numbers from 1e20 up to the largest float32.
_MIN_FILL_VALUE = 1e20
_MAX_FILL_VALUE = 3.5e38
_MAX_MARKERS_PER_END = 3
_MIN_REPEATS = 3
# With fewer different values, a column is too coarse to show that a round number is out of place.
_MIN_DISTINCT_VALUES = 10
_MAX_SCALE_POINT = 10

# `None`, `missing` and `-` are not among these, since they are often classes.
_WORDS_FOR_NO_CLASS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "(null)", "\\n", "?"}
_REGIONS = {"eu", "emea", "apac", "latam", "asia", "europe"}
_TWO_LETTER_WORDS = {"ok", "no", "ng", "up", "go", "on", "in", "hi", "lo", "ja", "si"}


@dataclass(frozen=True)
class _Candidate:
    """A customary marker at one end of a column, and a summary of the column's other values."""

    column: str
    value: float
    rows: int
    low: float
    high: float
    distinct: int
    has_long_tail: bool

    @property
    def distance(self) -> float:
        """The gap to the other values, as a multiple of their range."""
        gap = max(self.low - self.value, self.value - self.high)
        return gap / (self.high - self.low) if self.high > self.low else math.inf

    @property
    def has_impossible_sign(self) -> bool:
        """Whether it is negative in a column that never is."""
        return self.value < 0 <= self.low and not names_a_signed_quantity(self.column)

    @property
    def is_too_high(self) -> bool:
        """Whether it is far above the others. A price may be 999, and a capped income 99999."""
        if self.value < 0 or self.distinct < 2 or names_an_amount_of_money(self.column):
            return False
        if self.is_varied:
            return self.distance > (20 if self.has_long_tail else 3)
        # A few values may be tiers, such as 9, 29 and 99, unless they are the points of a scale.
        is_scale = self.high <= _MAX_SCALE_POINT
        return self.value.is_integer() and self.distance > (3 if is_scale else 10)

    @property
    def is_convincing(self) -> bool:
        """Whether it is a marker by the evidence of its own column."""
        if self.value > 0:
            return self.rows >= _MIN_REPEATS and self.is_too_high
        if _is_customary(self.value) and self.value < -900:
            is_only_negative = self.low >= 0
            return self.rows > 1 and (is_only_negative or self.distance > 0.1)
        if self.rows < _MIN_REPEATS:
            return False
        if self.value == -1:
            return self.has_impossible_sign and self.is_varied and self.low >= 10
        if _is_round(self.value):
            is_possible = names_a_signed_quantity(self.column)
            return self.is_varied and self.distance > 3 and not is_possible
        if self.has_impossible_sign and not names_an_amount_of_money(self.column):
            return self.distinct > 1
        return self.value < -90 and self.distinct > 1 and self.distance > 1

    @property
    def is_plausible(self) -> bool:
        """Whether it is a marker provided that another column has the same one."""
        if self.value >= -9:  # Small negative numbers are too common to be taken on trust.
            return self.is_too_high
        return self.has_impossible_sign or self.distance > 1

    @property
    def is_varied(self) -> bool:
        return self.distinct >= _MIN_DISTINCT_VALUES


def find_markers(
    profiles: Iterable[ColumnProfile], table: pa.Table, is_kept: Callable[[str, float], bool]
) -> dict[str, Mapping[float, int]]:
    """For each column that has numbers which mean "missing", those numbers and their rows."""
    candidates = [
        candidate
        for profile in profiles
        if _may_have_marker(profile)
        for candidate in _find_candidates(profile.name, table[profile.name])
        if not is_kept(candidate.column, candidate.value)
    ]
    convincing = {candidate.value for candidate in candidates if candidate.is_convincing}
    # Several measurements do not share their only negative value by chance.
    columns_by_value = Counter(
        candidate.value
        for candidate in candidates
        if candidate.has_impossible_sign and candidate.is_varied and candidate.rows >= _MIN_REPEATS
    )
    shared = {value for value, columns in columns_by_value.items() if columns > 1}

    markers: dict[str, dict[float, int]] = {}
    for candidate in candidates:
        is_confirmed = candidate.value in convincing or candidate.value in shared
        if candidate.is_convincing or (is_confirmed and candidate.is_plausible):
            markers.setdefault(candidate.column, {})[candidate.value] = candidate.rows
    return dict(markers)


def marker_warning(name: str, marker: float, rows: int) -> GradfitWarning:
    text = format_value(as_written(marker))
    rows_hold = "1 row" if rows == 1 else f"{rows:,} rows"
    return GradfitWarning(
        code="missing_marker",
        message=f"Column {name!r} holds {text} in {rows_hold}, far from its other values. It is "
        f"read as missing, in predictions too. If it is a value, upload again with keep={text}.",
    )


def as_written(value: float) -> float:
    """A marker without the error of a float32, which holds -999.9 as -999.900024."""
    return value if value.is_integer() else float(f"{value:.7g}")


def words_for_no_class(levels: list[str]) -> list[str]:
    """The levels, such as `NA`, that in a target mean a row without one."""
    markers = [level for level in levels if level.lower() in _WORDS_FOR_NO_CLASS]
    classes = [level for level in levels if level not in markers]
    if len(classes) < 2:  # Beside `fraud` alone, `NA` is the other class.
        return []
    return [marker for marker in markers if not _is_code_like(marker, classes)]


def _is_code_like(marker: str, classes: list[str]) -> bool:
    """Whether `NA` belongs with the classes, as it does with EU and AS, or `Na` with Cl and Mg."""
    if marker.lower() != "na":
        return False
    if any(label.lower() in _REGIONS for label in classes):
        return True
    alike = [
        label
        for label in classes
        if len(label) == 2
        and label.isalpha()
        and label.isupper() == marker.isupper()
        and label.lower() not in _TWO_LETTER_WORDS
    ]
    return 2 * len(alike) >= len(classes)


def _is_customary(value: float) -> bool:
    size = abs(value)
    if _MIN_FILL_VALUE <= size <= _MAX_FILL_VALUE:
        return True
    return bool(_CUSTOMARY_DIGITS.fullmatch(format_value(as_written(size))))


def _is_round(value: float) -> bool:
    return bool(_NEGATIVE_HUNDREDS.fullmatch(format_value(value)))


def _looks_like_marker(value: float) -> bool:
    return value in (-1, -9) or _is_customary(value) or _is_round(value)


def _may_have_marker(profile: ColumnProfile) -> bool:
    """A test of the profile alone, which spares most columns a second look."""
    if profile.identifier:
        return False
    ends = (profile.min, profile.max)
    return any(isinstance(end, float) and _looks_like_marker(end) for end in ends)


def _find_candidates(name: str, values: pa.ChunkedArray) -> list[_Candidate]:
    sample, lowest, highest = sample_and_range(values)
    distinct = np.unique(np.append(sample, [lowest, highest])).tolist()
    ends = []
    # A column may have several markers, such as -999 for "refused" and -998 for "not asked".
    for _ in range(_MAX_MARKERS_PER_END):
        if len(distinct) > 1 and distinct[0] < 0 and _looks_like_marker(distinct[0]):
            ends.append(distinct.pop(0))
        if len(distinct) > 1 and distinct[-1] > 0 and _looks_like_marker(distinct[-1]):
            ends.append(distinct.pop())
    if not ends:
        return []

    # The sample may have missed a rare value that closes the gap, so every row is looked at.
    rows = dict.fromkeys(ends, 0)
    low, high = distinct[0], distinct[-1]
    for block in float_blocks(values):
        outside = block[(block < low) | (block > high)]
        for value in ends:
            rows[value] += int(np.count_nonzero(outside == value))
        others = outside[~np.isin(outside, ends)]
        low = float(others.min(initial=low))
        high = float(others.max(initial=high))

    ordinary = sample[(sample >= low) & (sample <= high)]
    lower_quartile, upper_quartile = np.quantile(np.append(ordinary, low), [0.25, 0.75])
    has_long_tail = bool(high - upper_quartile > 10 * (upper_quartile - lower_quartile))
    return [
        _Candidate(name, value, rows[value], low, high, len(distinct), has_long_tail)
        for value in ends
        if not low <= value <= high
    ]
