"""Target transforms: the map between the target's own units and those that a network learns."""

from abc import ABC, abstractmethod
from typing import Self, TypeVar

from pydantic import BaseModel
from torch import Tensor

from models.data.arrays import FloatArray

Array = TypeVar("Array", FloatArray, Tensor)


class TargetTransform(BaseModel, ABC, frozen=True, allow_inf_nan=False):
    """An invertible function of the target. Its fields are stored with the model.

    `forward` is applied once, as rows are encoded, and `inverse` once, as outputs become
    predictions.
    """

    kind: str
    """The name under which the class is registered in `models.plugins`."""

    @abstractmethod
    def forward(self, y: FloatArray) -> FloatArray:
        """From the target's units to the network's."""

    @abstractmethod
    def inverse(self, outputs: Array) -> Array:
        """From the network's units to the target's. ONNX export traces this with a tensor."""

    @property
    def unit(self) -> float:
        """The size of one of the network's units, by which differences are shown to users."""
        return 1.0


class Identity(TargetTransform, frozen=True):
    """The target as it is."""

    kind: str = "identity"

    def forward(self, y: FloatArray) -> FloatArray:
        return y

    def inverse(self, outputs: Array) -> Array:
        return outputs


class Standardize(TargetTransform, frozen=True):
    """The target with a mean of 0 and a standard deviation of 1."""

    kind: str = "standardize"
    mean: float
    std: float

    @classmethod
    def fit(cls, y: FloatArray) -> Self:
        return cls(mean=float(y.mean()), std=float(y.std()) or 1.0)

    def forward(self, y: FloatArray) -> FloatArray:
        return (y - self.mean) / self.std

    def inverse(self, outputs: Array) -> Array:
        if isinstance(outputs, Tensor):
            # ONNX export would store plain Python numbers in single precision.
            return outputs * outputs.new_tensor([self.std]) + outputs.new_tensor([self.mean])
        return outputs * self.std + self.mean

    @property
    def unit(self) -> float:
        return self.std
