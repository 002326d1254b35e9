"""One set of casting rules: every way in gives a table's cells the same values."""

import csv
import io
import math
from datetime import datetime
from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import InvalidInputError
from service.ingest import (
    Limits,
    ReadOptions,
    TrainedLevels,
    cast_json,
    read_columns,
    recast,
    upload_options,
)
from service.predictions.json_input import JsonReader
from tests.ingest.uploads import Uploader

# The first row leaves no doubt about any column's type or notation.
FIRST_ROW = {"size": 1234.5, "count": 7, "open": True, "day": datetime(2024, 1, 13), "kind": "a b"}
ROWS = st.fixed_dictionaries(
    {
        "size": st.none() | st.integers(-(10**7), 10**7).map(lambda cents: cents / 100),
        "count": st.sampled_from([0, 1, 2, -200, 10**6]),
        "open": st.none() | st.booleans(),
        "day": st.none() | st.dates(datetime(1950, 1, 1).date()),
        "kind": st.sampled_from([None, "NA", " a b ", "2", "2.0", "é", "e\u0301"]),
    }
)
STYLES = st.builds(
    SimpleNamespace,
    marks=st.sampled_from([{}, str.maketrans(".,", ",.")]),
    booleans=st.sampled_from([("false", "true"), ("No", "Yes"), ("nein", "ja")]),
    dates=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]),
)


def as_cell(value, style):
    if isinstance(value, bool):
        return style.booleans[value]
    if isinstance(value, float):
        return f"{value:,.2f}".translate(style.marks)
    if hasattr(value, "strftime"):
        return value.strftime(style.dates)
    return "" if value is None else str(value)


def as_plain_json(value):
    return value.isoformat() if hasattr(value, "isoformat") else value


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, FIRST_ROW, delimiter=";")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def json_reader(uploaded):
    """The reader of a model that has every column as an input, and has seen every level."""
    columns = uploaded.summary.columns
    levels = {
        column.name: dict.fromkeys(uploaded.values[column.name])
        for column in columns
        if column.type in ("category", "boolean")
    }
    return JsonReader(SimpleNamespace(inputs=columns, known_levels=levels), math.inf)


def read_json(uploaded, rows=None, columns=None):
    cells = json_reader(uploaded).read(rows, columns, None).cells
    names = [column.name for column in uploaded.summary.columns if column.type == "number"]
    numbers = [pa.array(values, from_pandas=True) for values in cells.numbers.T]
    return pa.table(dict(zip(names, numbers, strict=True)) | cells.others).to_pydict()


@settings(max_examples=60)
@given(rows=st.lists(ROWS, max_size=6), copies=st.sampled_from([1, 40]), style=STYLES)
def test_uploads_files_json_and_stored_columns_agree(tmp_path_factory, rows, copies, style):
    rows = [FIRST_ROW, *rows] * copies  # Long columns take the vectorised paths.
    cells = [{name: as_cell(value, style) for name, value in row.items()} for row in rows]
    plain = [{name: as_plain_json(value) for name, value in row.items()} for row in rows]
    upload = Uploader(tmp_path_factory.getbasetemp())
    uploaded = upload(as_csv(cells), missing=["-200"], footer=False)
    expected = uploaded.values
    assert expected["size"] == [row["size"] for row in rows]

    assert uploaded.predict(as_csv(cells), footer=False) == expected
    for sent in (cells, plain):
        columns = {name: [row[name] for row in sent] for name in FIRST_ROW}
        assert read_json(uploaded, rows=sent) == expected
        assert read_json(uploaded, columns=columns) == expected
        for name, values in columns.items():  # with no fast path
            assert cast_json(values, uploaded.column(name)).to_pylist() == expected[name]
    as_text = upload(as_csv(cells), type=["*:text"], footer=False)
    for name in FIRST_ROW:
        stored = recast(as_text.table[name], as_text.column(name), uploaded.column(name))
        assert stored.to_pylist() == expected[name]


@pytest.mark.parametrize("length", [1, 2, 500])
@pytest.mark.parametrize("other", [2.5, 1, None])
@pytest.mark.parametrize("boolean", [True, False])
def test_the_fast_path_takes_no_boolean_for_a_number(upload, length, other, boolean):
    uploaded = upload("a,b\n1.5,2\n2.5,3\n")
    columns = {"a": [1.5] * length, "b": [other] * (length - 1) + [boolean]}
    rows = [{"a": 1.5, "b": value} for value in columns["b"]]
    for request in ({"rows": rows}, {"columns": columns}):
        with pytest.raises(InvalidInputError) as caught:
            read_json(uploaded, **request)
        [error] = caught.value.errors
        assert (error.row, error.column) == (length - 1, "b")


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["female", "Male", None], ["female", "Male", None, "other"]),
        (["female", "Male", "MALE"], ["FEMALE", "male", None, "other"]),
    ],
)
def test_letter_case_is_ignored_unless_it_tells_two_levels_apart(levels, expected):
    values = pa.array(["FEMALE", "male", None, "other"])
    assert TrainedLevels(levels).match(values).to_pylist() == expected


def test_a_typed_file_records_the_options_of_its_upload(upload):
    options = {"decimal": ",", "missing": ["-200"], "footer": False}
    assert upload_options(upload("a\n1\n", **options).table) == ReadOptions(**options)
    assert upload_options(upload("a\n1\n").table) == ReadOptions()
    assert upload_options(pa.table({"a": [1]})) is None


def test_a_file_read_by_way_of_the_disk_has_the_same_values(upload, as_large, tmp_path):
    text = "a,b\n" + "1.5,x\n,\n2,y\n" * 200 + "3,z\n700,Total\n"
    uploaded = upload(text)
    summary = uploaded.summary
    arguments = (tmp_path / "upload", summary.columns, ReadOptions(), Limits(), summary.parsing)
    with as_large(250):
        in_memory, _ = read_columns(*arguments)
        on_disk, _ = read_columns(*arguments, on_disk=True)
    assert on_disk.equals(in_memory)
    assert on_disk["a"].num_chunks > 2
