"""Networks, as plain modules with no training code."""

from collections.abc import Callable

from models.encoder import Encoder
from models.networks.base import Network
from models.networks.curves import Pieces
from models.networks.ensemble import Ensemble
from models.networks.linear import Linear
from models.networks.mlp import Mlp
from models.spec import ModelSpec

__all__ = ["Ensemble", "Linear", "Mlp", "Network", "Pieces", "build_network"]


def build_network(
    model: ModelSpec, encoder: Encoder, outputs: int, pieces: Callable[[], Pieces]
) -> Network:
    """An untrained network for a planned model. Only an ensemble calls for `pieces`."""
    features = encoder.width + encoder.levels
    if model.hidden is None:
        return Linear(features, outputs, model.fit_intercept)
    if model.is_ensemble:
        return Ensemble(model, pieces(), encoder.width, encoder.level_ranges, outputs)
    return Mlp(features, model.hidden, outputs, model.activation or "relu", model.dropout or 0.0)
