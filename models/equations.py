"""A linear model's weights, as they are shown."""

from pydantic import BaseModel, Field

INTERCEPT = "(intercept)"


class Coefficient(BaseModel):
    feature: str
    value: float
    standard_error: float | None = None
    confidence_interval: tuple[float, float] | None = Field(None, description="At 95%")
    p_value: float | None = Field(None, description="Two-sided, against a value of 0")


class Equation(BaseModel):
    """The weights behind one output: the target, the positive class's logit or one class's."""

    intercept: Coefficient
    coefficients: list[Coefficient]
