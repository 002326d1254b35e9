"""What every format gives the rest of the reader: named columns of cells, in batches."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa

from models.columns import Column
from models.errors import CellError, GradfitWarning, InvalidInputError
from service.ingest.cells import BoolArray, Indices, excerpt, offsets, tidy, unmarked
from service.ingest.conversion import EXPECTED
from service.ingest.options import Limits, Parsing, ReadOptions

_LONGEST_NAME = 256


@dataclass(frozen=True)
class Request:
    """What is asked of a format. For a prediction, `wanted` and `trained` guide its choices."""

    options: ReadOptions
    limits: Limits
    scratch: Path
    wanted: Sequence[str] = ()
    trained: Parsing | None = None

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
    """Rows from `first_row` on. Cells are tidy strings, or numbers where the format has them."""

    cells: list[pa.Array]
    lines: Indices | None = None
    short: BoolArray | None = None
    first_row: int = 0

    def __len__(self) -> int:
        return len(self.cells[0])

    def keep(self, rows: BoolArray) -> "Batch":
        if rows.all():
            return self
        mask = pa.array(rows)
        return replace(
            self,
            cells=[cells.filter(mask) for cells in self.cells],
            lines=None if self.lines is None else self.lines[rows],
            short=None if self.short is None else self.short[rows],
        )

    def above(self, row: int) -> "Batch":
        """Those of the rows that come before this row of the table."""
        return self.keep(self.first_row + np.arange(len(self)) < row)

    def place(self, position: int) -> str:
        line = "" if self.lines is None else f" (line {self.lines[position]})"
        return f"Row {self.first_row + position}{line}"

    def faults(self, cells: pa.Array, positions: Indices, column: Column) -> list[CellError]:
        return [
            fault(column, self.first_row + position, self.place(position), str(cells[position]))
            for position in positions.tolist()
        ]


@dataclass
class RawTable:
    """A file that is open for reading. `batches` starts from the top at each call."""

    header: list[str]
    batches: Callable[[], Iterator[Batch]]
    parsing: Parsing
    warnings: list[GradfitWarning] = field(default_factory=list)
    decimals: set[int] = field(default_factory=set)
    """Filled by the caller, with the columns that it expects to hold bare decimals such as -1.5.
    Where they do, text may then be parsed straight into numbers, which takes a fifth less time."""

    @cached_property
    def titles(self) -> list[str]:
        """The header's cells on one line each; blank where a column has no name."""
        cells = (unmarked(tidy(cell)) for cell in self.header)
        return [excerpt(" ".join(cell.splitlines()), _LONGEST_NAME) for cell in cells]

    @cached_property
    def names(self) -> list[str]:
        """Distinct names. A title goes to the first column that has it."""
        taken, used, names = set(self.titles), set(), []
        copies: dict[str, int] = {}
        for position, title in enumerate(self.titles):
            name = stem = title or generated_name(position)
            while name in used or (name != title and name in taken):
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem}_{copies[stem]}"
            used.add(name)
            names.append(name)
        return names

    def batches_within(self, limits: Limits) -> Iterator[Batch]:
        decoded = 0
        for batch in self.batches():
            for name, cells in zip(self.names, batch.cells, strict=True):
                size = cells.nbytes
                decoded += size
                if size > limits.max_cell_bytes and pa.types.is_string(cells.type):
                    longest = np.diff(offsets(cells)).max(initial=0)
                    limits.check_cell(longest, f"A value of column {name!r}")
            limits.check_size(decoded)
            if len(batch):
                yield batch


def generated_name(position: int) -> str:
    return f"column_{position + 1}"


def fault(column: Column, row: int, place: str, cell: str) -> CellError:
    value = excerpt(unmarked(cell))
    message = f"{place} has {value!r}, which is not {EXPECTED[column.type]}."
    return CellError(row=row, column=column.name, value=value, message=message)


def damaged(kind: str, cause: object) -> InvalidInputError:
    reason = excerpt(tidy(str(cause)), 200)
    return InvalidInputError(
        "damaged_file", f"The {kind} file is damaged or cut off ({reason}). Export it again."
    )


def no_rows() -> InvalidInputError:
    return InvalidInputError(
        "no_rows", "The table has no rows of data. If its only line is data, pass header=false."
    )
