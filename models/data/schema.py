"""The schema of a table: each column's type, notation and profile."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Literal

from pydantic import BaseModel, Field

from models.errors import GradfitWarning, InvalidInputError, quote_names

ColumnType = Literal["number", "category", "boolean", "datetime", "text"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
# A class of a target.
Label = bool | int | float | str


def label_text(label: Label) -> str:
    """A label as JSON would write it in a key."""
    return str(label).lower() if isinstance(label, bool) else str(label)


class Notation(BaseModel, frozen=True):
    """The way that a column's values were written, kept so that later input is read alike."""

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
    codes: bool = Field(
        default=False,
        description="The values are whole numbers that name things, so 1031.0 is the level 1031",
    )
    date_order: DateOrder | None = Field(
        default=None, description="The order of day, month and year in dates such as 01/02/24"
    )
    date_format: str | None = Field(default=None, description="A `strptime` format for the dates")
    local_time: bool = Field(
        default=False,
        description="Times are those of the clock as written. If false, one that has an offset "
        "is converted to UTC, as in datasets and models of format 1",
    )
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

    def without_profile(self) -> "Column":
        """Only the name, type and notation, which is all that a model stores."""
        return Column(name=self.name, type=self.type, notation=self.notation)


class ValueCount(BaseModel, frozen=True):
    """A value, and the number of rows that hold it."""

    value: bool | float | str
    count: int


class Histogram(BaseModel, frozen=True):
    """A histogram: `counts[i]` values lie between `edges[i]` and `edges[i + 1]`."""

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
    as_target: "ColumnProfile | None" = Field(
        default=None,
        description="The profile that holds when the column is a job's target, if that differs: "
        "codes are numbers there, and a level such as `NA` is missing",
    )


Profiles = Mapping[str, ColumnProfile]


def for_target(
    profiles: Iterable[ColumnProfile], target: str, classes: Collection[Label] = ()
) -> list[ColumnProfile]:
    """A table's profiles, as they are for a job that predicts `target`.

    `classes` are those of a model that the job continues. If one is `NA`, it stays a class.
    """

    def in_its_role(profile: ColumnProfile) -> ColumnProfile:
        if profile.name != target or profile.as_target is None:
            return profile
        would_lose_class = any(marker in classes for marker in profile.as_target.notation.missing)
        return profile if would_lose_class else profile.as_target

    return list(map(in_its_role, profiles))


def find_column(columns: Profiles, name: str, setting: str) -> ColumnProfile:
    """The column that a job's `setting` names, or an error that suggests similar names."""
    if name in columns:
        return columns[name]
    by_folded_name = {known.casefold(): known for known in columns}
    matches = get_close_matches(name[:200].casefold(), by_folded_name)
    if matches:
        hint = f"The nearest names are {quote_names([by_folded_name[m] for m in matches])}."
    else:
        hint = f"Its columns are {quote_names(list(columns), 20)}."
    raise InvalidInputError(
        "unknown_column", f"The dataset has no column {quote_names([name])} ({setting}). {hint}"
    )
