"""The devices of this machine, and how a job uses them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from models.data.tensors import EncodedRows

# Rows stay on a GPU if they take less than this share of its free memory.
MAX_RESIDENT_SHARE = 0.5


def find_gpus() -> list[str]:
    """The names of the GPUs that torch can use."""
    gpus = []
    # `device_count` also counts cards whose driver is too old for this build of torch.
    if torch.cuda.is_available():
        gpus += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        gpus.append("mps:0")
    return gpus


def widest_float(device: torch.device) -> torch.dtype:
    """float64, except on MPS, which lacks it."""
    return torch.float32 if device.type == "mps" else torch.float64


@contextmanager
def open_device(name: str) -> Iterator[torch.device]:
    """Set a device up for one job, and free its memory afterwards."""
    device = torch.device(name)
    if device.type != "cuda":
        yield device
        return
    torch.cuda.set_device(device)
    # Without these, the order of a GPU's sums varies and a seed does not fix the model.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield device
    finally:
        torch.cuda.empty_cache()  # or an idle worker would keep its largest job's memory


def move_if_room(rows: EncodedRows) -> EncodedRows:
    """Move the rows to their device once and for all, if that leaves it room to work."""
    match rows.device.type:
        case "cuda":
            torch.cuda.empty_cache()  # or what an earlier fit has freed would count as used
            free_bytes = torch.cuda.mem_get_info(rows.device)[0]
        case "mps":
            free_bytes = torch.mps.recommended_max_memory()
        case _:
            return rows.on_device()
    return rows.on_device() if rows.nbytes < MAX_RESIDENT_SHARE * free_bytes else rows
