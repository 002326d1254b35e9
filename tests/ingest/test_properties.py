"""Random tables in random dialects, and files damaged at random."""

import csv
import io
import json
import os
import random
from datetime import datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.data.schema import Column, Notation
from models.errors import GradfitError
from service.ingest.values.casting import cast, cast_cell
from service.ingest.values.cells import clean, clean_all
from service.ingest.values.dates import parse_date
from tests.ingest.test_formats import FILES
from tests.ingest.test_text import BODY, GERMAN
from tests.ingest.uploads import Uploader

ROUNDS = int(os.environ.get("GRADFIT_FUZZ_ROUNDS", "50"))

# Each kind of column has a first value that leaves no doubt about its notation.
KINDS = [
    (0.25, st.floats(allow_nan=False, allow_infinity=False)),
    (1234.5, st.integers(-(10**9), 10**9).map(lambda cents: cents / 100)),
    (7, st.integers(-(2**53), 2**53)),
    (True, st.booleans()),
    (
        datetime(2024, 1, 13),
        st.datetimes(datetime(1000, 1, 1)).map(lambda at: at.replace(microsecond=0)),
    ),
    ("word", st.text("ab é北,;|\t\"'\n1", max_size=8).map(lambda text: f"w{text}z")),
]


@st.composite
def tables(draw):
    rows = draw(st.integers(0, 8))
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=5))
    columns = {"count": [float(row) for row in range(rows + 1)]}
    for position, (first, values) in enumerate(kinds):
        others = st.lists(st.none() | values, min_size=rows, max_size=rows)
        columns[f"naïve {position}"] = [first, *draw(others)]
    return columns


@st.composite
def written(draw, columns):
    marks = draw(st.sampled_from([{}, str.maketrans(".,", ",.")]))
    grouping = draw(st.sampled_from(["", ","]))
    dates = draw(st.sampled_from(["%Y-%m-%dT", "%d/%m/%Y ", "%m/%d/%Y ", "%d %b %Y "]))

    def write_cell(value):
        if isinstance(value, float):
            return format(value, grouping).translate(marks)
        return value.strftime(dates + "%H:%M:%S") if isinstance(value, datetime) else value

    text = io.StringIO(newline="")
    line_end = draw(st.sampled_from(["\n", "\r\n"]))
    text.write(draw(st.sampled_from(["", f"A title{line_end * 2}"])))
    writer = csv.writer(
        text,
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=line_end,
    )
    writer.writerow(columns)
    writer.writerows(map(write_cell, row) for row in zip(*columns.values(), strict=True))
    return text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


@settings(max_examples=2 * ROUNDS)
@given(data=st.data(), columns=tables())
def test_a_table_comes_back_from_any_dialect(tmp_path_factory, data, columns):
    content = data.draw(written(columns))
    result = Uploader(tmp_path_factory.getbasetemp())(content)
    assert result.values == columns
    assert result.predict(content) == columns


FRAGMENTS = [
    *"0179.,-+e $%€(m:T/Z\0\xa0\u0301",
    "000",
    "kg",
    "NA",
    "no",
    "inf",
    "2024-01-13",
    " 10:30",
]
COLUMNS = st.builds(
    Column,
    name=st.just("x"),
    type=st.sampled_from(["number", "number", "datetime", "boolean", "category"]),
    notation=st.builds(
        Notation,
        decimal=st.sampled_from([None, ".", ","]),
        thousands=st.sampled_from([None, ".", ",", " "]),
        unit=st.sampled_from([None, "$", "%", "kg", "m"]),
        codes=st.booleans(),
        local_time=st.booleans(),
        missing=st.sampled_from([(), ("7",)]),
        missing_numbers=st.sampled_from([(), (7,)]),
    ),
)


@settings(max_examples=5 * ROUNDS)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join), COLUMNS)
def test_a_column_is_read_like_a_single_cell(cell, column):
    values, failures = cast(clean_all(pa.array([cell])), column)
    try:
        expected = [cast_cell(clean(cell), column)], 0
    except ValueError:
        expected = [None], 1
    assert (values.to_pylist(), len(failures)) == expected


@pytest.mark.parametrize("local_time", [True, False])
def test_days_and_times_are_read_in_bulk_as_they_are_one_by_one(local_time):
    days = ["13/01/2024", "31/02/2024", "Jan 13, 2024", "Sat 13 Jan 24", "2024-01", "1/2/2024 5"]
    times = ["", " 0:05", " 12:00 AM", " 1:02:03pm", " 24:00", " 9:60", " 9:00:60", " 9:00:00.5"]
    cells = [
        day + time + zone for day in days for time in times for zone in ("", "Z", " CET", "+01")
    ]
    notation = Notation(date_order="dmy", local_time=local_time)
    values, _ = cast(pa.array(cells), Column(name="x", type="datetime", notation=notation))
    assert values.to_pylist() == [parse_date(cell, "dmy", to_utc=not local_time) for cell in cells]


SEEDS = {**FILES, "quoted": BODY.encode(), "german": GERMAN.encode("cp1252")}
SPLICES = [bytes([byte]) for byte in b"\0\xff\n\r\t ,;|\"'\\[]{}.-e0"] + [b"1e999", b"13/01/24"]


def mutate(content, rng):
    for _ in range(rng.randint(1, 6)):
        at = rng.randrange(len(content) + 1)
        patch = rng.choice([rng.choice(SPLICES), rng.randbytes(1), content[at // 2 : at][:40], b""])
        content = content[:at] + patch + content[at + rng.choice([0, len(patch), len(patch), 9]) :]
    return content


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_is_read_or_refused_in_words_that_can_be_stored(upload, name):
    model, rng = upload(SEEDS[name]), random.Random(name)
    for _ in range(ROUNDS):
        content = mutate(SEEDS[name], rng)
        for attempt in (lambda c: upload(c).summary.model_dump(), lambda c: len(model.predict(c))):
            try:
                answer = attempt(content)
            except GradfitError as error:
                answer = [error.detail, *(each.model_dump() for each in error.errors)]
            stored = json.dumps(answer, allow_nan=False, ensure_ascii=False).encode()
            assert b"\\u0000" not in stored.replace(b"\\\\", b"")
