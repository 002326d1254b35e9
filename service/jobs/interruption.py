"""Stopping a job's training in mid-epoch, without losing its warm process."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

# Ignored by default, so it cannot hurt a child that is doing anything else.
INTERRUPT = signal.SIGWINCH


class TurnOverError(BaseException):
    """The job was cancelled, or given to another worker. It may be raised anywhere, as Ctrl-C's
    KeyboardInterrupt may, and like that must not be taken for a library's own error."""


@contextmanager
def interruptible() -> Iterator[None]:
    def stop(*_: object) -> None:
        signal.signal(INTERRUPT, signal.SIG_DFL)
        raise TurnOverError

    signal.signal(INTERRUPT, stop)
    try:
        yield
    finally:
        signal.signal(INTERRUPT, signal.SIG_DFL)
