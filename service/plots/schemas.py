"""The query parameters of the plot routes."""

from typing import Literal

from pydantic import BaseModel, Field

from service.registry.schemas import LandscapeQuery

MAX_COMPARED_JOBS = 8

ImageFormat = Literal["svg", "png"]


class PlotQuery(BaseModel, extra="forbid"):
    """The parameters that every plot takes."""

    theme: Literal["light", "dark"] = "light"
    width: int = Field(
        default=720, ge=320, le=2000, description="In CSS pixels. A PNG has twice as many"
    )


class HistoryPlotQuery(PlotQuery):
    """The parameters of any plot that is drawn from a job's history."""

    per: Literal["epoch", "step"] = "epoch"


class LossPlotQuery(HistoryPlotQuery):
    """The parameters of a plot of one job's losses."""

    scale: Literal["auto", "linear", "log"] = Field(
        default="auto", description="`auto` is logarithmic where the loss changes a hundredfold"
    )
    until: int | None = Field(default=None, ge=0, description="The last epoch to draw")


class OverlayPlotQuery(LossPlotQuery):
    """The parameters of a plot of several jobs' losses."""

    job_id: list[str] = Field(min_length=1, max_length=MAX_COMPARED_JOBS, description="Repeatable")


class DescentPlotQuery(HistoryPlotQuery):
    """The parameters of a plot of two weights' path."""

    x: str | None = Field(default=None, description="A feature, or `(intercept)`")
    y: str | None = None


class LandscapePlotQuery(PlotQuery, LandscapeQuery):
    """The parameters of a plot of the loss over one weight."""


class EvaluationPlotQuery(PlotQuery):
    """The parameters of any plot that compares predictions with actual values."""

    dataset_id: str | None = Field(
        default=None,
        description="A dataset with the model's inputs and target; the held-out rows if left out",
    )


class ImportancePlotQuery(PlotQuery):
    """The parameters of a plot of feature importance."""

    top: int = Field(default=15, ge=1, le=100, description="How many columns to show")
