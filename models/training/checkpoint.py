"""Everything that a run needs to go on from the end of an epoch, as named tensors."""

from collections.abc import Callable, Mapping
from typing import Protocol

import torch
from torch import Tensor

from models.history import Record, Stage

State = dict[str, Tensor]


class Monitor:
    """A run's link to whoever started it. This one listens to nothing."""

    resume_from: State | None = None

    def begin_fit(self, stage: Stage) -> None:
        """Called before each of a job's fits, of which only one reports its epochs."""

    def report(self, record: Record) -> None:
        """Raise to cancel the run."""

    def offer_checkpoint(self, epoch: int, capture: Callable[[], State]) -> None:
        """Called between epochs, once the epoch's records are reported."""


class Stateful(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State, /) -> object: ...


class Randomness:
    """The generators behind shuffling and dropout."""

    def __init__(self, device: torch.device) -> None:
        self._modules = {"cpu": torch.random}
        if device.type in ("cuda", "mps"):
            self._modules[device.type] = torch.get_device_module(device)

    def seed(self, seed: int) -> None:
        """Only these: `torch.manual_seed` notes a stack trace for each kind of unused device."""
        for name, module in self._modules.items():
            (torch.default_generator if name == "cpu" else module).manual_seed(seed)

    def state_dict(self) -> State:
        return {name: module.get_rng_state() for name, module in self._modules.items()}

    def load_state_dict(self, state: State) -> None:
        for name in self._modules.keys() & state.keys():
            self._modules[name].set_rng_state(state[name])


def capture(parts: Mapping[str, Stateful]) -> State:
    return {
        f"{prefix}/{name}": tensor.detach().cpu().contiguous().clone()
        for prefix, part in parts.items()
        for name, tensor in part.state_dict().items()
    }


def restore(parts: Mapping[str, Stateful], state: State) -> None:
    for prefix, part in parts.items():
        own = {name: tensor for name, tensor in state.items() if name.startswith(f"{prefix}/")}
        part.load_state_dict({name.partition("/")[2]: tensor for name, tensor in own.items()})
