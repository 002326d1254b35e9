"""The devices of this machine, and how a job uses them."""

import os

import torch

from models.rows import Rows
from models.spec import JobSpec

RESIDENT_SHARE = 0.5


def find_gpus() -> list[str]:
    cuda = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return cuda + ["mps:0"] * torch.backends.mps.is_available()


def precision(spec: JobSpec, device_type: str) -> torch.dtype:
    exact = spec.model.type == "linear" and device_type != "mps"
    return torch.float64 if exact else torch.float32


def open_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # Without these, the order of a GPU's sums varies and a seed does not fix the model.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    return device


def make_resident(rows: Rows) -> Rows:
    """Move the rows to their device once, if they leave it room to work."""
    match rows.device.type:
        case "cuda":
            room = torch.cuda.mem_get_info(rows.device)[0]
        case "mps":
            room = torch.mps.recommended_max_memory()
        case _:
            return rows.on_device()
    return rows.on_device() if rows.nbytes < RESIDENT_SHARE * room else rows
