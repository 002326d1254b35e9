"""What a sample of a column's cells says about its type."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from models.columns import ColumnType, DateOrder, DecimalMark
from service.ingest.cells import is_marker
from service.ingest.conventions import POINT_CURRENCIES, Clues, decimal_clues, order_clues
from service.ingest.conversion import BOOLEAN_WORDS
from service.ingest.dates import is_date, parse_date, parse_with_format
from service.ingest.numbers import is_code, is_number, parse_number
from service.ingest.options import ReadOptions

STRAY_SHARE = 0.1
_FEW_LEVELS = 12
_FEW_WORDS = 3
_LEADING_ZERO = re.compile(r"0(?<![0-9.,]0)")
_ANY_DIGIT = str.maketrans("023456789", "111111111")
_WHOLE = re.compile(r"-?[0-9]+")
_DIGIT = re.compile(r"[0-9]")
_PADDED_GROUP = re.compile(r"\.[0-9]{2}0(?![0-9])")


@dataclass
class Group:
    """Cells that are alike, and one that stands for them."""

    cell: str
    rows: float = 0
    distinct: int = 0


@dataclass(frozen=True)
class Fit:
    """A column's cells, parted into those that suit a type and those that do not."""

    fitting: list[Group]
    strays: list[Group]

    @classmethod
    def of(cls, groups: list[Group], suits: Callable[[str], object]) -> "Fit":
        fit = cls([], [])
        for group in groups:
            (fit.fitting if suits(group.cell) else fit.strays).append(group)
        return fit

    @property
    def share(self) -> float:
        return _rows(self.fitting) / (_rows(self.fitting + self.strays) or 1)

    @property
    def has_few_levels(self) -> bool:
        """Whether the column is like 0, 1, 2, 3+, where an odd cell is one more level."""
        return _distinct(self.fitting) <= _FEW_LEVELS and all(
            _WHOLE.fullmatch(group.cell) for group in self.fitting
        )

    @property
    def holds(self) -> bool:
        """Whether the strays are slips in a column of the type, and not values of their own."""
        if not self.strays:
            return True
        lone = round(_rows(self.strays)) <= 1 and _rows(self.fitting) >= 2
        if self.has_few_levels:
            labelled = any(_DIGIT.search(group.cell) for group in self.strays)
            return not labelled and (lone or self.share >= 0.99)
        # A word such as "unknown" may fill much of a column of measurements.
        placeholders = (
            _distinct(self.strays) <= _FEW_WORDS and _distinct(self.fitting) > _FEW_LEVELS
        )
        return lone or placeholders or self.share >= 1 - STRAY_SHARE


class Evidence:
    """A sample of one column: each cell with the number of rows that it stands for."""

    def __init__(
        self, sample: Mapping[str, float], forced: ColumnType | None, options: ReadOptions
    ) -> None:
        self.forced = forced
        self._options = options
        self._cells = {
            cell: rows
            for cell, rows in sample.items()
            if not is_marker(cell) and cell not in options.missing
        }

    @cached_property
    def type(self) -> ColumnType:
        """Text is told from a category later, once all the values are counted."""
        if self.forced:
            return self.forced
        if not self._cells:
            return "number"
        # Digits such as 20240113 are dates only on request.
        if self._options.date_format and self._fit_dates(self._is_requested_date).holds:
            return "datetime"
        if self.numbers.holds:
            return "category" if self._has_codes else "number"
        if self.booleans:
            return "boolean"
        if any(self._is_date(group.cell) for group in self.shapes[:20]) and self.dates.holds:
            return "datetime"
        return "category"

    @cached_property
    def shapes(self) -> list[Group]:
        """The cells grouped by their pattern of digits, which is all that makes a number."""
        joined = _LEADING_ZERO.sub("\1", "\0".join(self._cells))  # No tidy cell holds a NUL.
        patterns = joined.translate(_ANY_DIGIT).split("\0")
        groups: dict[str, Group] = {}
        for pattern, (cell, rows) in zip(patterns, self._cells.items(), strict=False):
            key = cell if len(cell) > 15 and is_code(cell) else pattern
            group = groups.get(key) or groups.setdefault(key, Group(cell))
            group.rows += rows
            group.distinct += 1
        return list(groups.values())

    @cached_property
    def numbers(self) -> Fit:
        return Fit.of(self.shapes, is_number)

    @cached_property
    def dates(self) -> Fit:
        return self._fit_dates(self._is_date)

    @cached_property
    def decimals(self) -> Clues[DecimalMark]:
        return decimal_clues({group.cell: group.rows for group in self.shapes})

    @property
    def points_group_digits(self) -> bool:
        """Whether 1.200 stands beside 950. Decimals would be 1.2, or else 950.000."""
        whole = [group.cell for group in self.shapes if "." not in group.cell]
        numbers = filter(None, (parse_number(cell, ".") for cell in whole))
        values = [number.value for number in numbers if number.unit not in POINT_CURRENCIES]
        padded = any(_PADDED_GROUP.search(cell) for cell in self._cells)
        return padded and not self.decimals.votes and 100 <= max(values, default=0) < 1000

    @property
    def comma_share(self) -> float:
        return Fit.of(self.shapes, lambda cell: "," in cell).share

    @cached_property
    def orders(self) -> Clues[DateOrder]:
        return order_clues(cell for cell in self._cells if not self._is_requested_date(cell))

    @cached_property
    def booleans(self) -> tuple[str, str] | None:
        """The words for false and true, each in its commonest spelling."""
        commonest_last = sorted(self._cells, key=self._cells.__getitem__)
        spellings = {cell.lower(): cell for cell in commonest_last}
        for false, true in BOOLEAN_WORDS:
            # A column of F alone is as likely to mean female.
            enough = len(spellings) == 2 or len(false) > 1
            if spellings and enough and spellings.keys() <= {false, true}:
                seen = commonest_last[-1]
                style = str.upper if seen.isupper() else str.title if seen.istitle() else str.lower
                return spellings.get(false, style(false)), spellings.get(true, style(true))
        return None

    @property
    def _has_codes(self) -> bool:
        cells = [group.cell for group in self.numbers.fitting]
        return any(map(is_code, cells)) and all(map(_WHOLE.fullmatch, cells))

    def _fit_dates(self, suits: Callable[[str], bool]) -> Fit:
        return Fit.of([Group(cell, rows, 1) for cell, rows in self._cells.items()], suits)

    def _is_date(self, cell: str) -> bool:
        options = self._options
        return is_date(cell) or bool(parse_date(cell, options.date_order, options.date_format))

    def _is_requested_date(self, cell: str) -> bool:
        pattern = self._options.date_format
        return bool(pattern and parse_with_format(cell, pattern))


def _rows(groups: list[Group]) -> float:
    return sum(group.rows for group in groups)


def _distinct(groups: list[Group]) -> int:
    return sum(group.distinct for group in groups)
