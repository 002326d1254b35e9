"""Seeded tables and jobs that several tests share."""

import numpy as np
import pandas as pd

# The settings of a job that runs until it is cancelled.
ENDLESS = {"training": {"optimizer": "sgd", "epochs": 1_000_000, "batch_size": 8}}


def homes(rows=200):
    """A table whose rent is linear in its area, rooms and district, with noise."""
    random = np.random.default_rng(0)
    area = random.uniform(20, 150, rows).round(1)
    rooms = random.integers(1, 6, rows)
    district = random.choice(["north", "south", "centre"], rows)
    rent = 10 * area + 40 * rooms + 300 * (district == "centre") + random.normal(0, 30, rows)
    return pd.DataFrame({"area": area, "district": district, "rooms": rooms, "rent": rent.round()})
