"""What is known about a table's columns."""

from typing import Literal

from pydantic import BaseModel, Field

from models.errors import Notice

ColumnType = Literal["number", "category", "boolean", "datetime", "text"]


class Notation(BaseModel, frozen=True):
    """How a column's values were written, so that later input is read the same way."""

    booleans: tuple[str, str] | None = Field(
        None, description="The words for false and true, unless they are `false` and `true`"
    )


class Column(BaseModel, frozen=True):
    """A column as a model needs it: enough to read its values."""

    name: str
    type: ColumnType
    notation: Notation = Notation()


class ColumnProfile(Column, frozen=True):
    """A column with the summary of its values."""

    missing: int
    distinct: int | None = Field(
        description="Different values, missing ones aside; null when too many to count"
    )
    identifier: bool = Field(False, description="The column numbers or names the rows")
    whole: bool = Field(False, description="Every value is a whole number")
    min: float | str | None = None
    max: float | str | None = None
    warnings: list[Notice] = Field([], description="Repeated by every job that uses the column")
