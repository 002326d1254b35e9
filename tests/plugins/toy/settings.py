from pydantic import Field

from models.spec.sections import ModelSettings


class NeighboursSettings(ModelSettings):
    neighbours: int | None = Field(default=None, ge=1, description="How many rows are averaged")
