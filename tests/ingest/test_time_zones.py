"""Times keep the clock as written, except in the columns of format 1, which convert to UTC."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest

from models.data.schema import Column
from service.ingest import Limits, cast_json, read_column_again
from service.ingest.values.casting import cast
from tests.ingest.uploads import arrow, parquet, workbook

# Ten o'clock in New York, before and after the clocks go forward.
CLOCKS = [datetime(2024, 3, 9, 10), datetime(2024, 3, 10, 10)]
IN_UTC = [datetime(2024, 3, 9, 15), datetime(2024, 3, 10, 14)]
ZONED = pd.DatetimeIndex(CLOCKS, tz="America/New_York")
TEXTS = [moment.isoformat() for moment in ZONED]
FORMAT_1_COLUMN = Column.model_validate({"name": "t", "type": "datetime", "notation": {}})

FILES = {
    "offsets": f"t,n\n{TEXTS[0]},1\n{TEXTS[1]},2\n",
    "abbreviations": "Report\n\nt;n\n2024-03-09 10:00 EST;1\n;\n2024-03-10 10:00 EDT;2\n",
    "json": pd.DataFrame({"t": TEXTS, "n": [1, 2]}).to_json(orient="records"),
    "workbook": workbook(data=[["Report"], [], ["t", "n"], [TEXTS[0], 1], [TEXTS[1], 2]]),
    "parquet": parquet({"t": pa.array(ZONED), "n": [1, 2]}),
    "arrow": arrow({"t": pa.array(ZONED), "n": [1, 2]}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_local_times_or_for_format_1_utc(upload, name):
    result = upload(FILES[name])
    assert result.values["t"] == CLOCKS
    assert list(filter(None, result.predict(FILES[name])["t"])) == CLOCKS

    options = result.summary.parsing.as_options()
    converted = read_column_again(result.folder / "upload", FORMAT_1_COLUMN, options, Limits())
    assert converted.to_pylist() == IN_UTC


@pytest.mark.parametrize("copies", [1, 32], ids=["one by one", "in bulk"])
def test_json_gives_local_times_or_for_format_1_utc(upload, copies):
    model = upload("t,n\n2024-01-01 00:00,1\n")
    assert model.predict_json("t", *TEXTS * copies) == CLOCKS * copies
    assert cast_json(TEXTS * copies, FORMAT_1_COLUMN).to_pylist() == IN_UTC * copies


def test_an_offset_in_a_date_format_leaves_the_clock_alone(upload):
    result = upload.column(["2024069 10 -0500", "2024070 10 -0400"], date_format="%Y%j %H %z")
    assert result.values["x"] == CLOCKS


def test_a_span_of_time_is_no_offset(upload):
    assert upload.column(["2024-03-09 9:00-9:30"] * 2).types[0] == "category"


@pytest.mark.parametrize("cell", ["9999-12-31 23:59:59 PST", "2024-01-01 10:00:00 IST"])
def test_a_time_that_cannot_be_converted_to_utc_is_a_parse_failure(cell):
    assert cast(pa.array([cell]), FORMAT_1_COLUMN).failures.tolist() == [0]
