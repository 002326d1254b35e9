"""What cells reveal about the two conventions that can be misread: decimal mark and date order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from models.columns import Column, DateOrder, DecimalMark
from models.errors import CellError, InvalidInputError
from service.ingest.dates import parse_date
from service.ingest.numbers import is_currency, parse_number
from service.ingest.options import Format

Convention = TypeVar("Convention", bound=str)

POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹")
_LARGEST_FRACTION = 10


@dataclass(frozen=True)
class Clues(Generic[Convention]):
    """How many rows fit only one convention, and a cell that fits both with different results."""

    votes: Mapping[Convention, float]
    doubtful: str | None = None

    @property
    def shown(self) -> Convention | None:
        return max(self.votes, key=self.votes.__getitem__, default=None)


def decimal_clues(cells: Mapping[str, float]) -> Clues[DecimalMark]:
    """Weigh cells, each given with the number of rows that it stands for."""
    votes: dict[DecimalMark, float] = defaultdict(float)
    doubtful = None
    for cell, rows in cells.items():
        if "," not in cell and "." not in cell:
            continue
        point, comma = parse_number(cell, "."), parse_number(cell, ",")
        if point and (not comma or ("," in cell and point.unit in POINT_CURRENCIES)):
            votes["."] += rows
        elif comma and not point:
            votes[","] += rows
        elif point != comma and (doubtful is None or "," in cell):
            doubtful = cell
    return Clues(votes, doubtful)


def order_clues(cells: Iterable[str]) -> Clues[DateOrder]:
    votes: dict[DateOrder, float] = defaultdict(float)
    doubtful = None
    for cell in cells:
        if cell[:4].isdigit():
            continue
        day_first, month_first = parse_date(cell, "dmy"), parse_date(cell, "mdy")
        if day_first and month_first:
            if day_first != month_first:
                doubtful = doubtful or cell
        elif day_first or month_first:
            votes["dmy" if day_first else "mdy"] += 1
    if doubtful and not votes and "." in doubtful[:3]:
        votes["dmy"] = 1  # Nobody puts the month first in 01.02.2024.
    return Clues(votes, doubtful)


def agreed(conventions: Iterable[Convention | None]) -> Convention | None:
    """The convention of a file's columns, if those that show one all show the same."""
    shown = {convention for convention in conventions if convention}
    return shown.pop() if len(shown) == 1 else None


def ambiguous_numbers(
    name: str, cell: str, remedy: str = "Pass decimal=. or decimal=, to choose"
) -> InvalidInputError:
    doubt = f"its mark may set off decimals or thousands. {remedy}"
    return _ambiguity("ambiguous_numbers", name, cell, doubt)


def admits_unit(column: Column, unit: str) -> bool:
    """Bare numbers may come back with a currency's sign, or with the unit in their name."""
    if column.notation.unit:
        return unit == column.notation.unit
    words = re.split(r"[\s_()\[\],]+", column.name.lower())
    # Bare numbers may have been fractions, or whole dollars.
    return unit not in "%‰¢" and (is_currency(unit) or unit.lower() in words)


def refuse_fractions(column: Column, kind: Format, values: pa.Array | pa.ChunkedArray) -> None:
    """For numbers with no sign. A workbook stores the 50% that it shows as 0.5."""
    if column.notation.unit == "%" and kind in ("xlsx", "xls", "ods"):
        largest = pc.max(pc.abs(values)).as_py()
        if largest and largest < _LARGEST_FRACTION:
            doubt = (
                f"the model takes percentages, and a workbook stores {100 * largest:g}% as that "
                "number too. Save the sheet as CSV, which keeps the sign"
            )
            raise _ambiguity("ambiguous_numbers", column.name, f"{largest:g}", doubt)


def ambiguous_dates(name: str, cell: str) -> InvalidInputError:
    doubt = "the day or the month may come first. Pass date_order=dmy or date_order=mdy to choose"
    return _ambiguity("ambiguous_dates", name, cell, doubt)


def _ambiguity(code: str, name: str, cell: str, doubt: str) -> InvalidInputError:
    detail = f"Column {name!r} holds {cell!r}, which has two readings: {doubt}."
    return InvalidInputError(code, detail, [CellError(column=name, value=cell, message=detail)])
