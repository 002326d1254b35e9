"""What particular programs add to a table, or keep outside its cells."""

import io
from datetime import datetime
from uuid import UUID

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from models.errors import InvalidInputError
from tests.ingest.uploads import parquet, workbook

CLEAN = {"x": [1.5, 2.5, 4], "y": [3, 5, 8]}


def saved(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "# x y z\n1.5 3 0\n2.5 5 0\n4 8 1\n",
        "| x | y |\n|--:|:---|\n| 1.5 | 3 |\n| 2.5 | 5 |\n| 4 | 8 |\n",
        "  x  | y | z\n-----+---+---\n 1.5 | 3 | a\n 2.5 | 5 | b\n   4 | 8 | c\n(3 rows)\n",
        "+---+---+\n| x | y |\n+---+---+\n| 1.5 | 3 |\n| 2.5 | 5 |\n| 4 | 8 |\n+---+---+\n",
        'x,y,z\nHow far?,How many?,Why?\n{"ImportId":1},{"ImportId":2},{"ImportId":3}\n'
        "1.5,3,a\n2.5,5,b\n4,8,c\n",
        "x,y\nvolts,counts\nAvg,Smp\n1.5,3\n2.5,5\n4,8\n",
        "latitude,longitude,height\n52.5,13.4,38\n\nx,y,z\n1.5,3,0\n2.5,5,0\n4,8,1\n",
    ],
    ids=["numpy", "markdown", "psql", "mysql", "qualtrics", "logger", "weather"],
)
def test_rules_and_subheaders_are_no_part_of_a_table(upload, text):
    result = upload(text)
    assert {name: result.values[name] for name in CLEAN} == CLEAN
    assert result.predict(text, list(CLEAN)) == CLEAN


def test_a_first_row_of_dashes_is_data_if_dashes_come_again(upload):
    assert upload("x,y\n---,---\n1,---\n2,3\n4,5\n").predict("x,y\n---,---\n1,---\n2,3\n") == {
        "x": [None, 1, 2],
        "y": [None, None, 3],
    }


def test_a_column_may_be_named_like_a_comment(upload):
    assert upload("#,name,note\n1,Ann\n2,Bo\n").values["name"] == ["Ann", "Bo"]


def test_pandas_default_names_are_a_header(upload):
    assert upload(",0,1\n0,5,6\n1,7,8\n").values == {"column_1": [0, 1], "0": [5, 7], "1": [6, 8]}


@pytest.mark.parametrize("engine", ["openpyxl", "odf"])
@pytest.mark.parametrize("start", [0, 2])
def test_a_merged_label_belongs_to_each_of_its_rows(upload, engine, start):
    columns = {"region": list("EEWWNN"), "k": [1, 2] * 3, "y": [5, None, 7, 8, 9, 4]}
    frame = pd.DataFrame(columns).set_index(["region", "k"])
    result = upload(content := saved(frame.to_excel, engine=engine, startrow=start, startcol=start))
    assert result.values == result.predict(content) == columns


@pytest.mark.parametrize(
    ("rows", "merges", "expected"),
    [
        (
            [["Report"], ["Region", "Sales"], [None, 2022, 2023], ["E", 1, 2]],
            ["A1:C1", "A2:A3", "B2:C2"],
            {"Region": ["E"], "Sales 2022": [1], "Sales 2023": [2]},
        ),
        (
            [["n", "Name"], [1, "Ann", "Lee"]],
            ["B1:C1"],
            {"n": [1], "Name": ["Ann"], "column_3": ["Lee"]},
        ),
        ([[None, "Report"], ["n", "a", "b"], [1, 2, 3]], ["B1:C1"], {"n": [1], "a": [2], "b": [3]}),
        (
            [[None, "A", None, "B"], ["n", "x", "y", "x", "y"], [1, 2, 3, 4, 5]],
            ["B1:C1", "D1:E1"],
            {"n": [1], "A x": [2], "A y": [3], "B x": [4], "B y": [5]},
        ),
        ([["a", "b"], [], [1, 2]], ["A1:A2", "B1:B2"], {"a": [1], "b": [2]}),
        (
            [["Region", "Size"], [None, "(kg)"], ["E", 1], ["W", 2]],
            ["A1:A2"],
            {"Region": ["E", "W"], "Size": [1, 2]},
        ),
    ],
)
def test_merged_headings(upload, rows, merges, expected):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    result = upload(content := saved(book.save))
    assert result.values == result.predict(content) == expected


def test_a_workbooks_blank_row_gets_a_prediction_as_in_text(upload):
    content, model = workbook(data=[["a", "b"], [1, 2], [], [3, 4]]), upload("a,b\n1,2\n")
    assert model.predict(content) == model.predict("a,b\n1,2\n,\n3,4\n")
    assert model.predict(content)["a"] == [1, None, 3]


def test_a_workbooks_fraction_is_not_taken_for_a_percentage(upload):
    model = upload("rate,n\n18%,1\n")
    with pytest.raises(InvalidInputError, match="stores 50% as that number"):
        model.predict(workbook(data=[["rate", "n"], [0.5, 1]]))
    for cell in (50, "50%"):
        assert model.predict(workbook(data=[["rate", "n"], [cell, 1]]))["rate"] == [50]


@pytest.mark.parametrize("form", ["to_parquet", "to_feather"])
def test_pandas_ranges_periods_and_durations(upload, form):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2020-01", None], freq="M"),
            "coarse": pd.to_timedelta([90, 1], "s").as_unit("s"),
            "fine": pd.to_timedelta([90, 0.5], "s").as_unit("ns"),
        },
        index=pd.RangeIndex(1990, 2000, 5, name="year"),
    )
    assert upload(saved(getattr(frame, form))).values == {
        "year": [1990, 1995],
        "month": [datetime(2020, 1, 1), None],
        "coarse": [90, 1],
        "fine": [90, 0.5],
    }


def test_a_range_is_not_laid_over_other_rows(upload):
    frame = pd.DataFrame({"x": [5, 6, 7]}, pd.RangeIndex(1990, 1993, name="year"))
    assert upload(parquet(pa.Table.from_pandas(frame)[1:])).values == {"x": [6, 7]}


def test_sparks_far_dates_and_uuids(upload):
    columns = {"end": [datetime(9999, 12, 31)], "key": pa.array([UUID(int=7).bytes], pa.uuid())}
    values = upload(parquet(columns, use_deprecated_int96_timestamps=True)).values
    assert values == {"end": columns["end"], "key": [str(UUID(int=7))]}
