"""The API's process pool.

It reads users' files and does all heavy scoring, so that neither a crash nor a long computation
reaches the process that answers small requests.
"""

import queue
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from models.errors import InvalidInputError
from service.ingest import Limits
from service.runtime.processes import ChildDiedError, ChildProcess, prepare_children
from service.settings import Settings

# Named rather than imported, since it lies in a higher layer.
WARM_UP_MODULE = "service.api.warm_up"

Result = TypeVar("Result")


class ProcessPool:
    """A pool of child processes, which are started as they are needed.

    Each kind of work has a limiter of its own, so that a long call never holds up another kind.
    Together the limiters bound the size of the pool. A crash fails only the call that caused it.
    """

    def __init__(self) -> None:
        self.uploads = CapacityLimiter(2)
        self.large_predictions = CapacityLimiter(2)
        self.small_predictions = CapacityLimiter(1)
        self.other_work = CapacityLimiter(2)
        self._children: list[ChildProcess] = []
        # Last in, first out, because the child that worked last has the warmest caches.
        self._idle = queue.LifoQueue[ChildProcess]()
        prepare_children(preload=WARM_UP_MODULE)

    async def run(
        self, limiter: CapacityLimiter, function: Callable[..., Result] | str, *arguments: object
    ) -> Result:
        """Run a module-level function in a child, once the limiter has room."""
        return await to_thread.run_sync(self.call, function, *arguments, limiter=limiter)

    def call(self, function: Callable[..., Result] | str, *arguments: object) -> Result:
        """The blocking form of `run`, for a thread that already holds one of the limiters."""
        child = self._take_child()
        try:
            result: Result = child.call(function, *arguments)
        except ChildDiedError as error:
            raise InvalidInputError(
                "processing_crashed",
                f"The process that handled the request ended with {error}. A file may be damaged, "
                "or too large for its format: save it as CSV or Parquet, and try again.",
            ) from None
        finally:
            self._idle.put(child)
        return result

    def close(self) -> None:
        for child in self._children:
            child.close()

    def _take_child(self) -> ChildProcess:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            child = ChildProcess(f"{WARM_UP_MODULE}:warm_up")
            self._children.append(child)
            return child


def reading_limits(settings: Settings) -> Limits:
    """The settings' limits on a table that is being read."""
    return Limits(settings.max_decoded_bytes, settings.max_columns, settings.max_cell_bytes)
