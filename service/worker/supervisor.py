"""The supervisor with which `gradfit serve` runs a worker, and restarts it whenever it dies."""

import os
import subprocess
import sys
import threading
from typing import Self

import structlog

RESTART_SECONDS = 1
STOP_SECONDS = 10

log = structlog.get_logger()


class WorkerSupervisor:
    """A context manager that keeps one worker process running for as long as its block does."""

    def __init__(self) -> None:
        self._ready = threading.Event()
        self._stopping = threading.Event()
        self._worker: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if self._worker is not None:
            self._worker.terminate()
        self._thread.join(STOP_SECONDS)
        if self._worker is not None:
            self._worker.kill()
        self._thread.join(STOP_SECONDS)

    def wait_until_ready(self) -> None:
        """Wait until the first worker is ready, or has died."""
        self._ready.wait()

    def _supervise(self) -> None:
        while not self._stopping.is_set():
            status = self._run_worker()
            if not self._stopping.wait(RESTART_SECONDS):
                log.error("the worker died, and is started again", status=status)

    def _run_worker(self) -> int:
        read_end, write_end = os.pipe()
        with subprocess.Popen(
            # Without -P, a user's own models.py in the working folder would shadow ours.
            [sys.executable, "-P", "-m", "service.worker", str(write_end)],
            stdin=subprocess.PIPE,
            pass_fds=[write_end],
            # Ctrl-C reaches only the API, which stops the worker after its last request.
            process_group=0,
        ) as worker:
            self._worker = worker
            os.close(write_end)
            os.read(read_end, 1)  # This returns when the worker closes its end, or dies.
            os.close(read_end)
            self._ready.set()
            return worker.wait()
