"""Totals and notes below a table."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ingest.uploads import Uploader, workbook

BODY = "region,units,price\nN,10,1.5\nS,20,2.5\nE,30,3.5\nW,25,4.5\n"


def as_workbook(text):
    return workbook(data=list(csv.reader(text.splitlines())))


@pytest.mark.parametrize("write", [str, as_workbook])
@pytest.mark.parametrize(
    "footer",
    [
        *(f"{label},85,\n" for label in ("Total sales", "Total général", "Gesamtergebnis", "All")),
        ",85,12\n",
        "Total,85,12\nAverage,21.25,3\nMax,30,4.5\n",
        "Total,85,12\n,,\nSource: Finance,,\n",
        "Total,85,12\nFinance,,\n",
        ",,\nNotes,,\nProvisional,,\n",
        ",,\nLast Updated: 2024,,\n",
    ],
)
def test_a_footer_is_left_out_of_training_and_of_predictions(upload, footer, write):
    clean, result = upload(BODY), upload(content := write(BODY + footer))
    assert result.values == clean.predict(content) == clean.values
    assert "footer=false" in result.warnings["footer_rows"]
    assert upload(content, footer=False).summary.rows > 4
    assert len(clean.predict(content, ["region"], footer=False)["region"]) > 4


@pytest.mark.parametrize(
    "text",
    [
        BODY + "Max,30,4.5\n",
        BODY + "Total Energies,70,9\n",
        BODY + ",900,800\n",
        BODY + "North of the river,,\n",
        "condition,year\nGood,2019\nPoor,2021\nAverage,2020\nAverage,2020\n",
        "name,age,kids\nAnn,30,1\nBob,41,1\nAll,25,2\n",
        "name,age,visits\na,31,1\nb,45,1\nc,28,1\nd,52,3\n",
        BODY + "*NSYNC,,\n",
        "x,y\n1,2\n2,4\n3,6\n",
        "x,y\n" + "".join(f"{x},{2**x}\n" for x in range(20)),
        "a,b,c\n1,5,2\n1,3,9\n1,4,2\n0,6,1\n3,5,7\n",
    ],
)
def test_data_that_resembles_a_footer_stays(upload, text):
    result = upload(text)
    assert result.summary.rows == len(text.splitlines()) - 1
    assert result.predict(text) == result.values


@given(st.lists(st.tuples(st.integers(50, 99), st.integers(50, 99)), min_size=5, max_size=40))
def test_a_bare_sum_is_found_under_any_rows(tmp_path_factory, rows):
    text = "".join(f"{a},{b}\n" for a, b in [("a", "b"), *rows, map(sum, zip(*rows, strict=True))])
    assert Uploader(tmp_path_factory.getbasetemp())(text).summary.rows == len(rows)


def test_a_total_in_any_language_is_known_by_its_sums(upload):
    result = upload(text := BODY + "Yhteensä,85,12\n")
    assert result.values == result.predict(text) == upload(BODY).values


def test_a_total_adds_up_many_batches(upload, as_large):
    text = "region,units,price\n" + "N,2,1.5\n" * 3000 + ",6000,4500\n"
    with as_large(8000):
        result = upload(text)
        assert result.summary.rows == len(result.predict(text)["units"]) == 3000
    assert result.table["units"].num_chunks > 2


def test_totals_among_the_rows_are_reported(upload):
    result = upload(BODY.replace("E,", "Subtotal,30,4\nE,"))
    assert "'Subtotal'" in result.warnings["suspected_totals"]
