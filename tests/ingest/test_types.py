"""Column types and notations."""

from datetime import datetime

import pytest

from models.errors import InvalidInputError
from tests.ingest.uploads import workbook

MEASUREMENTS = [f"{step}.5" for step in range(40)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.50", "7"], [1234.5, 7]),
        (["$1,200", "$3,400"], [1200, 3400]),
        (["-$5.25", "($6)", "$ 7"], [-5.25, -6, 7]),
        (["$796.25", "$(990.50)", "$ (1.00)", "$-", "$ -"], [796.25, -990.5, -1, 0, 0]),
        (["-   1.378,00 €", "-   €"], [-1378, 0]),
        (["970,58 р.", "1 200,00 р."], [970.58, 1200]),
        (["1.500", "2.250", "1000"], [1.5, 2.25, 1000]),
        (["$3.459", "$3.290", "$4"], [3.459, 3.29, 4]),
        (["1.250", "2.375", "-999"], [1.25, 2.375, -999]),
        (["1.125", "2"], [1.125, 2]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1\xa0234,5 €", "2,25 €"], [1234.5, 2.25]),
        (["1'234.5", "2"], [1234.5, 2]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["1,200", "950"], [1200, 950]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["−3.5", "4-", "+2", "１２"], [-3.5, -4, 2, 12]),
        (["1e6", "3E-9", ".5"], [1e6, 3e-9, 0.5]),
        (["12 kg", "3kg"], [12, 3]),
        (["0.1", "9007199254740993.0"], [0.1, 9007199254740992.0]),
        (["1", "NA", "n/a", "?", " ", "NaN", "#DIV/0!", "null", "-"], [1, *[None] * 8]),
    ],
)
def test_numbers(upload, cells, expected):
    result = upload.column(cells)
    assert result.values["x"] == expected
    assert "stray_values" not in result.warnings
    assert result.predict_json("x", *expected) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["00742", "0742", "74200"],
        ["9007199254740993", "9007199254740992"],
        ["0", "1", "2", "3+"],
        ["2", "4", "more"] * 10,
        ["12B", "14B"],
        ["1.2.10", "1.3.11"],
        ["$5.5", "€6.5", "£7.5"],
        ["18.00.00", "19.00.00"],
        ["F", "F"],
        ["13/01/2024 9:00-9:30", "2024-01-13 14:00-15:00"],
        ["yes", "no", "maybe"],
        ["NA", "None", "EU"],
    ],
)
def test_labels_stay_as_written(upload, cells):
    result = upload.column(cells)
    assert (result.types[0], result.values["x"]) == ("category", cells)
    assert result.predict_json("x", *cells) == cells


@pytest.mark.parametrize("as_workbook", [False, True])
def test_na_is_a_word_among_words_and_missing_among_numbers(upload, as_workbook):
    rows = [["zone", "plan", "n"], ["NA", "None", 3], ["EU", "Gold", "NA"], ["", "Gold", 5]]
    text = "\n".join(",".join(map(str, row)) for row in rows)
    assert upload(workbook(data=rows) if as_workbook else text).values == {
        "zone": ["NA", "EU", None],
        "plan": ["None", "Gold", "Gold"],
        "n": [3, None, 5],
    }


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["true", "false", "NA"], None),
        (["Yes", "No", ""], ("No", "Yes")),
        (["Y", "N", "?"], ("N", "Y")),
        (["TRUE", "false", "n/a"], None),
    ],
)
def test_booleans_keep_their_words(upload, cells, words):
    result = upload.column(cells)
    assert result.values["x"] == [True, False, None]
    assert result.column("x").notation.booleans == words


@pytest.mark.parametrize(
    "cell",
    [
        *("13/01/2024", "1/13/2024", "13.01.2024", "13-01-24", "2024-01-13", "2024/1/13"),
        *("20240113T000000", "13 Jan 2024", "13-JAN-24", "January 13th, 2024", "2024年1月13日"),
        *("2024-01-13T00:00:00+02:00", "2024-01-13T00:00:00Z", "1/13/2024 12:00 AM"),
        *("Sat, 13 Jan 2024 00:00:00 GMT", "13JAN2024:00:00:00", "2024/01/13 12:00:00 AM EST"),
        *("2024/01/13 0:00:00 GMT+1", "2024/01/13 12:00:00 AM GMT+5:30"),
        *("2024-01-13 00:00:00 EST-05:00", "2024-01-13 00:00 JST", "2024-01-13 00:00:00 AEDT"),
        *("2024-01-13T00:00+01:00[Europe/Paris]", "2024-01-13 00:00:00 -0500 EST"),
        "Sat Jan 13 2024 00:00:00 GMT-0500 (Eastern Standard Time)",
    ],
)
def test_dates(upload, cell):
    result = upload.column([cell, cell])
    assert result.values["x"] == [datetime(2024, 1, 13)] * 2
    assert result.predict_json("x", cell, "2024-01-13") == [datetime(2024, 1, 13)] * 2


@pytest.mark.parametrize(
    ("text", "code", "option", "first"),
    [
        ('x,n\n"1,234",1\n"2,345",2\n', "ambiguous_numbers", {"decimal": ","}, 1.234),
        ("x;n\n1,234;1\n2,345;2\n", "ambiguous_numbers", {"decimal": "."}, 1234),
        ("x;n\n1.234;1\n2.345;2\n", "ambiguous_numbers", {"decimal": ","}, 1234),
        ("x\tn\n1.200\t1\n950\t2\n", "ambiguous_numbers", {"decimal": ","}, 1200),
        ("x,n\n1.200 €,1\n950 €,2\n", "ambiguous_numbers", {"decimal": "."}, 1.2),
        ("x\n01/02/2024\n", "ambiguous_dates", {"date_order": "dmy"}, datetime(2024, 2, 1)),
        (
            "x\n01/02/2024\n13/01/2024\n01/14/2024\n01/15/2024\n",
            "ambiguous_dates",
            {"date_order": "mdy"},
            datetime(2024, 1, 2),
        ),
    ],
)
def test_two_readings_are_refused_until_the_user_chooses(upload, text, code, option, first):
    with pytest.raises(InvalidInputError, match=f"Column 'x' holds .*{min(option)}=") as caught:
        upload(text)
    assert caught.value.code == code
    assert upload(text, **option).values["x"][0] == first


def test_other_columns_settle_an_ambiguity(upload):
    values = upload("a;b;c;d\n1.234;2,5;01/02/2024;13/02/2024\n").values
    assert (values["a"], values["c"]) == ([1234], [datetime(2024, 2, 1)])
    assert upload('km,price\n1.200,"3,50"\n950,"4,25"\n').values["km"] == [1200, 950]


def test_one_number_below_a_thousand_casts_doubt_on_many_with_points(upload):
    cells = [f"{1 + step / 100:.3f}" for step in range(800)]
    with pytest.raises(InvalidInputError, match="two readings"):
        upload.column([*cells[:333], "950", *cells[333:]])


def test_a_short_year_is_read_as_a_spreadsheet_does(upload):
    result = upload.column(["15-Mar-55", "02-Jul-49"])
    assert [day.year for day in result.values["x"]] == [1955, 2049]
    assert "1955" in result.warnings["short_years"]


@pytest.mark.parametrize(
    ("usual", "late", "kind", "first", "last"),
    [
        ("7", "2.5", "number", 7, 2.5),
        ("7", "n/a", "number", 7, None),
        ("7", "1.234,5", "number", 7, 1234.5),
        ("7", "007", "category", "7", "007"),
        ("", "word", "category", None, "word"),
        ("yes", "maybe", "category", "yes", "maybe"),
        ("1.234", "5,5", "number", 1234, 5.5),
        ("1/2/2024", "1/13/2024", "datetime", datetime(2024, 1, 2), datetime(2024, 1, 13)),
        ("1/2/2024", "13/1/2024", "datetime", datetime(2024, 2, 1), datetime(2024, 1, 13)),
    ],
)
def test_the_last_row_of_many_batches_counts(upload, as_large, usual, late, kind, first, last):
    with as_large(1000 * len(row := f"{usual};word\n")):
        result = upload(f"x;note\n{row * 3000}{late};end\n")
    values = result.table["x"]
    assert values.num_chunks > 2
    assert (result.types[0], len(values)) == (kind, 3001)
    assert (values[0].as_py(), values[-1].as_py()) == (first, last)


def test_one_ambiguous_number_among_many_is_not_overlooked(upload):
    with pytest.raises(InvalidInputError, match=r"'1\.200'"):
        upload("x;n\n" + "7;1\n" * 5000 + "1.200;1\n" + "7;1\n" * 5000)


@pytest.mark.parametrize("bad_cell", ["oops", "inf", "1e999", "about 5"])
def test_a_cell_that_fails_to_parse_is_missing_and_reported(upload, bad_cell):
    text = 'x,note\n1.5,"two\nlines"\n\n' + "".join(f"{x},a\n" for x in [bad_cell, *MEASUREMENTS])
    result = upload(text)
    assert result.values["x"][:3] == [1.5, None, 0.5]
    [warning] = result.column("x").warnings
    for part in ("'x'", "Row 1 (line 5)", repr(bad_cell), f"missing={bad_cell}", "type=x:category"):
        assert part in warning.message
    assert not upload(text, missing=[bad_cell]).warnings


def test_a_single_comma_does_not_turn_decimals_into_thousands(upload):
    with pytest.raises(InvalidInputError, match="two readings"):
        upload.column([*(f"{whole}.125" for whole in range(1, 60)), "1,5"])


def test_the_commoner_decimal_mark_wins(upload):
    result = upload.column(["1,5", "10,5", "1,25", *MEASUREMENTS])
    assert result.values["x"][:4] == [None, None, None, 0.5]


def test_a_repeated_placeholder_does_not_make_measurements_labels(upload):
    result = upload.column(MEASUREMENTS + ["unknown"] * 30)
    assert (result.types[0], result.column("x").missing) == ("number", 30)


def test_a_mixed_column_is_labels_with_a_warning(upload):
    result = upload.column(MEASUREMENTS + [f"PC {number}" for number in range(15)])
    assert result.types[0] == "text"
    assert "type=x:number" in result.warnings["mixed_column"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["007", "8"], {"type": ["x:number"]}, [7, 8]),
        (["1", "2.0"], {"type": ["x:category"]}, ["1", "2"]),
        (["1.0", "NA"], {"type": ["*:text"]}, ["1.0", "NA"]),
        (["0", "1"], {"type": ["*:text", "x:boolean"]}, [False, True]),
        (["20240113"], {"type": ["x:datetime"]}, [datetime(2024, 1, 13)]),
        (["2024013"], {"date_format": "%Y%j"}, [datetime(2024, 1, 13)]),
        (["24/01/13"], {"date_order": "ymd"}, [datetime(2024, 1, 13)]),
        (["1,234"], {"thousands": ","}, [1234]),
        (["-200,0", "-200", "1,5"], {"missing": ["-200"]}, [None, None, 1.5]),
        (["?", "a"], {"missing": ["?"]}, [None, "a"]),
    ],
)
def test_overrides(upload, cells, options, expected):
    assert upload.column(cells, **options).values["x"] == expected


def test_an_override_for_a_misspelt_column_names_the_nearest(upload):
    with pytest.raises(InvalidInputError, match="Try 'price'"):
        upload("price,n\n1,2\n", type=["prize:number"])
