"""The linear model as a torch module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.data.arrays import FloatArray, IndexArray
from models.data.tensors import to_host
from models.families.linear.design import affine, level_weights
from models.network import Attribution, Network

# Up to this many multiplications, calling torch at all costs more than the arithmetic does.
MAX_PRODUCTS_IN_NUMPY = 100_000
# A larger Hessian than this, 2 MiB, is stored in its compact form.
MAX_STORED_HESSIAN_CELLS = 512**2


class RowSummary(nn.Module):
    """What a model keeps of its training rows for a warm start: their mean loss around its θ."""

    def __init__(self, size: int, outputs: int) -> None:
        """`size` is the number of θ's rows."""
        super().__init__()
        self.is_dense = self.has_room_for_matrices(size, outputs)
        self.rows = nn.Buffer(torch.zeros(1, dtype=torch.float64))
        self.loss = nn.Buffer(torch.zeros(1, dtype=torch.float64))
        self.gradient = nn.Buffer(torch.zeros(size, outputs, dtype=torch.float64))
        stored_rows = size if self.is_dense else 2
        self.hessian = nn.Buffer(torch.zeros(outputs, stored_rows, size, dtype=torch.float64))
        """For each output a matrix, or in the compact form its intercept's row and its diagonal."""

    @staticmethod
    def has_room_for_matrices(size: int, outputs: int) -> bool:
        return outputs * size**2 <= MAX_STORED_HESSIAN_CELLS


class LinearNetwork(Network):
    """One linear layer over numbers and levels, initialised as `torch.nn.Linear` is.

    Its weight has a row for each numeric feature, and then one for each level.
    """

    block_rows = 2**20

    def __init__(self, features: int, outputs: int, fit_intercept: bool = True) -> None:
        super().__init__()
        layer = nn.Linear(features, outputs, bias=fit_intercept)
        self.weight = nn.Parameter(layer.weight.detach().T.contiguous())
        self.intercept = layer.bias if fit_intercept else nn.Buffer(torch.zeros(outputs))
        self.summary: RowSummary | None = None
        """Set once it is trained. A model of format 1 has none."""

    @property
    def size(self) -> int:
        return self.weight.numel() + self.intercept.numel()

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return affine(numbers, codes, self.weight, self.intercept)

    def forward_arrays(self, numbers: FloatArray, codes: IndexArray) -> FloatArray:
        weight = self.weight
        products = (numbers.size + codes.size) * weight.shape[1]
        if products > MAX_PRODUCTS_IN_NUMPY:
            return super().forward_arrays(numbers, codes)
        return affine(numbers, codes, weight.numpy(), self.intercept.numpy())

    def attribute(
        self, numbers: Tensor, codes: Tensor, reference: tuple[Tensor, Tensor], *, precise: bool
    ) -> Attribution:
        """Exactly: each weight times its feature's distance from the reference."""
        width = numbers.shape[1]
        explained = self(numbers, codes).argmax(1)
        by_number = (numbers - reference[0]) * self.weight[:width].T.index_select(0, explained)
        by_level = level_weights(self.weight, width)[codes, explained[:, None]]
        base_values = self(*reference)[0][explained]
        return Attribution(to_host(base_values), to_host(torch.cat([by_number, by_level], 1)))

    @torch.no_grad()
    def centre_levels(self, numbers: int, level_ranges: Sequence[range]) -> None:
        """Move each categorical feature's mean weight into the intercept.

        Known levels predict as before. An unseen one, which has no weight, becomes an average one.
        """
        for codes in level_ranges:
            weights = self.weight[numbers + codes.start : numbers + codes.stop]
            mean = weights.mean(0)
            weights.sub_(mean)
            self.intercept.add_(mean)

    @property
    def theta(self) -> Tensor:
        """θ: the weights, with the intercept as one more row."""
        return torch.cat([self.weight, self.intercept[None]])

    @torch.no_grad()
    def load_theta(self, theta: Tensor) -> None:
        theta = theta.to(self.weight.dtype)
        self.weight.copy_(theta[:-1])
        self.intercept.copy_(theta[-1])
