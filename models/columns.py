"""What is known about a table's columns."""

from typing import Literal

from pydantic import BaseModel, Field

from models.errors import GradfitWarning

ColumnType = Literal["number", "category", "boolean", "datetime", "text"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


class Notation(BaseModel, frozen=True):
    """How a column's values were written, so that later input is read the same way."""

    booleans: tuple[str, str] | None = Field(
        default=None,
        description="The words for false and true, unless they are `false` and `true`",
    )
    decimal: DecimalMark | None = Field(
        default=None, description="The decimal mark, where the column or its file showed one"
    )
    thousands: str | None = Field(default=None, description="The mark between groups of digits")
    unit: str | None = Field(
        default=None, description="The sign or unit beside the numbers, such as `$` or `%`"
    )
    date_order: DateOrder | None = Field(
        default=None, description="The order of day, month and year in dates such as 01/02/24"
    )
    date_format: str | None = Field(default=None, description="A `strptime` format for the dates")
    missing: tuple[str, ...] = Field(
        default=(), description="Markers of a missing value, beyond the usual ones"
    )
    missing_numbers: tuple[float, ...] = Field(
        default=(), description="Those of the markers that are numbers, however they are spelt"
    )


class Column(BaseModel, frozen=True):
    """A column as a model needs it: enough to read its values."""

    name: str
    type: ColumnType
    notation: Notation = Notation()


class ValueCount(BaseModel, frozen=True):
    """A value, and the number of rows that hold it."""

    value: bool | float | str
    count: int


class Histogram(BaseModel, frozen=True):
    """`counts[i]` values lie between `edges[i]` and `edges[i + 1]`."""

    edges: list[float] | list[str]
    counts: list[int]


class ColumnProfile(Column, frozen=True):
    """A column with the summary of its values."""

    missing: int
    distinct: int | None = Field(
        description="Different values, missing ones aside; null when too many to count"
    )
    identifier: bool = Field(default=False, description="The column numbers or names the rows")
    whole: bool = Field(default=False, description="Every value is a whole number")
    min: float | str | None = None
    max: float | str | None = None
    mean: float | None = None
    std: float | None = Field(default=None, description="The sample standard deviation")
    quartiles: tuple[float, float, float] | None = Field(
        default=None, description="Estimated from a sample in a large table"
    )
    top: list[ValueCount] = Field(
        default=[], description="The commonest values, where `distinct` is known"
    )
    histogram: Histogram | None = None
    warnings: list[GradfitWarning] = Field(
        default=[], description="Repeated by every job that uses the column"
    )
