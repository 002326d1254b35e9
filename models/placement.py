"""Which kind of device a job should run on."""

from collections.abc import Collection

from models.errors import InvalidInputError
from models.spec import Device, JobSpec

# Below this many cells, moving data and launching kernels cost more than a GPU saves.
SMALLEST_LINEAR_GPU_JOB = 1_000_000
SMALLEST_NETWORK_GPU_JOB = 10_000


def choose_device(spec: JobSpec, rows: int, gpus: Collection[Device]) -> Device:
    asked = spec.training.device
    if asked != "auto":
        if asked != "cpu" and asked not in gpus:
            raise InvalidInputError(
                "device_unavailable",
                f"No running worker has a {asked} device. Start one that has, or set "
                'training.device to "auto". GET /workers lists the workers and their devices.',
            )
        return asked
    linear = spec.model.type == "linear"
    smallest = SMALLEST_LINEAR_GPU_JOB if linear else SMALLEST_NETWORK_GPU_JOB
    if rows * len(spec.features or ()) < smallest:
        return "cpu"
    if "cuda" in gpus:
        return "cuda"
    # MPS lacks float64, which a linear model needs to reach its optimum to the last digits.
    return "mps" if "mps" in gpus and spec.model.type == "mlp" else "cpu"
