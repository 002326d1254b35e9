"""The requests and responses of the native prediction routes."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, SkipValidation, model_validator

from models.data.schema import Label
from models.errors import GradfitWarning
from models.evaluation.metrics import Scores
from service.ingest import ReadOptions
from service.registry.names import REFERENCE

Cell = bool | float | str | None


class PredictionOptions(BaseModel, frozen=True):
    """The options that every prediction protocol takes."""

    explain: bool = Field(default=False, description="Add each column's contribution")
    interval: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="Add a regression's interval at this level, such as 0.9",
    )
    threshold: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The probability from which the positive class is chosen",
    )
    id_column: str | None = Field(default=None, description="A column to copy into the response")


class PredictRequest(PredictionOptions, extra="forbid", frozen=True):
    """A request with either `rows` or `columns`. Columns that the model lacks are ignored."""

    model: str = Field(description=REFERENCE)
    # pydantic skips the values, because they are checked against the model's columns later.
    rows: Annotated[list[dict[str, Cell]] | None, SkipValidation] = None
    columns: Annotated[dict[str, list[Cell]] | None, SkipValidation] = None

    @model_validator(mode="after")
    def _require_one_layout(self) -> Self:
        if (self.rows is None) == (self.columns is None):
            raise ValueError("give either rows or columns")
        return self


class FileQuery(PredictionOptions, ReadOptions, frozen=True):
    """The query of a prediction for a file: the model, the options, and how to read the file."""

    model: str


class DatasetPredictionQuery(PredictionOptions, extra="forbid", frozen=True):
    """The query of a prediction for a stored dataset."""

    dataset_id: str = Field(description="A dataset's id, or its name for the newest one")
    format: Literal["csv", "parquet", "arrow"] | None = Field(
        default=None, description="In place of an `Accept` header"
    )


class PredictionRead(BaseModel):
    """The predictions, in the order of the rows, with whatever the options asked for."""

    model_id: str
    predictions: list[Label]
    ids: list[Cell] | None = Field(default=None, description="With `id_column`")
    classes: list[Label] | None = Field(default=None, description="Classifiers only; sorted")
    probabilities: list[list[float]] | None = Field(
        default=None, description="Classifiers only; in the order of `classes`"
    )
    intervals: list[tuple[float, float]] | None = Field(default=None, description="With `interval`")
    base_values: list[float] | None = Field(default=None, description="With `explain`")
    contributions: list[dict[str, float]] | None = Field(
        default=None,
        description="With the row's base value they add up to the prediction, or to its logit",
    )
    warnings: list[GradfitWarning]


class EvaluationRequest(BaseModel, extra="forbid"):
    """A request to measure a model on a stored dataset."""

    dataset_id: str = Field(description="A dataset with the model's inputs and its target")


class EvaluationRead(BaseModel):
    """A model's metrics on a dataset, beside those of a constant prediction."""

    model_id: str
    dataset_id: str
    rows: int = Field(description="The rows that were scored")
    metrics: Scores
    baseline: Scores = Field(description="Of the best constant prediction for these rows")
    warnings: list[GradfitWarning]
