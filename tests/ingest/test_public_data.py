"""Real tables, as their authors published them."""

import json

import numpy as np
import pytest

# Rows, identifiers, and the codes of all warnings.
TABLES = {
    "adult.csv": (32_561, [], []),
    "airquality.csv": (9_357, [], ["empty_rows", "missing_marker"]),
    "airquality.xlsx": (9_357, [], ["missing_marker"]),
    "ames_test.csv": (1_459, ["Id"], []),
    "ames_train.csv": (1_460, ["Id"], []),
    "autompg.csv": (398, [], []),
    "bike_hour.csv": (17_379, ["instant"], []),
    "california.csv": (20_640, [], []),
    "concrete.csv": (1_030, [], []),
    "concrete.xls": (1_030, [], ["several_sheets"]),
    "letter.csv": (20_000, [], []),
    "penguins.csv": (344, [], []),
    "telco.csv": (7_043, ["customerID"], []),
    "titanic.csv": (891, ["PassengerId"], ["mixed_column"]),
    "wine_white.csv": (4_898, [], []),
    "worldbank_fertility.csv": (264, ["Country Code"], ["skipped_lines"]),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_uploads_with_no_options_and_can_be_sent_back(upload, public_data, name):
    result = upload(public_data / name)
    identifiers = [column.name for column in result.summary.columns if column.identifier]
    assert (result.summary.rows, identifiers, list(result.warnings)) == TABLES[name]
    assert result.predict(public_data / name) == result.values


@pytest.mark.parametrize(
    ("name", "column", "missing"),
    [
        ("telco.csv", "TotalCharges", 11),
        ("autompg.csv", "horsepower", 6),
        ("worldbank_fertility.csv", "2017", 264),
    ],
)
def test_gaps_among_numbers(upload, public_data, name, column, missing):
    profile = upload(public_data / name).column(column)
    assert (profile.type, profile.missing) == ("number", missing)


def test_air_quality_agrees_with_its_workbook(upload, public_data):
    text, book = (
        upload(public_data / f"airquality.{kind}", missing=["-200"]) for kind in ("csv", "xlsx")
    )
    assert len(text.types) == 15
    assert text.column("C6H6(GT)").missing == 366
    assert text.table["Date"].equals(book.table["Date"])
    for name in text.table.column_names[2:]:
        precision = 0.5 if text.column(name).whole else 0.05
        np.testing.assert_allclose(text.table[name], book.table[name], 0, precision * 1.01)


def test_ames_test_rows_fit_the_training_columns(upload, public_data):
    model = upload(public_data / "ames_train.csv")
    values = model.predict(public_data / "ames_test.csv", model.table.column_names[:-1])
    assert values["Id"] == list(range(1461, 2920))


def test_csv_spectrum(upload, public_data):
    files = sorted((public_data / "csv-spectrum/csvs").iterdir())
    assert len(files) == 11
    for file in files:
        records = json.loads((file.parents[1] / f"json/{file.stem}.json").read_bytes())
        expected = [{name: cell or None for name, cell in record.items()} for record in records]
        assert upload(file, type=["*:text"]).table.to_pylist() == expected, file.name
