"""Write `houses.csv`: synthetic data, drawn from a formula. No row describes a real house."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 500
PRICE_LEVEL = {"centre": 1.35, "harbour": 1.15, "north": 1.0, "south": 0.85}

random = np.random.default_rng(0)
area = random.lognormal(4.5, 0.3, ROWS).round()
houses = pd.DataFrame(
    {
        "area": area.astype(int),
        "rooms": np.maximum(1, area / 28 + random.normal(0, 0.6, ROWS)).round().astype(int),
        "age": pd.array(random.integers(0, 80, ROWS), dtype="Int64"),
        "district": random.choice(list(PRICE_LEVEL), ROWS),
        "garden": random.choice(["yes", "no"], ROWS),
    }
)
value = (
    2400 * houses.area + 6000 * houses.rooms - 500 * houses.age + 15_000 * (houses.garden == "yes")
)
price = value * houses.district.map(PRICE_LEVEL) + random.normal(0, 12_000, ROWS)
houses["price"] = price.round(-2).astype(int)
houses.loc[random.random(ROWS) < 0.04, "age"] = pd.NA
houses.to_csv(Path(__file__).with_name("houses.csv"), index=False)
