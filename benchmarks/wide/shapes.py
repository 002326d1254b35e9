"""Tables that are large in one way each. The target is `y`."""

import numpy as np
import pandas as pd

from benchmarks.data import correlated, random


def numbers(rows: int, features: int) -> pd.DataFrame:
    table = pd.DataFrame(correlated(rows, features))
    y = table @ random.normal(size=features) + random.normal(size=rows)
    return pd.concat([table, y.rename("y")], axis=1).round(6)


def with_levels(table: pd.DataFrame, name: str, count: int) -> pd.DataFrame:
    codes = random.integers(count, size=len(table))
    labels = np.array([f"{name} {code}" for code in range(count)])
    return table.assign(**{name: labels[codes]}, y=table.y + random.normal(size=count)[codes])


def mixed(rows: int) -> pd.DataFrame:
    """Ten numbers, three categories, a boolean and a date."""
    table = numbers(rows, 10)
    for name, count in {"kind": 3, "region": 20, "shop": 200}.items():
        table = with_levels(table, name, count)
    days = np.datetime64("2020-01-01") + random.integers(1500, size=rows)
    return table.assign(open=random.choice(["yes", "no"], rows), day=days.astype(str)).round(6)


def classes(rows: int, count: int) -> pd.DataFrame:
    table = pd.DataFrame(correlated(rows, 20)).round(6)
    logits = table.to_numpy() @ random.normal(size=(20, count)) / 3
    chosen = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return table.assign(y=[f"class {index}" for index in chosen])


def mostly_text(rows: int) -> pd.DataFrame:
    words = ["".join(letters) for letters in random.choice(list("abcdefghé"), (5000, 6))]
    words += ['"quoted",', "two\nlines"]
    notes = {
        f"note{index}": list(map(" ".join, random.choice(words, (rows, 15)).tolist()))
        for index in range(8)
    }
    return numbers(rows, 2).assign(**notes)
