"""Correct digits on NIST's certified regressions, through upload and the API."""

import re
from decimal import Decimal

import pytest

pytestmark = pytest.mark.one_database

# For each problem: the polynomial's degree (None if its file has every column), and how many
# digits of the worst coefficient must be correct.
PROBLEMS = {
    "norris": (1, 12),
    "pontius": (2, 12),
    "noint1": (1, 14),
    "noint2": (1, 14),
    "filip": (10, 7),
    "longley": (None, 12),
    "wampler1": (5, 9),
    "wampler2": (5, 12),
    "wampler3": (5, 9),
    "wampler4": (5, 7.5),
    "wampler5": (5, 5.5),
}
# All of NIST's files have this layout.
CERTIFIED_LINES = slice(30, 59)
DATA_LINES = slice(60, None)


@pytest.mark.parametrize("number", [float, Decimal], ids=["rounded_powers", "exact_powers"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_certified_digits(api, public_data, name, number):
    degree, target_digits = PROBLEMS[name]
    lines = (public_data / "nist" / f"{name}.dat").read_text().splitlines()
    estimates = re.findall(r"B(\d+) +(\S+)", "\n".join(lines[CERTIFIED_LINES]))
    certified = {int(index): float(value) for index, value in estimates}
    rows = [list(map(number, line.split())) for line in lines[DATA_LINES] if line.strip()]
    if degree:
        rows = [[y, *(x**power for power in range(1, degree + 1))] for y, x in rows]
    features = [f"x{index}" for index in range(1, len(rows[0]))]
    table = "\n".join(",".join(map(str, row)) for row in [["y", *features], *rows])

    job = api.train(
        api.upload(table),
        "y",
        features=features,
        task="regression",
        model={"fit_intercept": 0 in certified},
        validation={"fraction": 0},
    )
    fitted = [api.model(job)["intercept"], *api.coefficients(job).values()]
    worst = max(abs(fitted[index] / value - 1) for index, value in certified.items())
    assert worst <= 10.0**-target_digits
