"""The interface of a file format: a reader takes a `ReadRequest`, and returns a `RawTable`."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa

from models.data.schema import Column
from models.errors import CellError, GradfitWarning, InvalidInputError
from service.ingest.options import Limits, Parsing, ReadOptions
from service.ingest.values.casting import cell_error
from service.ingest.values.cells import (
    BoolArray,
    Indices,
    clean,
    excerpt,
    offsets,
    strip_decimal_suffix,
)

_MAX_NAME_LENGTH = 256


@dataclass(frozen=True)
class ReadRequest:
    """Everything that a format's reader is given, apart from the file."""

    options: ReadOptions
    limits: Limits
    scratch: Path
    wanted: Sequence[str] = ()
    """For a prediction, the names of the model's columns."""
    trained: Parsing | None = None
    """For a prediction, how the training file was read."""

    def scratch_file(self, name: str) -> Path:
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        return self.scratch / name


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder that is made only if a file needs it, and removed afterwards."""
    folder = parent / f"scratch-{uuid4().hex}"
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file, before casting."""

    cells: list[pa.Array]
    """An array for each column: clean strings, or numbers where the format has them."""
    lines: Indices | None = None
    """In a text file, the line on which each row starts."""
    is_short: BoolArray | None = None
    """In a text file, whether each row has fewer cells than the table has columns."""
    first_row: int = 0

    def __len__(self) -> int:
        return len(self.cells[0])

    def select(self, positions: Sequence[int]) -> "Batch":
        """The columns at these positions."""
        return replace(self, cells=[self.cells[position] for position in positions])

    def filter(self, mask: BoolArray) -> "Batch":
        """The rows for which the mask is true."""
        if mask.all():
            return self
        arrow_mask = pa.array(mask)
        return replace(
            self,
            cells=[cells.filter(arrow_mask) for cells in self.cells],
            lines=None if self.lines is None else self.lines[mask],
            is_short=None if self.is_short is None else self.is_short[mask],
        )

    def above(self, row: int) -> "Batch":
        """The rows that come before this row of the table."""
        return self.filter(self.first_row + np.arange(len(self)) < row)

    def place(self, position: int) -> str:
        """A row's name in a message, such as `Row 3 (line 5)`."""
        line = "" if self.lines is None else f" (line {self.lines[position]})"
        return f"Row {self.first_row + position}{line}"

    def cell_errors(self, cells: pa.Array, positions: Indices, column: Column) -> list[CellError]:
        """Reports of the cells at these positions, which do not fit their column."""
        errors = []
        for position in positions.tolist():
            row = self.first_row + position
            errors.append(cell_error(column, row, self.place(position), str(cells[position])))
        return errors


@dataclass
class RawTable:
    """A file that is open for reading: its header, and its rows as batches of uncast cells."""

    header: list[str]
    batches: Callable[[], Iterator[Batch]]
    """Starts from the first row at each call."""
    parsing: Parsing
    warnings: list[GradfitWarning] = field(default_factory=list)
    float_columns: set[int] = field(default_factory=set)
    """Filled by the caller, with the columns that it expects to hold plain decimals such as -1.5.
    The format may parse those straight into floats, which takes a fifth less time."""

    @cached_property
    def titles(self) -> list[str]:
        """The header's cells on one line each; blank where a column has no name."""
        titles = []
        for cell in self.header:
            lines = strip_decimal_suffix(clean(cell)).splitlines()
            titles.append(excerpt(" ".join(lines), _MAX_NAME_LENGTH))
        return titles

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each column. A title goes to the first column that has it."""
        titles = set(self.titles)
        used: set[str] = set()
        copies: dict[str, int] = {}
        names = []
        for position, title in enumerate(self.titles):
            stem = title or generated_name(position)
            name = stem
            # A made-up name must not take the title of a later column.
            while name in used or (name != title and name in titles):
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem}_{copies[stem]}"
            used.add(name)
            names.append(name)
        return names

    def batches_within(self, limits: Limits) -> Iterator[Batch]:
        """The batches that have rows. Raises once a cell or the whole table is past its limit."""
        decoded_bytes = 0
        for batch in self.batches():
            for name, cells in zip(self.names, batch.cells, strict=True):
                size = cells.nbytes
                decoded_bytes += size
                if size > limits.max_cell_bytes and pa.types.is_string(cells.type):
                    longest = np.diff(offsets(cells)).max(initial=0)
                    limits.check_cell(longest, f"A value of column {name!r}")
            limits.check_size(decoded_bytes)
            if len(batch):
                yield batch


def generated_name(position: int) -> str:
    """The name of a column that has none in its file."""
    return f"column_{position + 1}"


def damaged(kind: str, cause: object) -> InvalidInputError:
    reason = excerpt(clean(str(cause)), 200)
    return InvalidInputError(
        "damaged_file", f"The {kind} file is damaged or cut off ({reason}). Export it again."
    )


def no_rows() -> InvalidInputError:
    return InvalidInputError(
        "no_rows", "The table has no rows of data. If its only line is data, pass header=false."
    )
