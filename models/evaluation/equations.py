"""Equations: a model's coefficients, as they are shown to users."""

from pydantic import BaseModel, Field

INTERCEPT = "(intercept)"


class Coefficient(BaseModel):
    """One weight in its column's own units, with its uncertainty where that is known."""

    feature: str
    value: float
    standard_error: float | None = None
    confidence_interval: tuple[float, float] | None = Field(None, description="At 95%")
    p_value: float | None = Field(None, description="Two-sided, against a value of 0")


class Equation(BaseModel):
    """The coefficients of one output: the target, the positive class's logit or one class's."""

    intercept: Coefficient
    coefficients: list[Coefficient]
