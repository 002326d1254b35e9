"""A process that loads the libraries once, and forks children that start with them loaded.

multiprocessing's fork server would keep a socket file in the temporary folder, and run the
`gradfit` command's imports again in every child.
"""

import os
import socket
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe

from service.runtime.children.processes import start_process

MESSAGE_BYTES = 32


class Nursery:
    def __init__(self, warm_up: str) -> None:
        """Each child runs `warm_up`, a `module:function`, as it starts."""
        self._warm_up, self._lock = warm_up, threading.Lock()
        # Children end when their nursery's standard input closes, so a dead one's is kept open.
        self._processes = ExitStack()
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            descriptor = theirs.fileno()
            self._process = start_process(
                __package__, str(descriptor), self._warm_up, keep=(descriptor,)
            )
        self._processes.enter_context(self._process)

    def fork(self) -> Connection:
        """Return at once with a new child's pipe, on which it will first send its id."""
        ours, theirs = Pipe()
        with self._lock, theirs:
            if self._process.poll() is not None:
                self._socket.close()
                self._start()
            with suppress(OSError):  # it has just died, which the pipe will show
                socket.send_fds(self._socket, [b"fork".ljust(MESSAGE_BYTES)], [theirs.fileno()])
        return ours

    def reap(self, pid: int) -> int | None:
        """Wait for a child to end, and return its exit code unless that was lost."""
        with self._lock, suppress(OSError, ValueError):
            self._socket.sendall(str(pid).encode().ljust(MESSAGE_BYTES))
            return int(self._socket.recv(MESSAGE_BYTES, socket.MSG_WAITALL))
        return None

    def close(self) -> None:
        with self._processes, self._socket:
            self._process.kill()


def serve_forks(parent: socket.socket) -> Connection | None:
    """The nursery's own side. Returns a pipe in each child, and None when the parent has gone."""
    while True:
        message, pipes, *_ = socket.recv_fds(parent, MESSAGE_BYTES, 1)
        if not message:
            return None
        if not pipes:
            parent.sendall(_exit_code(int(message)).encode().ljust(MESSAGE_BYTES))
        elif os.fork():
            os.close(pipes[0])
        else:
            parent.close()
            return Connection(pipes[0])


def _exit_code(pid: int) -> str:
    try:
        return str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    except ChildProcessError:
        return "lost"  # an earlier nursery's child
