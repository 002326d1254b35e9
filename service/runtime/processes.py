"""Child processes, for work that may crash, hold the interpreter lock or have to be killed.

On Linux they come from the fork server of `multiprocessing`, which imports the libraries once, so
that a new child is ready in milliseconds. Elsewhere they are spawned, because macOS's libraries
do not survive a fork.
"""

import gc
import multiprocessing
import multiprocessing.forkserver
import multiprocessing.util
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from models.errors import GradfitError
from service.errors import StartupError, as_outage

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
# Children yield the cores to the API, so that small requests are answered first.
NICENESS = 5
# Where the fork server's socket may go. A socket's path is limited to 108 bytes.
SOCKET_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
# The exit code that `multiprocessing` gives the children of a fork server that has died.
UNKNOWN_EXIT_CODE = 255

if sys.platform == "linux":
    _context = multiprocessing.get_context("forkserver")
else:
    _context = multiprocessing.get_context("spawn")

# Starting a process polls all the others, and an exit code that two threads read at once is lost.
_lifecycle_lock = threading.Lock()

Function = Callable[..., object] | str
"""A module-level function, or its name as `module:function`, which spares the parent the import."""


def prepare_children(preload: str) -> None:
    """Set this process up to have children, which will need the module named `preload`.

    This returns at once, while the fork server imports the module in the background.
    """
    for name, value in CHILD_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Otherwise a user's own models.py or service.py in the working folder would shadow ours.
    os.environ["PYTHONSAFEPATH"] = "1"
    _create_socket_folder()
    if _context.get_start_method() == "forkserver":
        # `multiprocessing` runs the `gradfit` script again in every child, and it imports the CLI.
        _context.set_forkserver_preload(["service.runtime.fork_server", "service.cli", preload])
        multiprocessing.forkserver.ensure_running()


def _create_socket_folder() -> None:
    """Have `multiprocessing` create its temporary folder now, outside the data folder.

    It keeps that folder until the process exits. The scratch folder would not do: its path may be
    too long for a socket, its disk may fill up, and it is removed earlier.
    """
    scratch = tempfile.tempdir
    try:
        for folder in SOCKET_FOLDERS:
            tempfile.tempdir = folder
            with suppress(OSError):
                multiprocessing.util.get_temp_dir()
                return
    finally:
        tempfile.tempdir = scratch
    detail = f"gradfit must be able to write in one of {', '.join(SOCKET_FOLDERS)}."
    raise StartupError("no_temporary_folder", detail)


class ChildDiedError(Exception):
    """A child process ended in the middle of a call. The message is the reason, in words."""


class ChildProcess:
    """A child process that runs one function at a time, and is replaced when it dies.

    Each process first runs `initializer(*arguments)`. Shared memory can be handed over only there.
    A call raises the `GradfitError` that its function raised. Any other exception arrives as a
    `RuntimeError` that holds the child's traceback.
    """

    def __init__(self, initializer: Function, *arguments: object) -> None:
        self._initializer = initializer
        self._arguments = arguments
        self._is_closed = False
        with _lifecycle_lock:
            self._start()

    @property
    def pid(self) -> int | None:
        return self._process.pid

    def call(self, function: Function, *arguments: object) -> Any:
        """Run a function in the child, and return its result."""
        self.submit(function, *arguments)
        return self.result()

    def submit(self, function: Function, *arguments: object) -> None:
        """Start a call without waiting for it. `result` must be read before the next one."""
        # An idle child sends nothing, so its pipe is readable only if it has died.
        if self._pipe.closed or self._pipe.poll():
            self.restart()
        with self._restarting_if_dead():
            self._pipe.send((function, arguments))

    def is_done(self, wait: float) -> bool:
        """Whether the call has ended, waiting up to `wait` seconds for it to."""
        return self._pipe.poll(wait)

    def result(self) -> Any:
        """Wait for the submitted call, and return its result or raise its error."""
        with self._restarting_if_dead():
            result, error = self._pipe.recv()
        if error is not None:
            raise error
        return result

    def wait_until_ready(self) -> None:
        """Wait until the initializer has run."""
        self.call(os.getpid)

    def restart(self) -> int | None:
        """Kill and replace the process, and return its exit code."""
        with _lifecycle_lock:
            exit_code = self._kill()
            if not self._is_closed:
                self._start()
        return exit_code

    def close(self) -> None:
        """Kill the process for good."""
        with _lifecycle_lock:
            self._is_closed = True
            self._kill()

    @contextmanager
    def _restarting_if_dead(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            exit_code = self.restart()
            raise ChildDiedError(_describe_exit(exit_code)) from None

    # A start fails if the fork server dies meanwhile. The next attempt starts a new fork server.
    @retry(
        retry=retry_if_exception_type((EOFError, ConnectionError)),
        stop=stop_after_attempt(3),
        wait=wait_fixed(0.2),
        reraise=True,
    )
    def _start(self) -> None:
        parent_end, child_end = _context.Pipe()
        process = _context.Process(
            target=_run_child,
            args=(child_end, dict(os.environ), self._initializer, self._arguments),
            daemon=True,
        )
        with child_end:
            process.start()
        self._process = process
        self._pipe = parent_end

    def _kill(self) -> int | None:
        process = self._process
        if process.is_alive():
            process.kill()
        elif process.pid and not self._pipe.closed and not self._pipe.poll():
            # It still holds its pipe, so it is alive: only the fork server that watched it died.
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        process.join()
        self._pipe.close()
        return process.exitcode


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None or exit_code == UNKNOWN_EXIT_CODE:
        return "no exit status"
    if exit_code == -signal.SIGKILL:
        return "SIGKILL, which usually means too little memory"
    if exit_code < 0:
        return signal.Signals(-exit_code).name
    return f"exit status {exit_code}"


def _run_child(
    pipe: Connection,
    environment: dict[str, str],
    initializer: Function,
    arguments: tuple[object, ...],
) -> None:
    """The child's main function."""
    # Leave the terminal's process group: Ctrl-C is for the parent, which then stops its children.
    os.setpgid(0, 0)
    os.nice(NICENESS)
    with suppress(OSError):  # On Linux, be the first to be killed when memory runs out.
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_exit_with_parent, name="parent", daemon=True).start()

    # A forked child has the fork server's environment, which may be older than the parent's.
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None

    _resolve(initializer)(*arguments)
    gc.freeze()  # Otherwise each full collection walks all of torch, for a tenth of a second.
    gc.enable()
    with suppress(EOFError, ConnectionError):
        while True:
            _answer_call(pipe)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _answer_call(pipe: Connection) -> None:
    function, arguments = pipe.recv()
    try:
        result = _resolve(function)(*arguments)
        pipe.send((result, None))
    except GradfitError as error:
        pipe.send((None, error))
    except Exception as error:
        # A library's exception may not survive pickling, so only its traceback is sent.
        pipe.send((None, as_outage(error) or RuntimeError(traceback.format_exc())))


def _resolve(function: Function) -> Callable[..., object]:
    if not isinstance(function, str):
        return function
    resolved: Callable[..., object] = pkgutil.resolve_name(function)
    return resolved
