"""Starting a Python process that ends with this one."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable

CHILD_ENVIRONMENT = {
    # NumPy's threads would spin on the cores that torch and Arrow are using.
    "OPENBLAS_NUM_THREADS": "1",
    # By default torch's idle threads spin for milliseconds, which starves its busy ones whenever
    # another process wants a core: a job then takes ten times as long, rather than twice.
    "GOMP_SPINCOUNT": "3000",
    # Otherwise glibc returns each step's larger tensors to the system, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}


def start_process(*arguments: str, keep: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
    """Run a module that calls `on_parent_exit`."""
    return subprocess.Popen(
        # -P, since a user's own models.py in the working folder would shadow ours.
        [sys.executable, "-P", "-m", *arguments],
        stdin=subprocess.PIPE,
        pass_fds=keep,
        env=CHILD_ENVIRONMENT | os.environ,
        # Ctrl-C reaches only the parent, which stops its children in good order.
        process_group=0,
    )


def on_parent_exit(action: Callable[[], object]) -> None:
    def wait() -> None:
        os.read(0, 1)  # returns once the parent's end of the pipe is closed, however it died
        action()

    threading.Thread(target=wait, name="parent", daemon=True).start()
