"""Markers of missing values are found, and values that only look like them are kept."""

import numpy as np
import pytest

from tests.ingest.uploads import parquet

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=300).round(3).tolist()
AGES = list(range(18, 90)) * 4
RATINGS = [1, 2, 3, 4, 5] * 40
COUNTS = list(range(60)) * 4
INCOMES = RANDOM.lognormal(10, 1, 300).round().tolist()
GAINS = [0] * 280 + list(range(1000, 21_000, 1000))


def table(**columns):
    rows = zip(*columns.values(), strict=True)
    return ",".join(columns) + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "values", "markers"),
    [
        ("x", NORMAL, [-999]),
        ("x", NORMAL, [-200]),
        ("x", NORMAL, [-999, -998, 9999]),
        ("x", NORMAL, [1e20]),
        ("x", [100 * value for value in NORMAL], [-999]),
        ("x", [0, 1] * 50, [-9999]),
        ("temperature", [10 * value for value in NORMAL], [-99.9]),
        ("income", INCOMES, [-999]),
        ("age", AGES, [999]),
        ("age", AGES, [-1]),
        ("rating", RATINGS, [99]),
        ("rating", RATINGS, [-9]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_marker_is_missing_in_the_upload_and_in_predictions(upload, name, values, markers):
    content = table(**{name: [*values, *markers * 6]})
    result = upload(content)
    assert result.values[name] == [*values, *[None] * 6 * len(markers)]
    assert list(result.warnings) == ["missing_marker"]
    assert result.predict(content) == result.values
    assert result.predict_json(name, *markers) == [None] * len(markers)


@pytest.mark.parametrize(
    ("name", "values", "extreme", "is_doubtful"),
    [
        ("x", [0, 1] * 50, -1, False),
        ("x", RATINGS, -1, False),
        ("x", COUNTS, -1, False),
        ("x", NORMAL, -1, False),
        ("x", list(range(-8, 9)), -9, False),
        ("x", list(range(-90, 90, 10)), -100, False),
        ("x", list(range(99)), 99, False),
        ("x", list(range(99, 1500, 50)), 999, False),
        ("x", list(range(99, 999, 50)), 999, False),
        ("x", GAINS, 99_999, True),
        ("plan", [9, 29] * 50, 99, False),
        ("plan", [1.99, 4.99] * 50, 99.99, False),
        ("x", AGES, 0, False),
        ("price", list(range(20, 200)), 999, True),
        ("profit", COUNTS, -100, True),
        ("x", NORMAL, 500, True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_genuine_value_is_kept(upload, name, values, extreme, is_doubtful):
    result = upload(table(**{name: [*values, *[extreme] * 6]}))
    assert result.column(name).missing == 0
    assert list(result.warnings) == (["suspected_missing_marker"] if is_doubtful else [])


def test_one_wild_cell_is_no_marker(upload):
    assert upload(table(x=[*NORMAL, 999_999])).column("x").missing == 0


def test_a_marker_of_one_column_is_believed_in_another(upload):
    wide = [*INCOMES[:30], *[-200] * 276]
    assert upload(table(wide=wide)).column("wide").missing == 0
    assert upload(table(wide=wide, x=NORMAL + [-200] * 6)).column("wide").missing == 276


def test_the_override_keeps_a_marker_everywhere_or_in_one_column(upload):
    content = table(a=NORMAL + [-999] * 6, b=NORMAL + [-999] * 6)
    kept = upload(content, keep=["-999"])
    assert (kept.column("a").min, kept.column("b").min, kept.warnings) == (-999, -999, {})
    kept = upload(content, keep=["a:-999"])
    assert (kept.column("a").missing, kept.column("b").missing) == (0, 6)


def test_a_rare_float32_marker_is_found_in_a_long_table(upload):
    values = RANDOM.normal(size=150_000).astype(np.float32)
    values[[1, 100_001]] = -999.9
    result = upload(parquet({"x": values}))
    assert result.column("x").missing == 2
    assert result.predict_json("x", -999.9) == [None]


@pytest.mark.parametrize(
    ("labels", "is_missing"),
    [
        (["good", "bad", "NA"], True),
        (["A", "B", "NA"], True),
        (["OK", "NG", "NA"], True),
        (["LOW", "HIGH", "null"], True),
        (["EU", "AS", "N/A"], True),
        (["EU", "AS", "NA"], False),
        (["EMEA", "APAC", "NA"], False),
        (["Cl", "K", "Na"], False),
        (["mild", "severe", "None"], False),
        (["fraud", "NA"], False),
    ],
    ids=str,
)
def test_a_word_for_no_class_is_missing_only_in_a_target(upload, labels, is_missing):
    profile = upload.column(labels * 5).column("x")
    assert (profile.missing, profile.distinct) == (0, len(labels))
    if is_missing:
        assert (profile.as_target.missing, profile.as_target.distinct) == (5, 2)
    else:
        assert profile.as_target is None
