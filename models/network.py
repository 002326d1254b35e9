"""The base class of every trained model's weights."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.data.arrays import FloatArray, IndexArray
from models.data.tensors import to_host
from models.errors import InvalidInputError


class Attribution(NamedTuple):
    """One output of a network for each row, split among the features."""

    base_values: Tensor
    """(rows,): the output for the reference row."""
    contributions: Tensor
    """(rows, numeric features + categorical features), which add up to the rest of the output."""


class ExplanationUnavailableError(InvalidInputError):
    """A request for explanations from a network that has none."""


class Network(nn.Module, ABC):
    """A torch module from encoded features to outputs. It holds no training code.

    Its `state_dict` is what is stored, and ONNX export traces its `forward`.
    """

    block_rows = 8192
    """The most rows to put through at once on a CPU, which bounds the memory for activations."""

    @abstractmethod
    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(rows, outputs), before the loss's inverse link: numbers, or logits."""

    @property
    def dtype(self) -> torch.dtype:
        """The precision in which it takes its numeric features."""
        return next(self.parameters()).dtype

    @property
    def size(self) -> int:
        """The number of stored values that `forward` uses."""
        return sum(tensor.numel() for tensor in self.state_dict().values())

    def forward_arrays(self, numbers: FloatArray, codes: IndexArray) -> FloatArray:
        """`forward` for serving: NumPy arrays in and out, for any number of rows."""
        inputs = (torch.from_numpy(numbers).to(self.dtype), torch.from_numpy(codes))
        if len(numbers) <= self.block_rows:
            return to_host(self.forward(*inputs)).numpy()
        blocks = (torch.split(tensor, self.block_rows) for tensor in inputs)
        return to_host(torch.cat(list(map(self.forward, *blocks)))).numpy()

    def attribute(
        self, numbers: Tensor, codes: Tensor, reference: tuple[Tensor, Tensor], *, precise: bool
    ) -> Attribution:
        """Explain each row's largest output, against the `reference` row's numbers and codes.

        Without `precise`, a quick estimate will do, as it does for ranking the features.
        """
        raise ExplanationUnavailableError(
            "explanation_unavailable", "This kind of model cannot explain its predictions."
        )
