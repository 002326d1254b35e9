"""Calling functions in a child."""

import os
import queue
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from service.runtime.children.nursery import Nursery

Result = TypeVar("Result")


class ChildDiedError(Exception):
    """The message says how."""


class Child:
    """Runs one module-level function at a time.

    A function may be named as `module:function`, to spare this process the import.
    """

    def __init__(self, nursery: Nursery) -> None:
        self._nursery = nursery
        self._pipe = nursery.fork()
        self.pid: int | None = None
        """Known from its first call on. It is not given out again until the child is reaped."""

    def submit(self, function: Callable[..., object] | str, *arguments: object) -> None:
        # An idle child has nothing to say, so its pipe is readable only if it has died.
        if not self._has_started() or self._pipe.poll():
            self.restart()
        with self._restarting_if_dead():
            self.pid = self.pid or self._pipe.recv()
            self._pipe.send((function, arguments))

    def _has_started(self) -> bool:
        with suppress(EOFError, OSError):
            self.pid = self.pid or self._pipe.recv()
        return self.pid is not None

    def wait_until_warm(self) -> None:
        self.call(os.getpid)

    def send_signal(self, number: int) -> None:
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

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
            raise ChildDiedError(_describe_exit(self.restart())) from None

    def restart(self) -> int | None:
        """Return the exit code of the child that is replaced."""
        code = self.close()
        self._pipe = self._nursery.fork()
        return code

    def close(self) -> int | None:
        self.send_signal(signal.SIGKILL)
        pid, self.pid = self.pid, None
        self._pipe.close()
        return self._nursery.reap(pid) if pid else None


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "no exit status"
    if code == -signal.SIGKILL:
        return "SIGKILL, which usually means too little memory"
    return signal.Signals(-code).name if code < 0 else f"exit status {code}"


class ChildPool:
    """Up to `size` children: one that is warmed up at once, and others as they are needed."""

    def __init__(self, warm_up: str, size: int) -> None:
        self._nursery = Nursery(warm_up)
        self._children = [Child(self._nursery)]
        self._idle = queue.LifoQueue[Child | None]()
        for child in [None] * (size - 1) + self._children:
            self._idle.put(child)

    def call(self, function: Callable[..., Result] | str, *arguments: object) -> Result:
        child = self._idle.get()
        try:
            if child is None:
                self._children.append(child := Child(self._nursery))
            result: Result = child.call(function, *arguments)
            return result
        finally:
            self._idle.put(child)

    def close(self) -> None:
        for child in self._children:
            child.close()
        self._nursery.close()
