"""Random tables of several shapes. The target is always the column `y`."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.support.context import SEED

CHUNK_ROWS = 100_000
CHUNK_BYTES = 2**20

random = np.random.default_rng(SEED)


def correlated_columns(rows: int, features: int) -> dict[str, np.ndarray]:
    """Normal columns `x0`, `x1` and so on, of which any two have a correlation of a third."""
    x = random.normal(size=(features, rows)) + 0.7 * random.normal(size=rows)
    return {f"x{index}": column for index, column in enumerate(x)}


def numeric_table(rows: int, features: int) -> pd.DataFrame:
    """Numbers, and a target that is linear in them."""
    table = pd.DataFrame(correlated_columns(rows, features))
    y = table @ random.normal(size=features) + random.normal(size=rows)
    return pd.concat([table, y.rename("y")], axis=1).round(6)


def with_category(table: pd.DataFrame, name: str, levels: int) -> pd.DataFrame:
    """The table with one more column, each of whose levels shifts the target."""
    codes = random.integers(levels, size=len(table))
    labels = np.array([f"{name} {code}" for code in range(levels)])
    effects = random.normal(size=levels)
    return table.assign(**{name: labels[codes]}, y=table.y + effects[codes])


def mixed_table(rows: int) -> pd.DataFrame:
    """Ten numbers, three categories, a boolean and a date."""
    table = numeric_table(rows, 10)
    for name, levels in {"kind": 3, "region": 20, "shop": 200}.items():
        table = with_category(table, name, levels)
    days = np.datetime64("2020-01-01") + random.integers(1500, size=rows)
    return table.assign(open=random.choice(["yes", "no"], rows), day=days.astype(str)).round(6)


def multiclass_table(rows: int, classes: int) -> pd.DataFrame:
    """Twenty numbers, and a class drawn from a softmax model of them."""
    table = pd.DataFrame(correlated_columns(rows, 20)).round(6)
    logits = table.to_numpy() @ random.normal(size=(20, classes)) / 3
    # Taking the largest logit after adding Gumbel noise is the same as sampling from the softmax.
    chosen = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return table.assign(y=[f"class {index}" for index in chosen])


def text_table(rows: int) -> pd.DataFrame:
    """Two numbers, and eight columns of fifteen words, some with quotes or line breaks."""
    words = ["".join(letters) for letters in random.choice(list("abcdefghé"), (5000, 6))]
    words += ['"quoted",', "two\nlines"]
    table = numeric_table(rows, 2)
    for index in range(8):
        sentences = random.choice(words, (rows, 15)).tolist()
        table[f"note{index}"] = [" ".join(sentence) for sentence in sentences]
    return table


def write_csv(path: Path, rows: int, features: int) -> dict[str, float]:
    """Write a numeric table of any size, in little memory, and return one row of its features.

    The target is linear in the features, plus noise with a standard deviation of 1.
    """
    weights = random.normal(size=features)
    names = [f"x{index}" for index in range(features)]
    schema = pa.schema([(name, pa.float64()) for name in [*names, "y"]])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, CHUNK_ROWS):
            chunk_rows = min(CHUNK_ROWS, rows - start)
            columns = correlated_columns(chunk_rows, features)
            x = np.array(list(columns.values()))
            y = weights @ x + random.normal(size=chunk_rows)
            writer.write(pa.table([*x.round(6), y.round(6)], schema=schema))
    return {name: round(float(column[0]), 6) for name, column in columns.items()}


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def as_arrow_file(table: pd.DataFrame) -> bytes:
    """The table in the format that is quickest to upload, and keeps every digit."""
    content = io.BytesIO()
    table.to_feather(content, compression="uncompressed")
    return content.getvalue()
