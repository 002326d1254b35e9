"""Formats other than delimited text, files that are no tables, and limits."""

import gzip
import io
import json
import pickle
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pydantic import ValidationError

from models.errors import GradfitError, TooLargeError
from service.ingest import Limits, ReadOptions
from service.ingest.formats.json import stream
from tests.ingest.uploads import arrow, parquet, workbook

COLUMNS = {
    "zip": ["00742", "0742", None],
    "size": [1.234, None, 2.5],
    "sold": [True, False, True],
    "day": [datetime(2024, 1, 2), datetime(2024, 3, 4, 5, 6), None],
}
ROWS = [list(COLUMNS), *map(list, zip(*COLUMNS.values(), strict=True))]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS[1:]]
FILES = {
    "xlsx": workbook(data=ROWS),
    "xlsx titled": workbook(notes=[["See overleaf"]], data=[["Sales"], [], *ROWS]),
    "ods": workbook("odf", data=ROWS),
    "parquet": parquet(COLUMNS),
    "arrow": arrow(COLUMNS),
    "arrow stream": arrow(COLUMNS, pa.ipc.new_stream, "lz4"),
    "json": json.dumps(RECORDS, default=str, indent=1).encode(),
    "json wrapped": json.dumps({"count": 3, "data": RECORDS}, default=str).encode(),
    "json columns": json.dumps(COLUMNS, default=str).encode(),
    "jsonl": "\n".join(json.dumps(record, default=str) for record in RECORDS).encode(),
    "csv": b"zip,size,sold,day\n00742,1.234,true,2024-01-02\n"
    b"0742,,false,2024-03-04 05:06\n,2.5,true,",
}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_table(upload, name, compressed):
    content = gzip.compress(FILES[name]) if compressed else FILES[name]
    result = upload(content)
    assert result.values == COLUMNS
    assert result.summary.parsing.format == name.split()[0]
    assert upload(FILES["csv"]).predict(content) == COLUMNS
    assert {path.name for path in upload.folder.iterdir()} == {"upload", "table.arrow"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([1.0, float("nan"), float("inf")]), [1, None, None]),
        (pa.array([2**53 + 1, 1, 2]), ["9007199254740993", "1", "2"]),
        (pa.array([Decimal("1.234")] * 3), [1.234] * 3),
        (pa.array(["a", " b", ""]).dictionary_encode(), ["a", "b", None]),
        (pa.array([date(2024, 1, 2)] * 3), [datetime(2024, 1, 2)] * 3),
        (
            pa.array([datetime(2024, 1, 2, tzinfo=UTC)] * 3, pa.timestamp("ns", "Asia/Tokyo")),
            [datetime(2024, 1, 2, 9)] * 3,
        ),
        (pa.array([[1], [2, 3], None]), ["[1]", "[2, 3]", None]),
        (pa.nulls(3), [None] * 3),
    ],
)
@pytest.mark.parametrize("write", [parquet, arrow])
def test_arrow_types(upload, write, values, expected):
    assert upload(write({"x": values, "n": [1, 2, 3]})).values["x"] == expected


def test_numbers_stored_as_text_follow_their_neighbours(upload):
    content = workbook(data=[["a", "b"], ["1,234.5", "12,000"], [2.5, 3]])
    assert upload(content).values == {"a": [1234.5, 2.5], "b": [12_000, 3]}
    content = workbook(data=[["a", "b"], ["1,234", 1.234], ["2,345", 2.5]])
    assert upload(content, decimal=",").values == {"a": [1.234, 2.345], "b": [1.234, 2.5]}


def test_json_records_may_differ_in_their_keys_and_outgrow_the_buffer(upload, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_CHARACTERS", 1000)
    records = [{"a": 1, "b": "x" * 100}] * 50 + [{"c": "x\ud800", "a": 2}]
    table = upload(json.dumps(records)).table
    assert table[-1:].to_pylist() == [{"a": 2, "b": None, "c": "x?"}]
    assert len(table) == 51


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("columns", [{"a": [1.5, 2], "b": [3, 4]}, {"a": [1, 2], "b": ["x", None]}])
def test_the_json_of_pandas(upload, orient, columns):
    values = upload(pd.DataFrame(columns, index=[7, 3]).to_json(orient=orient)).values
    assert {name: values[name] for name in values.keys() - {"index"}} == columns


def test_labelled_json_keeps_its_labels_or_is_refused_if_they_may_be_names(upload):
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}, index=["p", "q"])
    assert upload(frame.to_json()).values == {"column_1": ["p", "q"], **frame.to_dict("list")}
    with pytest.raises(GradfitError, match="columns or rows"):
        upload(frame.assign(b=3).to_json())


@pytest.mark.parametrize("late", [2.5, "n/a", 10**25, True])
def test_a_json_column_may_change_its_type_late(upload, monkeypatch, late):
    monkeypatch.setattr(stream, "BLOCK_CHARACTERS", 100)
    cells = [*range(40), late, 7]
    text = "".join(json.dumps({"x": cell, "n": 1}) + "\n" for cell in cells)
    twin = upload.column(json.dumps(cell).strip('"') for cell in cells)
    assert upload(text).values == twin.values


@pytest.mark.parametrize("sheet", ["second", "2"])
def test_a_sheet_can_be_chosen(upload, sheet):
    content = workbook(first=[["a", "b"], [1, 2]], second=[["c", "d"], [3, 4]])
    assert "'second'" in upload(content).warnings["several_sheets"]
    assert upload(content, sheet=sheet).values == {"c": [3], "d": [4]}
    with pytest.raises(GradfitError, match="'first', 'second'"):
        upload(content, sheet="third")


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edited(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return zipped({name: archive.read(name).replace(old, new) for name in archive.namelist()})


REFUSED = [
    (b"", "empty_file"),
    (b"\xef\xbb\xbf \n\n", "empty_file"),
    (b"a,b\n", "no_rows"),
    (b"a,b\n,\n", "no_rows"),
    (b"[]", "no_rows"),
    (parquet({"a": pa.array([], pa.int8())}), "no_rows"),
    (b"%PDF-1.7\n1 0 obj", "unsupported_format"),
    (pickle.dumps({"a": [1]}), "unsupported_format"),
    (b"<!DOCTYPE html><p>Sign in</p>", "unsupported_format"),
    (bytes(range(256)) * 4, "unsupported_format"),
    (zipped({"table.csv": "a\n1\n"}), "unsupported_format"),
    (FILES["xlsx"][:-200], "damaged_file"),
    (FILES["parquet"][:-20], "damaged_file"),
    (FILES["arrow"][:-20], "damaged_file"),
    (gzip.compress(FILES["csv"])[:-10], "damaged_file"),
    (FILES["json"][:-3], "invalid_json"),
    (FILES["jsonl"][:-3], "invalid_json"),
    (b"[[1, 2], [3, 4]]", "invalid_json"),
    ("a,b\né,1\n".encode() + b"x,1\n" * 30_000 + b"\xe9,1\n", "wrong_encoding"),
]


@pytest.mark.parametrize(("content", "code"), REFUSED, ids=[code for _, code in REFUSED])
def test_a_refusal_names_its_cause_and_leaves_nothing(upload, content, code):
    with pytest.raises(GradfitError) as caught:
        upload(content)
    assert pickle.loads(pickle.dumps(caught.value)).code == code
    assert [path.name for path in upload.folder.iterdir()] == ["upload"]


LONG_REPEATS = pa.DictionaryArray.from_arrays([0] * 5_000, ["x" * 900])
REPEATED_ROW = b'<table:table-row table:number-rows-repeated="100000">'
SHARED_STRINGS = zipped(
    {
        "xl/sharedStrings.xml": f"<si><t>{'x' * 900}</t></si>",
        "xl/worksheets/sheet1.xml": '<c t="s"><v>0</v></c>' * 5_000,
    }
)
TOO_LARGE = {
    "gzip": (gzip.compress(b"1,2\n" * 500_000), "decoded_too_large"),
    "workbook": (edited(FILES["xlsx"], b"<row ", b" " * 400_000 + b"<row "), "decoded_too_large"),
    "far cell": (edited(FILES["xlsx"], b'r="C4"', b'r="XFD1048576"'), "decoded_too_large"),
    "shared strings": (SHARED_STRINGS, "decoded_too_large"),
    "repeated rows": (
        edited(FILES["ods"], b"<table:table-row>", REPEATED_ROW),
        "decoded_too_large",
    ),
    "parquet": (parquet({"a": [0] * 500_000}), "decoded_too_large"),
    "parquet strings": (parquet({"a": LONG_REPEATS}, store_schema=False), "decoded_too_large"),
    "arrow": (arrow({"a": [0] * 500_000}, compression="zstd"), "decoded_too_large"),
    "arrow strings": (arrow({"a": LONG_REPEATS}), "decoded_too_large"),
    "wide csv": ("a," * 60 + "b\n" + "1," * 60 + "2\n", "too_many_columns"),
    "wide json": (json.dumps([{f"k{at}": 1} for at in range(60)]), "too_many_columns"),
    "long cell": ("a,b\n1," + "x" * 2_000 + "\n", "cell_too_large"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_limits(upload, name):
    content, code = TOO_LARGE[name]
    with pytest.raises(TooLargeError) as caught:
        upload(content, Limits(max_decoded_bytes=10**6, max_columns=50, max_cell_bytes=1_000))
    assert caught.value.code == code
    assert [path.name for path in upload.folder.iterdir()] == ["upload"]


def test_empty_lines_cannot_swell_a_wide_table(upload):
    with pytest.raises(TooLargeError):
        upload("a," * 5_000 + "b\n" + "1," * 5_000 + "2\n" + "\n" * 100_000)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"delimiter": "::"},
        {"delimiter": "none"},
        {"delimiter": ";", "quote": ";"},
        {"decimal": ",", "thousands": ","},
        {"date_format": "%Q"},
        {"type": ["price"]},
        {"type": ["price:float"]},
        {"missing": ["\0"]},
        {"seperator": ";"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValidationError):
        ReadOptions(**options)


@pytest.mark.parametrize("options", [{}, {"decimal": ","}], ids=str)
def test_a_workbooks_stored_numbers_ignore_the_decimal_commas_of_its_text(upload, options):
    rows = [["text", "stored"], ["1,5", 1.234], ["2,5", 2.345], ["3,5", 7]]
    values = upload(workbook(data=rows), **options).values
    assert values == {"text": [1.5, 2.5, 3.5], "stored": [1.234, 2.345, 7]}


def test_a_word_where_a_tar_file_has_its_mark_is_text(upload):
    assert upload("a,b\n" + "x" * 250 + ",_mustard\ny,z\n").values["b"] == ["_mustard", "z"]


def test_a_label_that_ends_like_a_workbooks_number_stays_whole(upload):
    result = upload("A10e-0,n\nB20e-0,1\nB2,2\n", header=True)
    assert result.values["A10e-0"] == result.predict_json("A10e-0", "B20e-0", "B2")
    assert result.values["A10e-0"] == ["B20e-0", "B2"]


def test_a_workbooks_number_is_the_same_label_and_name_as_in_text(upload):
    rows = [["part", 2.125], *([part, 1] for part in ["a", "b", 1.234, "c", 1.234])]
    result = upload(content := workbook(data=rows), header=True)
    assert result.values == {"part": ["a", "b", "1.234", "c", "1.234"], "2.125": [1] * 5}
    assert result.predict(content) == result.values
