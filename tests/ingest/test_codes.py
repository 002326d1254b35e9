"""Whole numbers that name things are categories, and counts and measures are not."""

import numpy as np
import pytest

from tests.ingest.uploads import parquet

STORES = [1031, 1035, 1009] * 20


def table(name, cells):
    return f"{name},y\n" + "".join(f"{cell},1\n" for cell in cells)


@pytest.mark.parametrize(
    "name",
    [
        *("store_id", "StoreID", "storeid", "Store", "id_store", "store_nbr", "flight number"),
        *("zip", "ZIP5", "zipcode", "Postcode", "postal_code", "PLZ", "sku", "ProductCode"),
    ],
)
def test_a_name_like_a_code_makes_a_category(upload, name):
    result = upload(table(name, STORES))
    assert result.values[name] == list(map(str, STORES))
    assert (result.types[0], result.warnings) == ("category", {})


@pytest.mark.parametrize(
    "name",
    [
        *("number_of_rooms", "paid", "humid", "lines_of_code", "linesOfCode", "code_lines", "grid"),
        *("sales_per_store", "zip_population", "id_count", "week_id", "week_number", "school"),
    ],
)
def test_a_count_or_measure_stays_a_number(upload, name):
    assert upload(table(name, STORES)).values[name] == STORES


def test_fractions_and_an_override_stay_numbers(upload):
    assert upload(table("store_id", [1.5, 2, 2])).types[0] == "number"
    assert upload(table("store_id", STORES), type=["store_id:number"]).types[0] == "number"


@pytest.mark.parametrize(
    "content",
    [
        table("store_id", ["1031.0", "", "1031.0", "7.0"]),
        table("store_id", ['"1,031"', "NA", '"1,031"', "7"]),
        "store_id;y\n1031,0;1,5\n;1\n1031,0;1\n7,0;1\n",
        parquet({"store_id": [1031, None, 1031, 7], "y": [1] * 4}),
        parquet({"store_id": [1031.0, np.nan, 1031.0, 7.0], "y": [1] * 4}),
    ],
    ids=["floats", "grouped", "decimal commas", "parquet integers", "parquet floats"],
)
def test_every_spelling_is_one_level(upload, content):
    result = upload(content)
    assert result.values["store_id"] == ["1031", None, "1031", "7"]
    assert result.predict(content) == result.values
    assert result.predict_json("store_id", 1031, 1031.0, "1031", "1031.0") == ["1031"] * 4
    assert result.predict_json("store_id", None, "NA", "new") == [None, None, "new"]


@pytest.mark.parametrize("name", ["sku", "order_id", "postcode"])
def test_codes_that_all_differ_are_an_identifier(upload, name):
    assert upload(table(name, range(10_000, 17_000, 7))).column(name).identifier


@pytest.mark.parametrize("pattern", ["9{:04}", "0{:04}", "SW{} 1AA"])
def test_postcodes_that_seldom_repeat_are_no_free_text(upload, pattern):
    cells = [pattern.format(row % 700) for row in range(1000)]
    postcode = upload(table("postcode", cells)).column("postcode")
    assert (postcode.type, postcode.identifier, postcode.distinct) == ("category", False, 700)


def test_repeats_in_neighbouring_rows_of_a_long_table_are_seen(upload):
    customers = upload(parquet({"customer_id": np.arange(90_000) // 3 * 10})).column("customer_id")
    assert (customers.type, customers.identifier) == ("category", False)
