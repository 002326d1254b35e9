"""Networks, as plain modules with no training code."""

from models.encoder import Encoder
from models.networks.base import Network
from models.networks.linear import Linear
from models.networks.mlp import Mlp
from models.spec import ModelSpec

__all__ = ["Linear", "Network", "build_network"]


def build_network(model: ModelSpec, encoder: Encoder, outputs: int) -> Network:
    """An untrained network for a planned model."""
    features = encoder.width + encoder.levels
    if model.hidden is None:
        return Linear(features, outputs, model.fit_intercept)
    return Mlp(features, model.hidden, outputs, model.activation or "relu", model.dropout or 0.0)
