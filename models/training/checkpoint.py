"""Checkpoints: all that a run needs to go on from the end of an epoch, as named tensors."""

from collections.abc import Mapping
from typing import Protocol

import torch

from models.training.callbacks import StateDict


class Stateful(Protocol):
    """A part of a run that a checkpoint holds."""

    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, state: StateDict, /) -> object: ...


class RandomState:
    """The generators behind initialisation, shuffling and dropout, on the CPU and on `device`."""

    def __init__(self, device: torch.device) -> None:
        self._gpu = torch.get_device_module(device) if device.type in ("cuda", "mps") else None
        self._gpu_type = device.type

    def seed(self, seed: int) -> None:
        # `torch.manual_seed` is slow, as it records a stack trace for each unused kind of device.
        torch.default_generator.manual_seed(seed)
        if self._gpu:
            self._gpu.manual_seed(seed)

    def state_dict(self) -> StateDict:
        state = {"cpu": torch.get_rng_state()}
        if self._gpu:
            state[self._gpu_type] = self._gpu.get_rng_state()
        return state

    def load_state_dict(self, state: StateDict) -> None:
        torch.set_rng_state(state["cpu"])
        # The job may have moved to another kind of device since.
        if self._gpu and self._gpu_type in state:
            self._gpu.set_rng_state(state[self._gpu_type])


def capture(parts: Mapping[str, Stateful]) -> StateDict:
    """Copy the state of each part to the CPU, under the part's name."""
    return {
        f"{prefix}/{name}": tensor.detach().cpu().contiguous().clone()
        for prefix, part in parts.items()
        for name, tensor in part.state_dict().items()
    }


def restore(parts: Mapping[str, Stateful], state: StateDict) -> None:
    """The inverse of `capture`."""
    for prefix, part in parts.items():
        part.load_state_dict(substate(state, prefix))


def substate(state: StateDict, prefix: str) -> StateDict:
    """The tensors whose names start with `prefix/`, without that prefix."""
    return {
        name.removeprefix(f"{prefix}/"): tensor
        for name, tensor in state.items()
        if name.startswith(f"{prefix}/")
    }
