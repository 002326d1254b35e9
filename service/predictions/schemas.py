from typing import Annotated, Self

from pydantic import BaseModel, Field, SkipValidation, model_validator

from models.errors import Notice
from models.target import Label
from service.reading import ReadOptions

Cell = bool | float | str | None


class PredictRequest(BaseModel, extra="forbid"):
    """Give either `rows` or `columns`. Columns are matched by name, and others are ignored."""

    model: str = Field(description="An id, a name (its newest version) or `name:3`")
    # The cells are checked as they are read, against the model's columns.
    rows: Annotated[list[dict[str, Cell]] | None, SkipValidation] = None
    columns: Annotated[dict[str, list[Cell]] | None, SkipValidation] = None

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if (self.rows is None) == (self.columns is None):
            raise ValueError("give either rows or columns")
        return self


class FileQuery(ReadOptions, frozen=True):
    model: str


class PredictionRead(BaseModel):
    model_id: str
    predictions: list[Label]
    classes: list[Label] | None = Field(default=None, description="Classifiers only; sorted")
    probabilities: list[list[float]] | None = Field(
        default=None, description="Classifiers only; in the order of `classes`"
    )
    warnings: list[Notice]
