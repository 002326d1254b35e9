"""The requests and responses of the /models routes, and the card that describes a model."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from models.data.schema import Column, Label
from models.errors import GradfitWarning
from models.evaluation.equations import Coefficient
from models.evaluation.metrics import Candidate, Metrics
from models.spec.job import JobSpec
from models.spec.sections import Task
from models.validation.summary import ValidatedBy
from service.datasets.schemas import DatasetSummary
from service.db.pagination import PageQuery
from service.ingest import Parsing
from service.registry.names import ModelName


class ModelQuery(PageQuery):
    """The query of a list of models."""

    name: ModelName | None = None


class ModelSummary(BaseModel, from_attributes=True):
    """A model as it appears in a list."""

    id: str
    name: str
    version: int
    type: str
    task: Task
    target: str
    job_id: str | None
    dataset_id: str | None
    created_at: datetime
    aliases: list[Annotated[str, BeforeValidator(lambda alias: getattr(alias, "alias", alias))]]


class ImportQuery(BaseModel, extra="forbid"):
    """The query of an import."""

    name: ModelName | None = Field(default=None, description="If left out, the name in the bundle")


class AliasUpdate(BaseModel, extra="forbid"):
    """The version that an alias is to point at."""

    version: int = Field(ge=1, lt=10**15)


class Lineage(BaseModel):
    """The job and dataset that a model came from. An imported model's may be on another server."""

    job_id: str
    dataset: DatasetSummary


class Importance(BaseModel):
    """One input column's share in a model's predictions."""

    feature: str
    value: float


class ClassEquation(BaseModel):
    """The linear equation of one class's logit."""

    label: Label
    intercept: float
    coefficients: list[Coefficient]


class Card(BaseModel, allow_inf_nan=False):
    """A model card: how a model was trained, what it takes, and how well it does."""

    lineage: Lineage
    inputs: list[Column]
    classes: list[Label] | None
    positive_class: Label | None = Field(
        default=None,
        description="Of two classes, the one that metrics, thresholds, explanations and "
        "coefficients refer to",
    )
    metrics: Metrics
    validated_by: ValidatedBy | None = Field(
        default=None, description="How the held-out rows were chosen"
    )
    validation_summary: str | None = Field(default=None, description="The same, in a sentence")
    comparison: list[Candidate] | None = Field(default=None, description="What `auto` compared")
    importance: list[Importance] = Field(
        description="Each column's share of the variation in the contributions, largest first"
    )
    warnings: list[GradfitWarning]
    intercept: float | None = Field(
        default=None, description="Of a linear regression or binary classifier"
    )
    intercept_details: Coefficient | None = Field(
        default=None, description="The intercept with its uncertainty, where that is known"
    )
    coefficients: list[Coefficient] | None = Field(
        default=None, description="In the columns' own units; a level is named `column=level`"
    )
    equations: list[ClassEquation] | None = Field(
        default=None, description="For a linear classifier of more than two classes"
    )
    typical_row: dict[str, bool | float | str | None]
    config: JobSpec
    parsing: Parsing = Field(description="How the training file was read")

    @model_validator(mode="after")
    def _name_positive_class(self) -> Self:
        # A card that was stored without a positive class describes the second class.
        if self.positive_class is None and self.classes and len(self.classes) == 2:
            self.positive_class = self.classes[1]
        self.config = self.config.model_copy(update={"positive_class": self.positive_class})
        return self


class ModelRead(Card, ModelSummary):
    """A model in full: its summary, its card and an example request."""

    example: dict[str, Any] = Field(description="A body for POST /predict that works as it stands")


class LandscapeQuery(BaseModel, extra="forbid"):
    """The query of a loss landscape: the weight to vary, and the range to vary it over."""

    feature: str | None = Field(
        default=None, description="The weight to move; the first if left out"
    )
    start: float | None = Field(default=None, ge=-1e150, le=1e150)
    stop: float | None = Field(default=None, ge=-1e150, le=1e150)
    points: int = Field(default=41, ge=2, le=1001)


class LandscapeRead(BaseModel):
    """A loss landscape: the training loss as one weight varies and the others stay fixed."""

    feature: str
    fitted: float
    weights: list[float]
    losses: list[float | None] = Field(description="Without the penalty; null where it overflows")
