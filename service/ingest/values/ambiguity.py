"""Values that have two readings: 1,234 by its decimal mark, and 01/02/2024 by its date order.

The other cells of a column vote for a reading. Where they do not settle it, the input is refused.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from models.data.schema import Column, DateOrder, DecimalMark
from models.errors import CellError, InvalidInputError
from service.ingest.options import Format
from service.ingest.values.dates import parse_date
from service.ingest.values.numbers import parse_number

Convention = TypeVar("Convention", bound=str)

# Amounts in these currencies are written with a decimal point, so $1,200 is not ambiguous.
POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹")
# A workbook's percentages are taken for fractions if all of them are below this.
_MAX_FRACTION = 10


@dataclass(frozen=True)
class Votes(Generic[Convention]):
    """What a column's cells say about a convention: its decimal mark, or its date order."""

    counts: Mapping[Convention, float]
    """For each convention, the number of rows that fit no other."""
    ambiguous_cell: str | None = None
    """A cell that fits both conventions, with different results."""

    @property
    def winner(self) -> Convention | None:
        return max(self.counts, key=self.counts.__getitem__, default=None)


def vote_on_decimal_mark(rows_by_cell: Mapping[str, float]) -> Votes[DecimalMark]:
    """Count the votes of cells, each given with the number of rows that it stands for."""
    counts: dict[DecimalMark, float] = defaultdict(float)
    ambiguous_cell = None
    for cell, rows in rows_by_cell.items():
        has_comma = "," in cell
        if not has_comma and "." not in cell:
            continue
        with_point = parse_number(cell, ".")
        with_comma = parse_number(cell, ",")
        if with_point and (not with_comma or (has_comma and with_point.unit in POINT_CURRENCIES)):
            counts["."] += rows
        elif with_comma and not with_point:
            counts[","] += rows
        elif with_point != with_comma and (ambiguous_cell is None or has_comma):
            ambiguous_cell = cell
    return Votes(counts, ambiguous_cell)


def vote_on_date_order(cells: Iterable[str]) -> Votes[DateOrder]:
    """Count the cells that are a date only with the day first, or only with the month first."""
    counts: dict[DateOrder, float] = defaultdict(float)
    ambiguous_cell = None
    for cell in cells:
        if cell[:4].isdigit():  # The year comes first.
            continue
        day_first = parse_date(cell, "dmy")
        month_first = parse_date(cell, "mdy")
        if day_first and month_first:
            if day_first != month_first and ambiguous_cell is None:
                ambiguous_cell = cell
        elif day_first:
            counts["dmy"] += 1
        elif month_first:
            counts["mdy"] += 1
    if ambiguous_cell and not counts and "." in ambiguous_cell[:3]:
        counts["dmy"] = 1  # Nobody puts the month first in 01.02.2024.
    return Votes(counts, ambiguous_cell)


def consensus(conventions: Iterable[Convention | None]) -> Convention | None:
    """The convention of a file's columns, if those that have one all have the same."""
    distinct = {convention for convention in conventions if convention}
    return distinct.pop() if len(distinct) == 1 else None


def refuse_fractions(
    column: Column, file_format: Format, values: pa.Array | pa.ChunkedArray
) -> None:
    """Refuse a workbook's small bare numbers for a column of percentages: it stores 50% as 0.5."""
    if column.notation.unit != "%" or file_format not in ("xlsx", "xls", "ods"):
        return
    largest = pc.max(pc.abs(values)).as_py()
    if largest and largest < _MAX_FRACTION:
        reason = (
            f"the model takes percentages, and a workbook stores {100 * largest:g}% as that "
            "number too. Save the sheet as CSV, which keeps the sign"
        )
        raise _two_readings("ambiguous_numbers", column.name, f"{largest:g}", reason)


def ambiguous_numbers(
    name: str, cell: str, remedy: str = "Pass decimal=. or decimal=, to choose"
) -> InvalidInputError:
    reason = f"its mark may set off decimals or thousands. {remedy}"
    return _two_readings("ambiguous_numbers", name, cell, reason)


def ambiguous_dates(name: str, cell: str) -> InvalidInputError:
    reason = "the day or the month may come first. Pass date_order=dmy or date_order=mdy to choose"
    return _two_readings("ambiguous_dates", name, cell, reason)


def _two_readings(code: str, name: str, cell: str, reason: str) -> InvalidInputError:
    detail = f"Column {name!r} holds {cell!r}, which has two readings: {reason}."
    return InvalidInputError(code, detail, [CellError(column=name, value=cell, message=detail)])
