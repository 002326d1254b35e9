"""The API's child processes. They read users' files and do all heavy scoring, so that neither a
crash nor a long computation reaches the process that answers small requests."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from models.errors import InvalidInputError
from service.ingest import Limits
from service.runtime.children import ChildDiedError, ChildPool
from service.settings import Settings

# Each kind of work has its own share, so that a long one never holds up another kind.
UPLOADS, LARGE_PREDICTIONS, SMALL_PREDICTIONS, CHORES = SHARES = (2, 2, 1, 2)

Result = TypeVar("Result")


class ProcessPool:
    def __init__(self) -> None:
        self._pool = ChildPool("service.api.warm_up:warm_up", sum(SHARES))
        self.uploads = CapacityLimiter(UPLOADS)
        self.large_predictions = CapacityLimiter(LARGE_PREDICTIONS)
        self.small_predictions = CapacityLimiter(SMALL_PREDICTIONS)
        self.other_work = CapacityLimiter(CHORES)

    def call(self, function: Callable[..., Result] | str, *arguments: object) -> Result:
        """From a thread that holds one of the shares."""
        try:
            return self._pool.call(function, *arguments)
        except ChildDiedError as error:
            raise InvalidInputError(
                "processing_crashed",
                f"The process that handled the request ended with {error}. A file may be damaged, "
                "or too large for its format: save it as CSV or Parquet, and try again.",
            ) from None

    async def run(
        self, share: CapacityLimiter, function: Callable[..., Result] | str, *arguments: object
    ) -> Result:
        return await to_thread.run_sync(self.call, function, *arguments, limiter=share)

    def close(self) -> None:
        self._pool.close()


def reading_limits(settings: Settings) -> Limits:
    return Limits(settings.max_decoded_bytes, settings.max_columns, settings.max_cell_bytes)
