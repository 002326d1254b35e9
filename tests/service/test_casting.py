"""The same cells get the same predictions as JSON, as a file and as a stored dataset."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.api import body, problem, warning_codes

pytestmark = pytest.mark.one_database


def write_german(number):
    return f"{number:,.1f}".translate(str.maketrans(".,", ",."))


@pytest.fixture(scope="module")
def job(api):
    """A model that was trained on decimal commas, and on dates with the day first."""
    random = np.random.default_rng(0)
    lines = ["size;day;sex;y"]
    for row in range(60):
        size = random.uniform(500, 3000)
        day = random.integers(1, 29)
        month = random.integers(1, 13)
        sex = ["female", "male"][row % 2]
        y = size + 300 * month + 1000 * (sex == "male")
        lines.append(f"{write_german(size)};{day:02}/{month:02}/2024;{sex};{write_german(y)}")
    return api.train(api.upload("\n".join(lines)), "y")


def request_stored(api, job, dataset, **query):
    query = {"dataset_id": dataset["id"], **query}
    return api.get(f"/models/{job['model_id']}/predictions", params=query)


def predict_stored(api, job, dataset, **query):
    response = request_stored(api, job, dataset, **query)
    assert response.status_code == 200, response.text
    return pd.read_csv(io.StringIO(response.text))


def test_a_boolean_among_numbers_is_refused_as_in_a_file(api, job):
    row = {"size": 1, "day": "2024-01-02", "sex": "male"}
    rows = [row, row | {"size": True}]
    columns = {name: [each[name] for each in rows] for name in row}
    file = "size,day,sex\n1,2024-01-02,male\ntrue,2024-01-02,male\n"
    for response in (
        api.request_prediction(job, rows),
        api.post("/predict", json={"model": job["model_id"], "columns": columns}),
        api.post("/predict", content=file, params={"model": job["model_id"]}),
    ):
        [error] = problem(response, 422, "invalid_values")["errors"]
        assert (error["row"], error["column"], error["value"]) == (1, "size", "true")


def test_a_level_in_another_case_is_the_trained_level(api, job):
    trained = [{"size": 900, "day": "2024-01-02", "sex": sex} for sex in ("female", "male")]
    shouted = [row | {"sex": row["sex"].upper()} for row in trained]
    expected = api.predict(job, trained)["predictions"]
    assert expected[1] - expected[0] > 500

    for answer in (api.predict(job, shouted), api.predict_file(job, pd.DataFrame(shouted))):
        assert_allclose(answer["predictions"], expected)
        assert answer["warnings"] == []
    dataset = api.upload(pd.DataFrame(shouted))
    assert_allclose(predict_stored(api, job, dataset).prediction, expected)
    assert json.loads(request_stored(api, job, dataset).headers["gradfit-warnings"]) == []


def test_case_counts_where_it_tells_two_trained_levels_apart(api):
    job = api.train(api.upload({"unit": ["mW", "MW", "kW"] * 4, "y": [1.5, 9, 4] * 4}), "y")
    assert warning_codes(api.predict(job, [{"unit": "KW"}])) == ["unseen_level"]


# By itself, an upload reads 1.234 as a decimal here, beside the point of 0.5.
OTHER_DECIMAL_MARK = "size;day;sex;share\n1.234;2024-01-02;male;0.5\n2.500;2024-03-02;female;0.25\n"
# And it puts the month first here, because the last column has to.
OTHER_DATE_ORDER = "size;day;sex;sent\n900;01/02/2024;male;01/13/2024\n800;03/11/2024;male;\n"
FILES = {
    "decimal mark": OTHER_DECIMAL_MARK,
    "date order": OTHER_DATE_ORDER,
    "empty rows": "size;day;sex\n;;\n900;13/02/2024;male\n;;\n\n800;14/02/2024;female\n;;\n",
    "footer": "size;day;sex\n9;13/02/2024;male\n8;14/02/2024;male\n7;;male\n24;;Total\n",
    "names in another case": "SIZE;Day;sex\n900;13/02/2024;male\n800;14/02/2024;female\n",
    "plain notation": "size,day,sex\n1.234,2024-02-13,male\n2.5,2024-02-14,female\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("options", [{}, {"type": "*:text"}], ids=["typed", "as text"])
def test_a_stored_dataset_gets_the_predictions_of_its_file(api, job, name, options):
    stored = predict_stored(api, job, api.upload(FILES[name], **options))
    assert_allclose(stored.prediction, api.predict_file(job, FILES[name])["predictions"])


@pytest.mark.parametrize(
    ("text", "options"),
    [(OTHER_DECIMAL_MARK, {"decimal": "."}), (OTHER_DATE_ORDER, {"date_order": "mdy"})],
    ids=["decimal", "date_order"],
)
@pytest.mark.parametrize("empty_row", ["", ";;;\n"], ids=["from the copy", "read again"])
def test_the_options_of_an_upload_still_hold(api, job, text, options, empty_row):
    text += empty_row
    stored = predict_stored(api, job, api.upload(text, **options)).prediction
    assert_allclose(stored, api.predict_file(job, text, **options)["predictions"])
    assert not np.allclose(stored, api.predict_file(job, text)["predictions"])


def test_ids_line_up_with_empty_rows(api, job):
    text = "key;size;day;sex\n7;900;13/02/2024;male\n;;;\n9;800;14/02/2024;female\n"
    stored = predict_stored(api, job, api.upload(text), id_column="key")
    assert stored.key.fillna(0).tolist() == [7, 0, 9]


def test_a_cell_that_the_upload_read_as_missing_stays_so(api, job):
    text = "size;day;sex\n" + "".join(f"{size};13/02/2024;male\n" for size in (9, 8, "oops", 7))
    text += ";;\n"
    expected = api.predict_file(job, text, missing="oops")["predictions"]
    assert_allclose(predict_stored(api, job, api.upload(text)).prediction, expected)


def test_evaluation_reads_features_and_target_in_the_models_notation(api, job):
    text = (
        "size;day;sex;y;share\n1.234;2024-01-02;male;2.600;0.5\n2.500;2024-03-02;female;3.300;1\n"
    )
    dataset = api.upload(text)
    assert api.read(f"/datasets/{dataset['id']}/rows")["rows"][0]["y"] == 2.6
    errors = np.array(api.predict_file(job, text)["predictions"]) - [2600, 3300]
    request = {"dataset_id": dataset["id"]}
    result = body(api.post(f"/models/{job['model_id']}/evaluate", json=request))
    assert result["metrics"]["mae"] == pytest.approx(np.abs(errors).mean())
