"""The settings of `model.type: linear`."""

from pydantic import Field

from models.spec.sections import ModelSettings


class LinearSettings(ModelSettings):
    """What a linear model adds to the `model` section."""

    fit_intercept: bool = Field(default=True, description="Linear models only")
