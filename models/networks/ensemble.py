"""The default network: several small ones, computed together and sharing no weights."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from models.networks.base import Network
from models.networks.curves import Pieces
from models.networks.mlp import ACTIVATIONS
from models.spec import ModelSpec

MOST_ONE_HOT_LEVELS, MOST_ONE_HOT_CELLS = 64, 1024
LEVEL_SIZE = 8
MOST_CURVES, CURVES_FOR_ALL_COLUMNS = 4, 512
# Numbers are squeezed smoothly into this many deviations, so an outlier cannot dominate.
CLIP = 3


class Ensemble(Network):
    """Inputs are the clipped numbers, a few learnt curves of each, and the levels: one-hot where
    they are few, and embedded where they are many."""

    block_rows = 1024

    def __init__(
        self, spec: ModelSpec, pieces: Pieces, numbers: int, levels: Sequence[range], outputs: int
    ) -> None:
        super().__init__()
        members = self.members = spec.members or 1
        self.pieces = pieces
        _, curved, _, piece_count = pieces.table.shape
        curves = max(1, min(MOST_CURVES, CURVES_FOR_ALL_COLUMNS // max(curved, 1)))
        self.curves = nn.Parameter(_normal(0.3, members, curved, piece_count, curves))

        one_hot, embedded = _divide_levels(levels)
        self.one_hot = nn.Buffer(
            torch.tensor(one_hot, dtype=torch.int64).view(-1, 2).T, persistent=False
        )
        self.embedded = nn.Buffer(torch.tensor(embedded, dtype=torch.int64), persistent=False)
        # The last row is that of "no level".
        rows = levels[-1].stop + 1 if embedded else 0
        self.embeddings = nn.Parameter(torch.zeros(members, rows, LEVEL_SIZE))

        inputs = numbers + len(one_hot) + curved * curves + len(embedded) * LEVEL_SIZE
        self.gates = nn.Parameter(torch.ones(members, inputs, 1))
        sizes = list(pairwise([inputs, *(spec.hidden or ()), outputs]))
        self.weights = nn.ParameterList(
            _normal(math.sqrt(4 / 3 / fan_in), members, fan_in, fan_out)
            for fan_in, fan_out in sizes
        )
        self.biases = nn.ParameterList(torch.zeros(members, 1, fan_out) for _, fan_out in sizes)
        self.activation = ACTIVATIONS[spec.activation or "relu"]()
        self.dropout = nn.Dropout(spec.dropout or 0.0)
        self.noise = nn.Buffer(torch.zeros(()))
        """The deviation of the noise that is added to the inputs in training."""

    def begin(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Rows may lead with a member dimension, to give each member its own."""
        if numbers.dim() == 2:
            numbers, codes = numbers[None], codes[None]
        groups, rows, _ = numbers.shape
        # Beyond this the clipped value is at its limit, and the square would overflow.
        numbers = numbers.clamp(-1e15, 1e15)
        parts = [numbers * (1 + (numbers / CLIP).square()).rsqrt()]
        if self.one_hot.shape[1]:
            parts.append(
                (codes.index_select(2, self.one_hot[0]) == self.one_hot[1]).to(numbers.dtype)
            )
        parts = [part.expand(self.members, -1, -1) for part in parts]
        if self.curves.shape[1]:
            pieces = self.pieces(numbers.flatten(0, 1)).unflatten(1, (groups, rows))
            parts.append(torch.einsum("cmrp,mcpk->mrck", pieces, self.curves).flatten(2))
        if self.embedded.shape[0]:
            index = codes.index_select(2, self.embedded).flatten(1)[..., None]
            found = self.embeddings.gather(1, index.expand(self.members, -1, LEVEL_SIZE))
            parts.append(found.view(self.members, rows, self.embedded.shape[0] * LEVEL_SIZE))
        return torch.cat(parts, 2)

    def finish(self, values: Tensor) -> Tensor:
        if self.training:
            values = values.addcmul(self.noise, self._draw_noise(values))
        (weight, bias), *layers = zip(
            self.weights.parameters(), self.biases.parameters(), strict=True
        )
        # The gates go on whichever is likely the smaller: a batch's weights, or a request's rows.
        gated = (values, weight * self.gates) if self.training else (values * self.gates.mT, weight)
        values = torch.baddbmm(bias, *gated)
        for weight, bias in layers:
            values = self.activation.forward(values)
            values = torch.baddbmm(bias, self.dropout(values) if self.dropout.p else values, weight)
        return values

    def attribute(self, moved: Tensor, codes: Tensor, change: Tensor, gradient: Tensor) -> Tensor:
        width = moved.shape[1]
        owners = [
            torch.arange(width, device=moved.device),
            width + self.one_hot[0],
            self.pieces.columns.repeat_interleave(self.curves.shape[3]),
            width + self.embedded.repeat_interleave(LEVEL_SIZE),
        ]
        shares = moved.new_zeros(len(moved), width + codes.shape[1])
        return shares.index_add_(1, torch.cat(owners), (change * gradient).sum(0))

    @torch.no_grad()
    def centre_levels(self, numbers: int, levels: Sequence[range]) -> None:
        first, bias, embedded = (
            self.weights[0].mul_(self.gates),
            self.biases[0],
            self.embedded.tolist(),
        )
        self.gates.fill_(1)
        next_one_hot, next_embedded = numbers, first.shape[1] - len(embedded) * LEVEL_SIZE
        for column, codes in enumerate(levels):
            if column in embedded:
                own = self.embeddings[:, codes.start : codes.stop]
                mean = own.mean(1, keepdim=True)
                bias += (
                    mean @ first[:, next_embedded : (next_embedded := next_embedded + LEVEL_SIZE)]
                )
            else:
                own = first[:, next_one_hot : (next_one_hot := next_one_hot + len(codes))]
                bias += (mean := own.mean(1, keepdim=True))
            own -= mean

    def _draw_noise(self, like: Tensor) -> Tensor:
        """Drawing is slow, so the members read one draw from different starting points."""
        members, rows, width = like.shape
        draw = torch.randn((rows + members) * width, dtype=like.dtype, device=like.device)
        return draw.as_strided(like.shape, (width, width, 1))


def _normal(deviation: float, *shape: int) -> Tensor:
    weights = torch.empty(shape)
    # A network is sized on the meta device, where any arithmetic makes torch load its compiler.
    return weights if weights.is_meta else weights.normal_().mul_(deviation)


def _divide_levels(levels: Sequence[range]) -> tuple[list[tuple[int, int]], list[int]]:
    """Return (column, code) for each one-hot input, and the columns to embed."""
    one_hot: list[tuple[int, int]] = []
    embedded = []
    for column, codes in enumerate(levels):
        if len(codes) <= min(MOST_ONE_HOT_LEVELS, MOST_ONE_HOT_CELLS - len(one_hot)):
            one_hot += [(column, code) for code in codes]
        else:
            embedded.append(column)
    return one_hot, embedded
