"""The devices of this machine, and how a job uses them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from models.rows import Rows
from models.spec import JobSpec

RESIDENT_SHARE = 0.5


def find_gpus() -> list[str]:
    # Cards are counted even where the driver is too old for this build of torch.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(cards)] + [
        "mps:0"
    ] * torch.backends.mps.is_available()


def precision(spec: JobSpec, device_type: str) -> torch.dtype:
    exact = spec.model.type == "linear" and device_type != "mps"
    return torch.float64 if exact else torch.float32


@contextmanager
def open_device(name: str) -> Iterator[torch.device]:
    if (device := torch.device(name)).type != "cuda":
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


def make_resident(rows: Rows) -> Rows:
    """Move the rows to their device once, if they leave it room to work."""
    match rows.device.type:
        case "cuda":
            torch.cuda.empty_cache()  # what an earlier fit has freed does not count as free before
            room = torch.cuda.mem_get_info(rows.device)[0]
        case "mps":
            room = torch.mps.recommended_max_memory()
        case _:
            return rows.on_device()
    return rows.on_device() if rows.nbytes < RESIDENT_SHARE * room else rows
