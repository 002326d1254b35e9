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

    def negated(self) -> "Coefficient":
        """The same weight with the other sign."""
        interval = self.confidence_interval
        if interval is not None:
            interval = (-interval[1], -interval[0])
        # Subtracting keeps a weight of exactly 0 from being shown as -0.
        return self.model_copy(update={"value": 0.0 - self.value, "confidence_interval": interval})


class Equation(BaseModel):
    """The coefficients of one output: the target, or the logit of a class."""

    intercept: Coefficient
    coefficients: list[Coefficient]

    def negated(self) -> "Equation":
        """For the logit of one of two classes, that of the other."""
        coefficients = [coefficient.negated() for coefficient in self.coefficients]
        return Equation(intercept=self.intercept.negated(), coefficients=coefficients)
