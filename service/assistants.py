"""The API's child processes. They read users' files and do all heavy scoring, so that neither a
crash nor a long computation reaches the process that answers small requests."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from models.errors import InvalidInputError
from service.children import ChildDiedError, ChildPool
from service.reading import Limits, ReadOptions, ingest
from service.settings import Settings

# Each kind of work has its own share, so that long uploads never hold predictions up.
UPLOADS_AT_ONCE, SCORINGS_AT_ONCE, CHORES_AT_ONCE = 2, 2, 1

Result = TypeVar("Result")


class Assistants:
    def __init__(self) -> None:
        size = UPLOADS_AT_ONCE + SCORINGS_AT_ONCE + CHORES_AT_ONCE
        self._pool = ChildPool(f"{__name__}:warm_up", size)
        self.uploading = CapacityLimiter(UPLOADS_AT_ONCE)
        self.scoring = CapacityLimiter(SCORINGS_AT_ONCE)
        self.chores = CapacityLimiter(CHORES_AT_ONCE)

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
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
        self, share: CapacityLimiter, function: Callable[..., Result], *arguments: object
    ) -> Result:
        return await to_thread.run_sync(self.call, function, *arguments, limiter=share)

    def close(self) -> None:
        self._pool.close()


def reading_limits(settings: Settings) -> Limits:
    return Limits(settings.max_decoded_bytes, settings.max_columns, settings.max_cell_bytes)


def warm_up() -> None:
    """Load what the first requests would otherwise wait for."""
    from service.predictions.answering import own_models

    own_models()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "table.csv")
        source.write_text("a,b,c\n1.5,x,2024-01-31\n2,y,2024-02-01\n")
        ingest(source, source.with_suffix(".arrow"), ReadOptions(), Limits())
