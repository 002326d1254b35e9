"""The reader's inputs and outputs: options and limits, and the summary of what it read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self, cast, get_args

from pydantic import BaseModel, Field, field_validator, model_validator

from models.data.schema import ColumnProfile, ColumnType, DateOrder, DecimalMark
from models.errors import GradfitWarning, TooLargeError

Format = Literal["csv", "xlsx", "xls", "ods", "parquet", "arrow", "json", "jsonl"]

EVERY_COLUMN = "*"
_NAMED_MARKS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "none": ""}


@dataclass(frozen=True)
class Limits:
    """Sizes past which a table is refused."""

    max_decoded_bytes: int = 32 * 1024**3
    max_columns: int = 20_000
    max_cell_bytes: int = 4 * 1024**2

    def check_size(self, decoded_bytes: int, cap: int | None = None) -> None:
        """Refuse past the limit, or past the lower `cap` that a format may have."""
        limit = min(self.max_decoded_bytes, cap or self.max_decoded_bytes)
        if decoded_bytes > limit:
            remedy = "Send fewer rows or columns"
            if limit < self.max_decoded_bytes:
                remedy += ", or send it as plain CSV"
            raise TooLargeError(
                "decoded_too_large",
                f"The file expands past the limit of {limit:,} bytes. {remedy}.",
            )

    def check_width(self, columns: int) -> None:
        if columns > self.max_columns:
            raise TooLargeError(
                "too_many_columns",
                f"The table has {columns:,} columns, past the limit of {self.max_columns:,}.",
            )

    def check_cell(self, length: int, place: str) -> None:
        if length > self.max_cell_bytes:
            raise TooLargeError(
                "cell_too_large",
                f"{place} is longer than the limit of {self.max_cell_bytes:,} bytes for a cell.",
            )


class ReadOptions(BaseModel, extra="forbid", frozen=True):
    """Overrides for the reader's choices. Whatever is left out is worked out from the file."""

    format: Format | None = Field(default=None, description="`csv` covers all delimited text")
    encoding: str | None = Field(default=None, description="Such as `utf-8`, `cp1252` or `big5`")
    delimiter: str | None = Field(
        default=None, description="One character, or `tab`, `space`, `comma` or `semicolon`"
    )
    quote: str | None = Field(default=None, description="One character, or `none`")
    escape: str | None = Field(
        default=None, description="The character that escapes a quote, or `none`"
    )
    decimal: DecimalMark | None = Field(default=None, description="The decimal mark")
    thousands: str | None = Field(
        default=None, description="The mark between groups of digits: `,` `.` `'` or `space`"
    )
    header: bool | None = Field(default=None, description="Whether a row names the columns")
    skip_rows: int | None = Field(
        default=None, ge=0, le=10_000, description="Lines above the table, empty ones included"
    )
    footer: bool = Field(
        default=True, description="Whether totals and notes below the data are looked for"
    )
    sheet: str | None = Field(default=None, description="A sheet's name, or its number from 1")
    date_order: DateOrder | None = Field(
        default=None, description="The order of day, month and year in dates such as 01/02/24"
    )
    date_format: str | None = Field(
        default=None, description="A `strptime` format for unusual dates, such as `%Y%j`"
    )
    missing: list[str] = Field(
        default=[], max_length=100, description="A further marker of missing values; repeatable"
    )
    keep: list[str] = Field(
        default=[],
        max_length=100,
        description="A number such as -999 that is a value, and no marker of a missing one: "
        "`VALUE` or `COLUMN:VALUE`; repeatable",
    )
    type: list[str] = Field(
        default=[], description="`COLUMN:TYPE`, or `*:TYPE` for every column; repeatable"
    )

    @property
    def types(self) -> dict[str, ColumnType]:
        """The `type` overrides, by column name."""
        pairs = (override.rpartition(":") for override in self.type)
        return {name.strip(): cast(ColumnType, kind) for name, _, kind in pairs}

    def kept_values(self, column: str) -> list[str]:
        """The `keep` overrides that apply to a column."""
        pairs = (override.rpartition(":") for override in self.keep)
        return [value.strip() for name, _, value in pairs if name.strip() in ("", column)]

    @property
    def decimal_mark(self) -> DecimalMark | None:
        """The decimal mark, given outright or implied by `thousands`."""
        implied: dict[str | None, DecimalMark] = {",": ".", ".": ","}
        return self.decimal or implied.get(self.thousands)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding; try utf-8 or cp1252") from None
        return name

    @field_validator("delimiter", "quote", "escape", "thousands")
    @classmethod
    def _one_mark(cls, mark: str | None) -> str | None:
        if not mark:
            return mark
        mark = _NAMED_MARKS.get(mark.lower(), mark)
        if len(mark) > 1 or not mark.isascii() or mark.isalnum() or mark in ("\0", "\r", "\n"):
            raise ValueError("give one ASCII sign, or tab, space, comma, semicolon or none")
        return mark

    @field_validator("date_format")
    @classmethod
    def _usable_format(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            try:
                example = datetime.now().astimezone().strftime(pattern)
                datetime.strptime(example, pattern)
            except Exception:  # strptime lets errors of its regular expressions through.
                raise ValueError("give a strptime format, such as %d.%m.%Y") from None
            if "%y" not in pattern.lower() or not pattern.isprintable():
                raise ValueError("give a strptime format with a year, such as %d.%m.%Y")
        return pattern

    @field_validator("missing")
    @classmethod
    def _printable_markers(cls, markers: list[str]) -> list[str]:
        if not all(marker.isprintable() for marker in markers):
            raise ValueError("a marker cannot hold control characters")
        return [marker.strip() for marker in markers]

    @field_validator("keep")
    @classmethod
    def _kept_numbers(cls, overrides: list[str]) -> list[str]:
        for override in overrides:
            try:
                float(override.rpartition(":")[2].replace(",", "."))
            except ValueError:
                raise ValueError(f"{override!r} is not NUMBER or COLUMN:NUMBER") from None
        return overrides

    @field_validator("type")
    @classmethod
    def _column_and_type(cls, overrides: list[str]) -> list[str]:
        for override in overrides:
            name, _, kind = override.rpartition(":")
            if not name or kind not in get_args(ColumnType):
                kinds = ", ".join(get_args(ColumnType))
                raise ValueError(f"{override!r} is not COLUMN:TYPE, with TYPE one of {kinds}")
        return overrides

    @model_validator(mode="after")
    def _marks_fit_together(self) -> Self:
        if self.delimiter == "":
            raise ValueError("delimiter cannot be empty")
        if self.thousands not in (None, ",", ".", "'", " "):
            raise ValueError("thousands must be a comma, a point, an apostrophe or space")
        if self.thousands and self.thousands == self.decimal:
            raise ValueError("decimal and thousands must differ")
        marks = [mark for mark in (self.delimiter, self.quote, self.escape) if mark]
        if len(set(marks)) < len(marks):
            raise ValueError("delimiter, quote and escape must differ")
        return self


class Parsing(BaseModel, frozen=True):
    """How a file was read. A choice that its format does not have is null."""

    format: Format
    compression: Literal["gzip"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    decimal: DecimalMark = "."
    thousands: str | None = None
    date_order: DateOrder | None = None
    header: bool = True
    skip_rows: int = 0
    units_row: bool = Field(
        default=False, description="Units or a rule below the header were left out"
    )
    row_names: bool = Field(
        default=False, description="The header has no cell for the first column"
    )
    sheet: str | None = None
    sheets: list[str] | None = Field(default=None, description="Every sheet of the workbook")
    empty_rows: int = Field(default=0, description="Rows with no value at all, left out")
    footer_rows: int = Field(default=0, description="Totals and notes below the data, left out")
    short_rows: int = Field(default=0, description="Rows that ended early, filled with blanks")
    width: int | None = Field(default=None, description="Cells in a row of a file with no header")

    def as_options(self) -> ReadOptions:
        """The options that find the same cells in the same file again."""
        layout = {"format", "encoding", "delimiter", "sheet", "header", "skip_rows"}
        return ReadOptions(**self.model_dump(include=layout))


class TableSummary(BaseModel, frozen=True):
    """What an upload holds."""

    rows: int
    columns: list[ColumnProfile]
    parsing: Parsing
    warnings: list[GradfitWarning]
