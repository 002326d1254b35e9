"""Users' files are parsed in child processes, where a crash or a long parse harms nothing else."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from models.errors import InvalidInputError
from service.children import ChildDiedError, ChildPool
from service.reading import Limits, ReadOptions, ingest
from service.settings import Settings

MAX_PARSERS = 4
# Uploads can be long, so they leave parsers free for the files sent to /predict.
MAX_UPLOAD_PARSERS = 2
PREDICT_EXPANSION = 8

Result = TypeVar("Result")


class Parsers:
    def __init__(self, settings: Settings) -> None:
        self._pool = ChildPool(f"{__name__}:warm_up", MAX_PARSERS)
        self.upload_limits = Limits(
            max_decoded_bytes=settings.max_decoded_bytes,
            max_columns=settings.max_columns,
            max_cell_bytes=settings.max_cell_bytes,
        )
        # These rows are held in memory, unlike an upload's.
        decoded = min(settings.max_decoded_bytes, PREDICT_EXPANSION * settings.max_predict_bytes)
        self.predict_limits = replace(self.upload_limits, max_decoded_bytes=decoded)

    def parse(self, function: Callable[..., Result], *arguments: object) -> Result:
        try:
            return self._pool.call(function, *arguments)
        except ChildDiedError as error:
            raise InvalidInputError(
                "parser_crashed",
                f"The process that was reading the file ended with {error}. The file may be "
                "damaged, or too large for its format: save it as CSV or Parquet, and try again.",
            ) from None

    def close(self) -> None:
        self._pool.close()


def warm_up() -> None:
    """Read a small table, so that the first real one does not pay for imports."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "table.csv")
        source.write_text("a,b,c\n1.5,x,2024-01-31\n2,y,2024-02-01\n")
        ingest(source, source.with_suffix(".arrow"), ReadOptions(), Limits())
