"""Infers a column's type from a sample of its cells."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from models.data.schema import ColumnType, DateOrder, DecimalMark
from service.ingest.options import ReadOptions
from service.ingest.values.ambiguity import (
    POINT_CURRENCIES,
    Votes,
    vote_on_date_order,
    vote_on_decimal_mark,
)
from service.ingest.values.casting import BOOLEAN_WORDS
from service.ingest.values.cells import is_missing_marker
from service.ingest.values.dates import is_date, parse_date, parse_with_format
from service.ingest.values.numbers import is_code, is_number, parse_number

# The share of a column's cells that may fail to parse, and the column still have the type.
MAX_FAILURE_SHARE = 0.1
# Up to this many distinct whole numbers may be the levels of a rating or a count.
_MAX_LEVELS = 12
_MAX_PLACEHOLDER_WORDS = 3
_LEADING_ZERO = re.compile(r"0(?<![0-9.,]0)")
_DIGITS_TO_ONES = str.maketrans("023456789", "111111111")
_WHOLE = re.compile(r"-?[0-9]+")
_DIGIT = re.compile(r"[0-9]")
_THREE_DECIMALS_ENDING_IN_ZERO = re.compile(r"\.[0-9]{2}0(?![0-9])")


@dataclass
class CellGroup:
    """Sampled cells that parse alike: one example, and how many rows and distinct cells it has."""

    cell: str
    rows: float = 0
    distinct: int = 0


@dataclass(frozen=True)
class TypeMatch:
    """A sample's cells, divided into those that pass a test of their type and those that fail."""

    passed: list[CellGroup]
    failed: list[CellGroup]

    @classmethod
    def of(cls, groups: list[CellGroup], test: Callable[[str], object]) -> "TypeMatch":
        passed, failed = [], []
        for group in groups:
            if test(group.cell):
                passed.append(group)
            else:
                failed.append(group)
        return cls(passed, failed)

    @property
    def share(self) -> float:
        """The share of rows that passed."""
        total = _rows(self.passed + self.failed)
        return _rows(self.passed) / total if total else 0.0

    @property
    def has_few_levels(self) -> bool:
        """Whether the column is like 0, 1, 2, 3+, where an odd cell is one more level."""
        if _distinct(self.passed) > _MAX_LEVELS:
            return False
        return all(_WHOLE.fullmatch(group.cell) for group in self.passed)

    @property
    def is_convincing(self) -> bool:
        """Whether the column has the type, so that its failures are typos and not values."""
        if not self.failed:
            return True
        is_single_typo = round(_rows(self.failed)) <= 1 and _rows(self.passed) >= 2
        if self.has_few_levels:
            fails_like_a_level = any(_DIGIT.search(group.cell) for group in self.failed)
            return not fails_like_a_level and (is_single_typo or self.share >= 0.99)
        # A word such as "unknown" may fill much of a column of measurements.
        are_placeholders = (
            _distinct(self.failed) <= _MAX_PLACEHOLDER_WORDS
            and _distinct(self.passed) > _MAX_LEVELS
        )
        return is_single_typo or are_placeholders or self.share >= 1 - MAX_FAILURE_SHARE


class SampleAnalysis:
    """What a sample of one column shows about its type and notation. Each part is lazy."""

    def __init__(
        self, rows_by_cell: Mapping[str, float], forced: ColumnType | None, options: ReadOptions
    ) -> None:
        self.forced = forced
        self._options = options
        self._rows_by_cell = {
            cell: rows
            for cell, rows in rows_by_cell.items()
            if not is_missing_marker(cell) and cell not in options.missing
        }

    @cached_property
    def type(self) -> ColumnType:
        """The column's type. A category may still become text when its profile counts it."""
        if self.forced:
            return self.forced
        if not self._rows_by_cell:
            return "number"
        # This comes before numbers, so that a date_format can make dates of 20240113.
        if self._options.date_format and self._match_cells(self._fits_date_format).is_convincing:
            return "datetime"
        if self.numbers.is_convincing:
            return "category" if self._has_codes else "number"
        if self.booleans:
            return "boolean"
        # Parsing every cell as a date is slow, so a few are tried first.
        may_be_dates = any(self._is_date(group.cell) for group in self.shapes[:20])
        if may_be_dates and self.dates.is_convincing:
            return "datetime"
        return "category"

    @cached_property
    def shapes(self) -> list[CellGroup]:
        """The cells grouped by their pattern of digits: 12.5 and 34.7 parse alike as numbers."""
        # One long string is faster to rewrite than many. No clean cell holds a NUL.
        joined = "\0".join(self._rows_by_cell)
        joined = _LEADING_ZERO.sub("\1", joined)  # A leading zero is part of the pattern.
        patterns = joined.translate(_DIGITS_TO_ONES).split("\0")
        groups: dict[str, CellGroup] = {}
        for pattern, (cell, rows) in zip(patterns, self._rows_by_cell.items(), strict=False):
            # Whether a float can hold 16 digits depends on the digits themselves.
            key = cell if len(cell) > 15 and is_code(cell) else pattern
            if key not in groups:
                groups[key] = CellGroup(cell)
            group = groups[key]
            group.rows += rows
            group.distinct += 1
        return list(groups.values())

    @cached_property
    def numbers(self) -> TypeMatch:
        return TypeMatch.of(self.shapes, is_number)

    @cached_property
    def dates(self) -> TypeMatch:
        return self._match_cells(self._is_date)

    @cached_property
    def decimal_votes(self) -> Votes[DecimalMark]:
        return vote_on_decimal_mark({group.cell: group.rows for group in self.shapes})

    @cached_property
    def order_votes(self) -> Votes[DateOrder]:
        cells = (cell for cell in self._rows_by_cell if not self._fits_date_format(cell))
        return vote_on_date_order(cells)

    @property
    def points_may_group_digits(self) -> bool:
        """Whether 1.200 stands beside 950. As decimals they would be 1.2, or else 950.000."""
        if self.decimal_votes.counts:
            return False
        if not any(map(_THREE_DECIMALS_ENDING_IN_ZERO.search, self._rows_by_cell)):
            return False
        numbers = [parse_number(group.cell, ".") for group in self.shapes if "." not in group.cell]
        values = [
            number.value for number in numbers if number and number.unit not in POINT_CURRENCIES
        ]
        return 100 <= max(values, default=0) < 1000

    @property
    def comma_share(self) -> float:
        """The share of rows that hold a comma."""
        return TypeMatch.of(self.shapes, lambda cell: "," in cell).share

    @cached_property
    def booleans(self) -> tuple[str, str] | None:
        """The words for false and true, each in its commonest spelling, if those are the cells."""
        if not self._rows_by_cell:
            return None
        commonest_last = sorted(self._rows_by_cell, key=self._rows_by_cell.__getitem__)
        spellings = {cell.lower(): cell for cell in commonest_last}
        for false, true in BOOLEAN_WORDS:
            # Single letters need both values: a column of F alone is as likely to mean female.
            is_unmistakable = len(spellings) == 2 or len(false) > 1
            if is_unmistakable and spellings.keys() <= {false, true}:
                example = commonest_last[-1]
                return (
                    spellings.get(false, _in_case_of(example, false)),
                    spellings.get(true, _in_case_of(example, true)),
                )
        return None

    @property
    def _has_codes(self) -> bool:
        cells = [group.cell for group in self.numbers.passed]
        return any(map(is_code, cells)) and all(map(_WHOLE.fullmatch, cells))

    def _match_cells(self, test: Callable[[str], bool]) -> TypeMatch:
        """Test each cell by itself: 13/01 and 13/13 have one shape, and only one is a date."""
        groups = [CellGroup(cell, rows, distinct=1) for cell, rows in self._rows_by_cell.items()]
        return TypeMatch.of(groups, test)

    def _is_date(self, cell: str) -> bool:
        options = self._options
        return is_date(cell) or bool(parse_date(cell, options.date_order, options.date_format))

    def _fits_date_format(self, cell: str) -> bool:
        pattern = self._options.date_format
        return bool(pattern and parse_with_format(cell, pattern))


def _in_case_of(example: str, word: str) -> str:
    if example.isupper():
        return word.upper()
    return word.title() if example.istitle() else word


def _rows(groups: list[CellGroup]) -> float:
    return sum(group.rows for group in groups)


def _distinct(groups: list[CellGroup]) -> int:
    return sum(group.distinct for group in groups)
