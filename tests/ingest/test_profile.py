"""Statistics, and what they give away about a column."""

import json

import numpy as np
import pytest

from tests.ingest.uploads import parquet


def test_statistics_hold_across_batches(upload):
    numbers = np.random.default_rng(0).normal(1e9, 3, 60_000)
    levels = np.arange(60_000) % 1_000
    columns = {"x": numbers, "level": levels, "word": [f"w{level}" for level in levels * 3]}
    result = upload(parquet(columns | {"padding": ["p" * 700] * 60_000}, row_group_size=7_000))
    assert result.table["x"].num_chunks > 2
    x, level, word, _ = result.summary.columns
    assert (x.min, x.max, x.distinct, x.whole) == (numbers.min(), numbers.max(), None, False)
    assert (x.mean, x.std) == pytest.approx((numbers.mean(), numbers.std(ddof=1)), rel=1e-9)
    assert x.quartiles == pytest.approx(np.quantile(numbers, [0.25, 0.5, 0.75]), abs=0.1)
    assert x.histogram.counts == np.histogram(numbers, x.histogram.edges)[0].tolist()
    assert (level.distinct, level.whole, level.top[0].count) == (1_000, True, 60)
    assert (word.type, word.distinct) == ("category", 1_000)


def test_a_value_on_an_edge_counts_in_the_bin_above(upload):
    assert upload.column(range(3, 144)).column("x").histogram.counts == [7] * 19 + [8]


def test_each_type_has_its_summary(upload):
    text = "n,word,ok,day,blank\n1,b,no,2024-01-01,\n3,a,yes,2024-01-21,\n3,a,yes,,\n"
    n, word, ok, day, blank = upload(text).summary.columns
    assert (n.histogram.edges, n.histogram.counts) == ([0.5, 1.5, 2.5, 3.5], [1, 0, 2])
    assert [(top.value, top.count) for top in word.top] == [("a", 2), ("b", 1)]
    assert ok.top[0].value is True
    assert (day.missing, day.max, sum(day.histogram.counts)) == (1, "2024-01-21T00:00:00", 2)
    assert (blank.missing, blank.distinct) == (3, 0)


@pytest.mark.parametrize(
    "cells",
    [["1.7e308", "-1.7e308"], ["5e-324", "0"], ["1e300"] * 2, ["0", "-0"], ["4e15", "4e15"]],
)
def test_extreme_numbers_give_strict_json(upload, cells):
    column = upload.column(cells).column("x")
    assert json.loads(json.dumps(column.model_dump(), allow_nan=False))["missing"] == 0
    assert column.distinct == len(set(map(float, cells)))
    assert sum(column.histogram.counts) == 2


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        *(
            (name, range(1, 200), True)
            for name in ("Id", "PassengerId", "instant", "Unnamed: 0", "")
        ),
        ("order_id", range(900, 100, -7), True),
        ("ref", [f"R{number:05}" for number in range(1, 50_001)], True),
        ("x", [1, 2, 3], False),
        ("a", range(200), False),
        ("year", range(1950, 2024), False),
        ("paid", range(5), False),
        ("price_index", range(100, 900, 7), False),
        ("store_id", [1, 2, 3] * 20, False),
        ("zip", ["00742", "0742", "74200"], False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_identifiers(upload, name, cells, expected):
    result = upload(f"{name},y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert result.summary.columns[0].identifier == expected


@pytest.mark.parametrize(
    ("repeated", "reported"), [(-42, True), (5000, True), (0, False), (120, False)]
)
def test_a_value_repeated_far_away_is_reported(upload, repeated, reported):
    warnings = upload.column([*range(18, 90), *[repeated] * 4]).warnings
    assert (f"missing={repeated}" in warnings.get("suspected_missing_marker", "")) == reported


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("city\nParis\nPARIS\nOslo\n", "similar_levels"),
        ("date\n45304\n45305\n", "serial_dates"),
        ("weight\n1.2\n500 g\n2.5\n", "mixed_units"),
        ("share\n12%\n", "percent_column"),
        ("day\n13/01/24\n", "short_years"),
    ],
)
def test_a_reading_that_may_surprise_is_reported(upload, text, code):
    assert list(upload(text).warnings) == [code]


def test_warnings_are_bounded(upload):
    result = upload("\n".join(",".join([cell] * 50) for cell in ("name", "5%")))
    assert len(result.summary.warnings) == 20
    assert all(column.warnings for column in result.summary.columns)
