"""The settings of `model.type: linear`."""

from typing import Annotated

from pydantic import Field

from models.spec.sections import ModelSettings


class LinearSettings(ModelSettings):
    """What a linear model adds to the `model` section."""

    fit_intercept: bool = Field(default=True, description="Linear models only")
    prior_rows: Annotated[int, Field(ge=0, le=10**15)] | None = Field(
        default=None,
        description="In a linear warm start, the most rows that the earlier model counts for: all "
        "that it learnt from if left out, and 0 to forget them",
    )
    prior_has_dataset: bool = Field(
        default=False, description="Those rows include this dataset's, which then count only once"
    )
