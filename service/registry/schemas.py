from datetime import datetime

from pydantic import BaseModel, Field

from models.columns import Column
from models.equations import Coefficient
from models.errors import Notice
from models.metrics import Metrics
from models.spec import JobSpec, Task
from models.target import Label
from service.pages import PageQuery
from service.reading import Parsing
from service.registry.names import ModelName


class ModelQuery(PageQuery):
    name: ModelName | None = None


class ModelSummary(BaseModel, from_attributes=True):
    id: str
    name: str
    version: int
    type: str
    task: Task
    target: str
    job_id: str | None
    dataset_id: str | None
    created_at: datetime


class ClassEquation(BaseModel):
    label: Label
    intercept: float
    coefficients: list[Coefficient]


class Card(BaseModel):
    inputs: list[Column]
    classes: list[Label] | None
    metrics: Metrics
    warnings: list[Notice]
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
    config: JobSpec
    parsing: Parsing = Field(description="How the training file was read")


class ModelRead(Card, ModelSummary):
    pass


class LandscapeQuery(BaseModel, extra="forbid"):
    feature: str | None = Field(
        default=None, description="The weight to move; the first if left out"
    )
    start: float | None = Field(default=None, ge=-1e150, le=1e150)
    stop: float | None = Field(default=None, ge=-1e150, le=1e150)
    points: int = Field(default=41, ge=2, le=1001)


class LandscapeRead(BaseModel):
    feature: str
    fitted: float
    weights: list[float]
    losses: list[float | None] = Field(description="Without the penalty; null where it overflows")
