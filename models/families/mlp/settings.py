"""The settings of `model.type: mlp`."""

from typing import Annotated, Literal

from pydantic import Field

from models.spec.sections import ModelSettings

MAX_MEMBERS = 64
MAX_LAYERS = 16
MAX_LAYER_WIDTH = 4096

Activation = Literal["relu", "gelu", "silu", "tanh", "sigmoid", "identity"]


class MlpSettings(ModelSettings):
    """What a multilayer perceptron adds to the `model` section."""

    members: Annotated[int, Field(ge=1, le=MAX_MEMBERS)] | None = Field(
        default=None,
        description="1 is a plain network. More make the tuned ensemble, which is the default for "
        "an `mlp` with nothing spelt out",
    )
    hidden: list[Annotated[int, Field(ge=1, le=MAX_LAYER_WIDTH)]] | None = Field(
        default=None, min_length=1, max_length=MAX_LAYERS, description="Widths of the hidden layers"
    )
    activation: Activation | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None

    @property
    def is_ensemble(self) -> bool:
        return (self.members or 1) > 1
