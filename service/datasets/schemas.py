from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from models.columns import ColumnProfile
from models.errors import GradfitWarning
from service.db.pagination import PageQuery
from service.ingest import Parsing, ReadOptions

MAX_NAME_LENGTH = 255
UNTITLED = "untitled"

DatasetName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")]


class UploadQuery(ReadOptions, frozen=True):
    name: DatasetName | None = Field(
        default=None, description=f"A label. If left out: the file's name, or `{UNTITLED}`"
    )


class DatasetQuery(PageQuery):
    name: DatasetName | None = None


class DatasetSummary(BaseModel, from_attributes=True):
    id: str
    name: str
    rows: int
    column_count: int
    bytes: int = Field(description="The size of the uploaded file")
    created_at: datetime


class DatasetRead(DatasetSummary):
    columns: list[ColumnProfile]
    parsing: Parsing
    warnings: list[GradfitWarning]


class RowsQuery(BaseModel, extra="forbid"):
    offset: int = Field(default=0, ge=0, le=2**53)
    limit: int = Field(default=100, ge=1, le=10_000)


class RowsRead(BaseModel):
    rows: list[dict[str, bool | int | float | str | None]]
    total: int
