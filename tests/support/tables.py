"""Seeded tables and jobs that several tests share."""

import numpy as np
import pandas as pd

ENDLESS = {"training": {"optimizer": "sgd", "epochs": 1_000_000, "batch_size": 8}}


def homes(rows=200):
    random = np.random.default_rng(0)
    area, rooms = random.uniform(20, 150, rows).round(1), random.integers(1, 6, rows)
    district = random.choice(["north", "south", "centre"], rows)
    rent = 10 * area + 40 * rooms + 300 * (district == "centre") + random.normal(0, 30, rows)
    return pd.DataFrame({"area": area, "district": district, "rooms": rooms, "rent": rent.round()})
