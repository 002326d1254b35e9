from typing import Literal

from pydantic import BaseModel, Field

from service.registry.schemas import LandscapeQuery

MOST_JOBS = 8

Format = Literal["svg", "png"]


class Look(BaseModel, extra="forbid"):
    theme: Literal["light", "dark"] = "light"
    width: int = Field(
        default=720, ge=320, le=2000, description="In CSS pixels. A PNG has twice as many"
    )


class HistoryPlot(Look):
    per: Literal["epoch", "step"] = "epoch"


class LossPlot(HistoryPlot):
    scale: Literal["auto", "linear", "log"] = Field(
        default="auto", description="`auto` is logarithmic where the loss changes a hundredfold"
    )
    until: int | None = Field(default=None, ge=0, description="The last epoch to draw")


class OverlayPlot(LossPlot):
    job_id: list[str] = Field(min_length=1, max_length=MOST_JOBS, description="Repeatable")


class DescentPlot(HistoryPlot):
    x: str | None = Field(default=None, description="A feature, or `(intercept)`")
    y: str | None = None


class LandscapePlot(Look, LandscapeQuery):
    pass


class RowsPlot(Look):
    dataset_id: str | None = Field(
        default=None,
        description="A dataset with the model's inputs and target; its own if left out",
    )


class ImportancePlot(Look):
    top: int = Field(default=15, ge=1, le=100, description="How many columns to show")
