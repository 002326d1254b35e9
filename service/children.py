"""Warm child processes, for work that may crash, hog the interpreter or have to be killed."""

import gc
import os
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from models.errors import GradfitError
from service.errors import as_outage

Result = TypeVar("Result")

# Small requests come first when the cores are busy.
NICENESS = 5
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


class ChildDiedError(Exception):
    """The message says how."""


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


class Child:
    """Runs one module-level function at a time, and `warm_up` whenever it starts.

    A function may be named as `module:function`, to spare this process the import.
    """

    def __init__(self, warm_up: str) -> None:
        self._warm_up = warm_up
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            descriptor = theirs.fileno()
            self._process = start_process(
                __name__, str(descriptor), self._warm_up, keep=(descriptor,)
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def submit(self, function: Callable[..., object] | str, *arguments: object) -> None:
        if self._process.poll() is not None:
            self.restart()
        with self._restarting_if_dead():
            self._pipe.send((function, arguments))

    def wait_until_warm(self) -> None:
        self.call(os.getpid)

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def is_done(self, wait: float) -> bool:
        return self._pipe.poll(wait)

    def result(self) -> Any:
        with self._restarting_if_dead():
            result, error = self._pipe.recv()
        if error:
            raise error
        return result

    def call(self, function: Callable[..., object] | str, *arguments: object) -> Any:
        self.submit(function, *arguments)
        return self.result()

    @contextmanager
    def _restarting_if_dead(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            code = self._process.wait()
            self.restart()
            raise ChildDiedError(_describe_exit(code)) from None

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._pipe.close()


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "SIGKILL, which usually means too little memory"
    return signal.Signals(-code).name if code < 0 else f"exit status {code}"


class ChildPool:
    """Up to `size` children: one that is warmed up at once, and others as they are needed."""

    def __init__(self, warm_up: str, size: int) -> None:
        self._children = [Child(warm_up)]
        self._idle = queue.LifoQueue[Child | None]()
        for child in [None] * (size - 1) + self._children:
            self._idle.put(child)

    def call(self, function: Callable[..., Result] | str, *arguments: object) -> Result:
        child = self._idle.get()
        try:
            if child is None:
                self._children.append(child := Child(""))
            result: Result = child.call(function, *arguments)
            return result
        finally:
            self._idle.put(child)

    def close(self) -> None:
        for child in self._children:
            child.close()


def _serve(pipe: Connection) -> None:
    while True:
        function, arguments = pipe.recv()
        try:
            function = pkgutil.resolve_name(function) if isinstance(function, str) else function
            pipe.send((function(*arguments), None))
        except GradfitError as error:
            pipe.send((None, error))
        except Exception as error:
            pipe.send((None, as_outage(error) or RuntimeError(traceback.format_exc())))
        del arguments


if __name__ == "__main__":
    on_parent_exit(lambda: os._exit(0))
    os.nice(NICENESS)
    with suppress(OSError):  # on Linux, be the first to go when memory runs out
        Path("/proc/self/oom_score_adj").write_text("1000")
    if sys.argv[2]:
        pkgutil.resolve_name(sys.argv[2])()
    gc.freeze()  # or a full collection walks all of torch, now and then, for a tenth of a second
    with suppress(EOFError, BrokenPipeError):
        _serve(Connection(int(sys.argv[1])))
