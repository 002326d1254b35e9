"""Fresh random tables, with correlated features."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CHUNK_ROWS = 100_000
FEWEST_ROWS = 200

random = np.random.default_rng()


def scaled(rows: int, scale: float) -> int:
    return max(FEWEST_ROWS, round(rows * scale))


def correlated(rows: int, features: int) -> dict[str, np.ndarray]:
    """Any two columns have a correlation of a third."""
    x = random.normal(size=(features, rows)) + 0.7 * random.normal(size=rows)
    return {f"x{index}": column for index, column in enumerate(x)}


def write_table(path: Path, rows: int, features: int) -> dict[str, float]:
    """Write a CSV with a linear target `y`, whose noise has a deviation of 1. Return one row."""
    weights = random.normal(size=features)
    schema = pa.schema([(name, pa.float64()) for name in [*correlated(0, features), "y"]])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, CHUNK_ROWS):
            columns = correlated(min(CHUNK_ROWS, rows - start), features)
            x = np.array(list(columns.values()))
            y = weights @ x + random.normal(size=x.shape[1])
            writer.write(pa.table([*x.round(6), y.round(6)], schema=schema))
    return {name: round(float(column[0]), 6) for name, column in columns.items()}


def in_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(2**20), b"")
