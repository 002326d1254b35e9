"""The default network: an ensemble of small perceptrons, computed together as stacked matrices."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from models.families.mlp.embeddings import PiecewiseLinearBasis
from models.families.mlp.network import ACTIVATIONS, MlpNetwork
from models.families.mlp.settings import MlpSettings
from models.features.base import NumericFeature

MAX_ONE_HOT_LEVELS = 64
MAX_ONE_HOT_INPUTS = 1024
LEVEL_EMBEDDING_SIZE = 8
MAX_NUMERIC_EMBEDDING_SIZE = 4
MAX_NUMERIC_EMBEDDING_INPUTS = 512
# Numbers are squeezed smoothly into this many standard deviations, so that no outlier dominates.
SOFT_CLIP = 3
# A network that can always tell the day learns each day by heart, and is lost on later ones. So
# this share of the training rows have their dates hidden, though not their month or weekday.
DATE_DROPOUT = 0.2


class EnsembleNetwork(MlpNetwork):
    """Members that share no weights, and whose outputs are averaged.

    A member's inputs are, in order: the clipped numbers, one-hot levels, piecewise-linear
    embeddings of the numbers, and embeddings of the features that have many levels. Every
    parameter leads with the member dimension.
    """

    block_rows = 1024

    def __init__(
        self,
        settings: MlpSettings,
        basis: PiecewiseLinearBasis,
        numeric_features: Sequence[NumericFeature],
        level_ranges: Sequence[range],
        outputs: int,
    ) -> None:
        super().__init__()
        members = self.members = settings.members or 1
        self.basis = basis
        _, basis_columns, _, basis_functions = basis.table.shape
        embedding_size = MAX_NUMERIC_EMBEDDING_INPUTS // max(basis_columns, 1)
        embedding_size = max(1, min(MAX_NUMERIC_EMBEDDING_SIZE, embedding_size))
        self.numeric_embeddings = nn.Parameter(
            _normal(0.3, members, basis_columns, basis_functions, embedding_size)
        )

        one_hot, embedded = _choose_level_encodings(level_ranges)
        one_hot_table = torch.tensor(one_hot, dtype=torch.int64).view(-1, 2)
        self.one_hot_features = nn.Buffer(one_hot_table[:, 0], persistent=False)
        self.one_hot_codes = nn.Buffer(one_hot_table[:, 1], persistent=False)
        self.embedded_features = nn.Buffer(
            torch.tensor(embedded, dtype=torch.int64), persistent=False
        )
        codes = level_ranges[-1].stop + 1 if embedded else 0  # the last one is for an unseen level
        self.level_embeddings = nn.Parameter(torch.zeros(members, codes, LEVEL_EMBEDDING_SIZE))

        dates = [index for index, feature in enumerate(numeric_features) if feature.is_date]
        self.date_features = nn.Buffer(torch.tensor(dates, dtype=torch.int64), persistent=False)

        inputs = len(numeric_features) + len(one_hot)
        inputs += basis_columns * embedding_size + len(embedded) * LEVEL_EMBEDDING_SIZE
        self.gates = nn.Parameter(torch.ones(members, inputs, 1))
        """A learnt scale for each input, which lets a member turn useless ones down."""
        shapes = list(pairwise([inputs, *(settings.hidden or ()), outputs]))
        self.weights = nn.ParameterList(
            _normal(math.sqrt(4 / 3 / fan_in), members, fan_in, fan_out)
            for fan_in, fan_out in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(members, 1, fan_out) for _, fan_out in shapes)
        self.activation = ACTIVATIONS[settings.activation or "relu"]()
        self.dropout = nn.Dropout(settings.dropout or 0.0)
        self.noise = nn.Buffer(torch.zeros(()))
        """The standard deviation of the noise that is added to the inputs in training."""

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.member_outputs(numbers, codes).mean(0)

    def member_outputs(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(members, rows, outputs). Inputs with a member dimension give each its own rows."""
        return self.head(self.embed(numbers, codes))

    def embed(self, numbers: Tensor, codes: Tensor) -> Tensor:
        if numbers.dim() == 2:
            numbers, codes = numbers[None], codes[None]
        row_sets, rows, number_count = numbers.shape
        # Beyond this the clipped value is at its limit anyway, and the square would overflow.
        numbers = numbers.clamp(-1e15, 1e15)
        parts = [numbers * (1 + (numbers / SOFT_CLIP).square()).rsqrt()]
        if self.one_hot_codes.shape[0]:
            one_hot = codes.index_select(2, self.one_hot_features) == self.one_hot_codes
            parts.append(one_hot.to(numbers.dtype))
        parts = [part.expand(self.members, -1, -1) for part in parts]
        if self.numeric_embeddings.shape[1]:
            basis = self.basis(numbers.flatten(0, 1)).unflatten(1, (row_sets, rows))
            # c: column, m: member, r: row, b: basis function, e: embedding
            embedded = torch.einsum("cmrb,mcbe->mrce", basis, self.numeric_embeddings)
            parts.append(embedded.flatten(2))
        if features := self.embedded_features.shape[0]:
            index = codes.index_select(2, self.embedded_features).flatten(1)[..., None]
            index = index.expand(self.members, -1, LEVEL_EMBEDDING_SIZE)
            embedded = self.level_embeddings.gather(1, index)
            parts.append(embedded.view(self.members, rows, features * LEVEL_EMBEDDING_SIZE))
        embedding = torch.cat(parts, 2)
        if self.training and self.date_features.shape[0]:
            is_date = torch.isin(self._feature_of_input(number_count), self.date_features)
            is_hidden = torch.rand(rows, 1, device=embedding.device) < DATE_DROPOUT
            return embedding.masked_fill(is_hidden & is_date, 0)
        return embedding

    def head(self, embedding: Tensor) -> Tensor:
        layers = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        weight, bias = next(layers)
        # The gates multiply whichever is likely the smaller: the weights in training, and the
        # rows of a request in serving.
        if self.training:
            noisy = embedding.addcmul(self.noise, _shared_noise(embedding))
            values = torch.baddbmm(bias, noisy, weight * self.gates)
        else:
            values = torch.baddbmm(bias, embedding * self.gates.mT, weight)
        for weight, bias in layers:
            values = self.activation(values)
            values = torch.baddbmm(bias, self.dropout(values) if self.dropout.p else values, weight)
        return values

    def split_by_feature(
        self, number_change: Tensor, codes: Tensor, embedding_change: Tensor, gradient: Tensor
    ) -> Tensor:
        rows, numbers = number_change.shape
        shares = number_change.new_zeros(rows, numbers + codes.shape[1])
        by_input = (embedding_change * gradient).sum(0)
        return shares.index_add_(1, self._feature_of_input(numbers), by_input)

    def _feature_of_input(self, numbers: int) -> Tensor:
        """The feature that each input comes from. The numeric ones are counted first."""
        return torch.cat(
            [
                torch.arange(numbers, device=self.gates.device),
                numbers + self.one_hot_features,
                self.basis.columns.repeat_interleave(self.numeric_embeddings.shape[3]),
                numbers + self.embedded_features.repeat_interleave(LEVEL_EMBEDDING_SIZE),
            ]
        )

    @torch.no_grad()
    def centre_levels(self, numbers: int, level_ranges: Sequence[range]) -> None:
        weight, bias = self.weights[0], self.biases[0]
        weight.mul_(self.gates)
        self.gates.fill_(1)
        embedded = self.embedded_features.tolist()
        next_one_hot = numbers
        next_embedded = weight.shape[1] - len(embedded) * LEVEL_EMBEDDING_SIZE
        for feature, codes in enumerate(level_ranges):
            if feature in embedded:
                by_level = self.level_embeddings[:, codes.start : codes.stop]
                mean = by_level.mean(1, keepdim=True)
                bias += mean @ weight[:, next_embedded : next_embedded + LEVEL_EMBEDDING_SIZE]
                next_embedded += LEVEL_EMBEDDING_SIZE
            else:
                by_level = weight[:, next_one_hot : next_one_hot + len(codes)]
                mean = by_level.mean(1, keepdim=True)
                bias += mean
                next_one_hot += len(codes)
            by_level -= mean


def _shared_noise(like: Tensor) -> Tensor:
    """Normal noise. Drawing is slow, so the members read one draw from different offsets."""
    members, rows, width = like.shape
    draw = torch.randn((rows + members) * width, dtype=like.dtype, device=like.device)
    return draw.as_strided(like.shape, (width, width, 1))


def _normal(std: float, *shape: int) -> Tensor:
    weights = torch.empty(shape)
    # Networks are sized on the meta device, where any arithmetic makes torch import its compiler.
    return weights if weights.is_meta else weights.normal_().mul_(std)


def _choose_level_encodings(
    level_ranges: Sequence[range],
) -> tuple[list[tuple[int, int]], list[int]]:
    """The feature and the code of each one-hot input, and the features that are embedded."""
    one_hot: list[tuple[int, int]] = []
    embedded = []
    for feature, codes in enumerate(level_ranges):
        if len(codes) <= min(MAX_ONE_HOT_LEVELS, MAX_ONE_HOT_INPUTS - len(one_hot)):
            one_hot += [(feature, code) for code in codes]
        else:
            embedded.append(feature)
    return one_hot, embedded
