"""Input for predictions, read with the types of training."""

from datetime import datetime

import pytest

from models.errors import InvalidInputError
from tests.ingest.uploads import parquet, workbook

GERMAN = "price;day;zip;ok\n1.234,5;13/01/2024;00742;ja\n2.000;01/02/2024;2;nein\n"
PLAIN = "a,b,c\n1.5,2,x\n2.5,3,y\n"
ROW = {"price": [2000], "day": [datetime(2024, 2, 1)], "zip": ["2"], "ok": [False]}


@pytest.mark.parametrize(
    "content",
    [
        "price;day;zip;ok\n2.000;01/02/2024;2;nein\n",
        "price,day,zip,ok\n2000.0,2024-02-01,2.0,false\n",
        "extra, OK ,zip,day,price\nx,0,2,1 Feb 2024,2e3\n",
        '[{"price": 2000, "day": "2024-02-01", "zip": 2, "ok": false}]',
        parquet(ROW | {"zip": [2.0]}),
        workbook(data=[list(ROW), [values[0] for values in ROW.values()]]),
    ],
    ids=range(6),
)
def test_one_row_alone_is_read_as_in_training(upload, content):
    assert upload(GERMAN).predict(content) == ROW


@pytest.mark.parametrize(
    ("training", "content", "expected"),
    [
        ("x;y\n1.234,5;1\n", "x;y\n1.234;1\n", 1234),
        ("x;y\n1.234,5;1\n", "x,y\n1.234,1\n", 1.234),
        ("x;y\n1.234,5;1,5\n", "x;y\n1.234;1.5\n", 1.234),
        ("x;y\n1.234,5;1\n", '{"x": 1.234, "y": 1}', 1.234),
        ("x;y\n1.234,5;1\n", "x\n1.234\n", None),
        ("x;y\n1.234,5;1\n", "x\ty\n1.234\t1\n", None),
        ("x,y\n1.5,1\n", "x,y\n1'200,1\n", 1200),
        ("x,y\n1.5,1\n", "x,y\n1 200,1\n", 1200),
        ("x;y\n1,5;1\n", "x\n1,234\n", 1.234),
        ("x;y\n1,5;1\n", 'x,y\n"1,234",1\n', None),
        ('x,y\n"1,234.5",1\n', 'x,y\n"1,234",1\n', 1234),
        ('x,y\n"1,234.5",1\n', "x;y\n1,234;1\n", None),
        ("x,y\n1.5,1\n", "x;y\n1,5;1\n", 1.5),
        ("x,y\n1.5,1\n", 'x,y\n"1,234",1\n', None),
        ("x,y\n1.5,1\n", 'x,y\n1.234,1\n"1,5",1\n', None),
    ],
)
def test_conflicting_notations_are_settled_or_refused(upload, training, content, expected):
    model = upload(training)
    features = ["x", "y"] if "y" in content else ["x"]
    if expected is None:
        with pytest.raises(InvalidInputError, match="two readings"):
            model.predict(content, features)
    else:
        assert model.predict(content, features)["x"] == [expected]


def test_dates_in_a_new_order_need_evidence_or_an_override(upload):
    model = upload("day\n2024-01-13\n")
    assert model.predict("day\n01/02/2024\n13/02/2024\n")["day"][0] == datetime(2024, 2, 1)
    assert model.predict("day\n01/02/2024\n", date_order="mdy")["day"] == [datetime(2024, 1, 2)]
    with pytest.raises(InvalidInputError, match="date_order"):
        model.predict("day\n01/02/2024\n")


def test_bare_numbers_may_come_back_with_a_currency_or_the_unit_in_their_name(upload):
    model = upload("price,length_mm\n1.5,2.5\n")
    values = model.predict('price,length_mm\n"$1,200.50",3 mm\n')
    assert values == {"price": [1200.5], "length_mm": [3]}
    assert model.predict_json("price", "$5") == model.predict_json("length_mm", "5 mm") == [5]
    for rows in ("5%,3\n", "5,3 cm\n", "$5,3\n€5,3\n"):
        with pytest.raises(InvalidInputError, match="cannot be read as in training"):
            model.predict("price,length_mm\n" + rows)


def test_a_percent_sign_is_not_read_into_bare_numbers_whatever_their_name(upload):
    with pytest.raises(InvalidInputError, match=r"'3\.5%'"):
        upload("Growth %,n\n0.035,1\n").predict("Growth %,n\n3.5%,1\n")


def test_a_month_first_model_does_not_turn_a_date_with_points(upload):
    model = upload("day\n1/13/2024\n")
    with pytest.raises(InvalidInputError, match="date_order"):
        model.predict("day\n03.02.2024\n")
    assert model.predict("day\n3/2/2024 1:00:00.5\n")["day"][0].month == 3


def test_only_wholly_empty_lines_are_dropped(upload):
    values = upload(PLAIN).predict("a,b,c\n,,\n\n1,2,x\n  \nNA,,\n,,\n", ["a"])
    assert values == {"a": [None, 1, None, None]}
    assert upload(PLAIN).predict('[{}, {"a": 1}]', ["a"]) == {"a": [None, 1]}


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n,per day,\n1,2,x\n3,4,y\n",
        "a,b,c\nkg,[s],\n1,2,x\n3,4,y\n",
        "a,b,c\n-,-,\n1,2,x\n3,4,y\n",
        "a,b,c\n1,2,x\n3,4,y\n,6,Total\n\nSource: a survey\n",
    ],
)
def test_units_and_totals_get_no_prediction_though_training_had_none(upload, text):
    assert upload(PLAIN).predict(text, ["a", "c"]) == {"a": [1, 3], "c": ["x", "y"]}


def test_rows_that_only_look_like_units_or_totals_are_not_dropped(upload):
    model = upload(PLAIN)
    assert model.predict("a,b,c\n-,,\n1,2,x\n3,4,y\n5,7,Total\n")["a"] == [None, 1, 3, 5]
    assert model.predict("a,b,c\n-,-,\n1,-,x\n3,4,y\n")["a"] == [None, 1, 3]
    with pytest.raises(InvalidInputError, match="'abc'"):
        model.predict("a,b,c\nabc,def,\n1,2,x\n3,4,y\n")


def test_a_name_may_be_written_as_words(upload):
    model = upload("floor_area,n\n1.5,2\n")
    assert model.predict("n,Floor Area\n3,4.5\n") == {"floor_area": [4.5], "n": [3]}


def test_a_spreadsheets_day_numbers_are_dates_where_dates_are_expected(upload):
    text, expected = "day\n45304\n45304.75\n", [datetime(2024, 1, 13), datetime(2024, 1, 13, 18)]
    assert upload("day\n2024-01-13\n").predict(text)["day"] == expected
    assert upload(text, type=["day:datetime"]).values["day"] == expected


def test_a_model_of_a_headerless_file_takes_headerless_rows(upload):
    model = upload("red,1.5,7\nblue,2.5,8\n")
    features = ["column_2", "column_1"]
    expected = {"column_2": [None, 3], "column_1": ["green", "red"]}
    for text in ("green,,\nred,3,9\n", "green,\nred,3\n", "column_1,column_2\ngreen,\nred,3\n"):
        assert model.predict(text, features) == expected
    with pytest.raises(InvalidInputError, match="these have 4"):
        model.predict("0,red,3,9\n", features)


def test_absent_features_are_named(upload):
    with pytest.raises(InvalidInputError, match="'a', 'c'") as caught:
        upload(PLAIN).predict("b,d\n1,2\n")
    assert caught.value.code == "missing_features"


@pytest.mark.parametrize("text", ["a,b,c\n1,2,x\n2,y\n", "a\tb\tc\n\n1\t2\t3\tx\n"])
def test_a_row_too_short_or_too_long_is_refused(upload, text):
    with pytest.raises(InvalidInputError, match=r"[Ll]ine 3"):
        upload(PLAIN).predict(text)


def test_an_unreadable_cell_is_located(upload):
    with pytest.raises(InvalidInputError, match="line 4") as caught:
        upload(PLAIN).predict("a,b,c\n1,2,x\n\n2,abc,y\n")
    [error] = caught.value.errors
    assert (caught.value.code, error.row, error.column, error.value) == (
        *("invalid_values", 1, "b", "abc"),
    )


def test_what_was_missing_in_training_is_missing_again(upload):
    text = "x\n1.5\n2.5\n-200\noops\n3.5\n"
    model = upload(text, missing=["-200"])
    assert model.predict(text) == model.values
    assert model.column("x").notation.missing_numbers == (-200,)
    assert model.predict_json("x", -200.0, "-2e2", "oops", "NA") == [None] * 4


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("price", [2, 2.0, "2", " 2.0 ", "2,0"], 2),
        ("price", [1.234, "1,234", "1.2340"], 1.234),
        ("price", [None, "", " ", "n/a"], None),
        ("zip", [2, 2.0, "2", "2.0"], "2"),
        ("zip", ["00742"], "00742"),
        ("ok", [True, 1, 1.0, "1", "Yes", "JA"], True),
        ("day", ["01/02/2024", "2024-02-01", "2024-02-01T00:00+01:00"], datetime(2024, 2, 1)),
    ],
)
def test_json_values(upload, name, values, expected):
    model, texts = upload(GERMAN), [value for value in values if isinstance(value, str)] * 32
    for given in (values, texts):  # Many strings are read in bulk.
        assert model.predict_json(name, *given) == [expected] * len(given)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("price", value) for value in ("abc", True, [1], "inf", 10**400, "5%", "1.234")),
        *(("zip", {"a": 1}), ("ok", 2), ("day", "01/13/2024"), ("day", 5)),
    ],
    ids=range(11),
)
def test_unreadable_json_values_are_located(upload, name, value):
    with pytest.raises(InvalidInputError) as caught:
        upload(GERMAN).predict_json(name, None, value)
    [error] = caught.value.errors
    assert (caught.value.code, error.row, error.column) == ("invalid_values", 1, name)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n-,-\n1,2\n3,4\n", {"a": [None, 1, 3], "b": [None, 2, 4]}),
        ('{"a": 3, "b": 9, "items": [{"sku": "x"}, {"sku": "y"}]}', {"a": [3], "b": [9]}),
    ],
)
def test_a_row_is_not_taken_for_units_or_for_a_wrapper(upload, content, expected):
    assert upload("a,b\n1.5,2\n-,3\n4,5\n").predict(content) == expected


def test_a_legacy_encoding_is_that_of_training(upload):
    trained = upload("city,n\n高雄,1\n台北,2\n".encode("big5"), encoding="big5")
    assert trained.predict("city,n\n高雄,1\n".encode("big5"))["city"] == ["高雄"]
