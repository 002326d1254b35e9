"""The requests and responses of the /datasets routes."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from models.data.schema import ColumnProfile
from models.errors import GradfitWarning
from service.db.pagination import PageQuery
from service.ingest import Parsing, ReadOptions

MAX_NAME_LENGTH = 255
UNTITLED = "untitled"

DatasetName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")]


class UploadQuery(ReadOptions, frozen=True):
    """The query of an upload: the dataset's name, and how to read the file."""

    name: DatasetName | None = Field(
        default=None, description=f"A label. If left out: the file's name, or `{UNTITLED}`"
    )


class DatasetQuery(PageQuery):
    """The query of a list of datasets."""

    name: DatasetName | None = None


class DatasetSummary(BaseModel, from_attributes=True):
    """A dataset as it appears in a list."""

    id: str
    name: str
    rows: int
    column_count: int
    bytes: int = Field(description="The size of the uploaded file")
    created_at: datetime


class DatasetRead(DatasetSummary):
    """A dataset in full, with each column's profile and how the file was read."""

    columns: list[ColumnProfile]
    parsing: Parsing
    warnings: list[GradfitWarning]


class RowsQuery(BaseModel, extra="forbid"):
    """The range of rows to preview."""

    offset: int = Field(default=0, ge=0, le=2**53)
    limit: int = Field(default=100, ge=1, le=10_000)


class RowsRead(BaseModel):
    """A page of a dataset's rows, and the number of rows in the whole dataset."""

    rows: list[dict[str, bool | int | float | str | None]]
    total: int
