"""Stopping a job's training in mid-epoch, without losing its warm process."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Ignored by default, so it cannot hurt a child that is doing anything else.
INTERRUPT = signal.SIGWINCH


class TurnOverError(Exception):
    """The job was cancelled, or given to another worker."""


@contextmanager
def interruptible() -> Iterator[None]:
    def stop(_number: int, frame: FrameType | None) -> None:
        # Only from our own numerical code. Raised inside a library, say during one of torch's
        # late imports, it could break the process for later jobs. The signal will come again.
        if frame and frame.f_globals.get("__name__", "").startswith("models."):
            raise TurnOverError

    signal.signal(INTERRUPT, stop)
    try:
        yield
    finally:
        signal.signal(INTERRUPT, signal.SIG_DFL)
