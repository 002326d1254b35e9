"""Other systems' protocols and formats give the same predictions as /predict."""

import io
import json
import pickle
import zipfile

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
import tritonclient.http as triton
from numpy.testing import assert_allclose
from tritonclient.utils import InferenceServerException

from tests.support.api import body, problem
from tests.support.tables import homes

TARGETS = {"telco.csv": "Churn", "california.csv": "median_house_value"}
ROW = {"area": 70, "district": "north", "rooms": 2}

pytestmark = pytest.mark.one_database


def as_arrays(frame):
    """Each column as an array: a missing number is NaN, and missing text an empty string."""
    return {
        name: cells.to_numpy(float)
        if cells.dtype.kind in "fi"
        else cells.fillna("").to_numpy(object)
        for name, cells in frame.items()
    }


def through_triton(server, name, frame, binary=True, **options):
    inputs = []
    for column, values in as_arrays(frame).items():
        datatype = "BYTES" if values.dtype == object else "FP64"
        tensor = triton.InferInput(column, values.shape, datatype)
        tensor.set_data_from_numpy(values, binary_data=binary)
        inputs.append(tensor)
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        return client.infer(name, inputs, **options)


def through_onnx(api, job, arrays):
    content = api.get(f"/models/{job['model_id']}/export", params={"format": "onnx"}).content
    onnx.checker.check_model(content, full_check=True)
    assert b"site-packages" not in content
    session = onnxruntime.InferenceSession(content)
    assert [tensor.name for tensor in session.get_inputs()] == job["config"]["features"]
    return session.run(None, {name: arrays[name] for name in job["config"]["features"]})


@pytest.fixture(
    scope="module", params=[(f, kind) for f in TARGETS for kind in ("linear", "mlp")], ids=str
)
def trained(api, public_data, request):
    """A job on four fifths of a table, and the other fifth."""
    file, kind = request.param
    table = pd.read_csv(public_data / file, na_values=" ")
    unseen = table.index % 5 == 4
    return api.train(api.upload(table[~unseen]), TARGETS[file], model={"type": kind}), table[unseen]


def test_every_route_agrees(server, api, trained):
    job, unseen = trained
    frame = unseen[job["config"]["features"]][:300].reset_index(drop=True)
    words = frame.select_dtypes(exclude="number").columns
    frame.loc[0, words[-1]] = "never seen"
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)
    records = json.loads(frame.to_json(orient="records", double_precision=15))
    split = json.loads(frame.to_json(orient="split", double_precision=15))
    columns = {name: [row[name] for row in records] for name in frame}
    arrow = io.BytesIO()
    frame.to_feather(arrow)
    invocations = f"/models/{job['name']}/invocations"

    expected = api.predict(job, records)
    key = "probabilities" if "classes" in expected else "predictions"
    results = [
        body(api.post("/predict", json={"model": job["name"], "columns": columns})),
        api.predict_file(job, frame),
        api.predict_file(job, arrow.getvalue()),
        body(api.post(invocations, json={"dataframe_split": split})),
        body(api.post(invocations, json={"dataframe_records": records})),
        body(api.post(invocations, json={"instances": records})),
        body(api.post(invocations, json={"inputs": columns})),
        body(api.post(invocations, json={"inputs": split["data"]})),
        body(
            api.post(
                invocations, content=frame.to_csv(index=False), headers={"Content-Type": "text/csv"}
            )
        ),
    ]
    from_triton = through_triton(server, job["name"], frame)
    results.append({name: from_triton.as_numpy(name) for name in ("predictions", key)})
    from_onnx = through_onnx(api, job, as_arrays(frame))
    results.append(dict(zip(("predictions", "probabilities"), from_onnx, strict=False)))
    tolerance = 1e-10 if job["config"]["model"]["type"] == "linear" else 1e-4
    for result in results:
        assert_allclose(result[key], expected[key], rtol=tolerance)
        if key == "probabilities":
            assert list(result["predictions"]) == expected["predictions"]


def test_intervals_cover_unseen_rows_as_often_as_they_say(api, trained):
    job, unseen = trained
    if job["config"]["task"] == "classification":
        problem(api.post("/predict", json={**api.model(job)["example"], "interval": 0.9}), 422)
        return
    lower, upper = np.transpose(api.predict_file(job, unseen, interval=0.9)["intervals"])
    assert 0.87 <= unseen.median_house_value.between(lower, upper).mean() <= 0.93


@pytest.mark.parametrize("model", [{"type": "mlp"}, {"type": "mlp", "hidden": [8]}], ids=str)
def test_onnx_holds_dates_markers_many_levels_and_many_classes(api, model):
    random = np.random.default_rng(0)
    moments = pd.Series(pd.to_datetime(random.integers(-2e9, 3e9, 900), unit="s")).mask(
        np.arange(900) % 50 == 0
    )
    frame = pd.DataFrame(
        {
            "when": moments,
            "predictions": np.where(np.arange(900) % 9, random.normal(size=900), -200),
            "shop name": [f"s{index}" for index in random.integers(150, size=900)],
            "y": random.integers(3, size=900),
        }
    )
    job = api.train(
        api.upload(frame, missing=-200),
        "y",
        task="classification",
        model=model,
        training={"epochs": 5, "early_stopping": False},
    )
    seconds = (moments - pd.Timestamp(0)).dt.total_seconds()
    labels, probabilities = through_onnx(api, job, as_arrays(frame.assign(when=seconds)))
    expected = api.predict_file(job, frame)
    assert_allclose(probabilities, expected["probabilities"], atol=1e-4)
    assert labels.tolist() == probabilities.argmax(axis=1).tolist()


@pytest.fixture(scope="module")
def rent(api):
    return api.train(api.upload(homes()), "rent", name="interchange")


def test_tritons_client_reads_health_metadata_and_errors(server, api, rent):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.get_server_metadata()["name"] == "gradfit"
        assert [client.is_model_ready("interchange", v) for v in ("", "1", "99")] == [
            True,
            True,
            False,
        ]
        metadata = client.get_model_metadata("interchange", "1")
    assert [(t["name"], t["datatype"]) for t in metadata["inputs"] + metadata["outputs"]] == [
        ("area", "FP64"),
        ("district", "BYTES"),
        ("rooms", "FP64"),
        ("predictions", "FP64"),
    ]
    frame = pd.DataFrame([ROW])
    options = {"model_version": "1", "request_id": "r1"}
    result = through_triton(
        server, "interchange", frame, False, parameters={"explain": True}, **options
    )
    assert result.as_numpy("predictions").tolist() == api.predict(rent, [ROW])["predictions"]
    assert (result.get_response()["id"], result.as_numpy("contributions").shape) == ("r1", (1, 3))
    with pytest.raises(InferenceServerException, match="lacks the columns 'rooms'"):
        through_triton(server, "interchange", frame.drop(columns="rooms"))
    with pytest.raises(InferenceServerException, match=r"Row 0 .*inf"):
        through_triton(server, "interchange", frame.assign(area=np.inf))


@pytest.mark.parametrize(
    ("route", "request_body", "words"),
    [
        (
            "/v2/models/{}/infer",
            {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, 3], "data": [1, 2, 3]}]},
            "one column",
        ),
        (
            "/v2/models/{}/infer",
            {"inputs": [{"name": "area", "datatype": "FP64", "shape": [1]}]},
            "no list",
        ),
        ("/models/{}/invocations", {"inputs": [[70, 2]]}, "3 columns"),
        ("/models/{}/invocations", {"inputs": [ROW], "instances": [ROW]}, "one of"),
        ("/models/{}/invocations", {"dataframe_records": [ROW | {"area": "abc"}]}, "'area'"),
        ("/models/{}/invocations", {"dataframe_split": {"data": None}}, "list"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(api, rent, route, request_body, words):
    assert words in problem(api.post(route.format(rent["name"]), json=request_body), 422)["detail"]


def repacked(bundle, name, change):
    """The bundle, with `change` applied to the content of its file `name`."""
    new = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(bundle)) as old, zipfile.ZipFile(new, "w") as archive:
        for part in old.namelist():
            archive.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return new.getvalue()


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_an_exported_bundle_imports_as_the_same_model(api, kind):
    job = api.train(api.upload(homes()), "rent", name=f"travels-{kind}", model={"type": kind})
    exported = api.get(f"/models/{job['name']}/export")
    original = api.model(job)
    assert f'filename="travels-{kind}-1.gradfit.zip"' in exported.headers["content-disposition"]
    api.delete(f"/models/{job['name']}")
    imported = body(api.post("/models", files={"file": exported.content}), 201)
    changed = {field for field in original if original[field] != imported[field]}
    assert changed == {"id", "version", "job_id", "dataset_id", "created_at", "example"}
    result = api.predict_file({"model_id": imported["id"]}, homes(), interval=0.9)
    assert np.sqrt(np.mean((result["predictions"] - homes().rent) ** 2)) == pytest.approx(
        job["metrics"]["train"]["rmse"], rel=1e-5
    )


def nan_weights(content):
    return safetensors.numpy.save(
        {name: t * np.nan for name, t in safetensors.numpy.load(content).items()}
    )


@pytest.mark.parametrize(
    ("name", "change", "status"),
    [
        ("weights.safetensors", lambda _: pickle.dumps({"weight": 1}), 422),
        ("weights.safetensors", lambda content: content[:-8], 422),
        ("weights.safetensors", nan_weights, 422),
        ("model.json", lambda content: content.replace(b'"north",', b""), 422),
        ("model.json", lambda content: content.replace(b'"column":"area"', b'"column":"x"'), 422),
        (
            "model.json",
            lambda content: content.replace(b'"hidden":null', b'"hidden":[4096,4096]'),
            422,
        ),
        (
            "model.json",
            lambda content: content.replace(b'"format_version":2', b'"format_version":3'),
            415,
        ),
        ("card.json", lambda _: b"{}", 422),
    ],
)
def test_a_damaged_bundle_is_refused(api, rent, name, change, status):
    before = api.read("/models", limit=1)
    bundle = repacked(api.get(f"/models/{rent['model_id']}/export").content, name, change)
    problem(api.post("/models", content=bundle), status)
    assert api.read("/models", limit=1) == before


def test_a_pickle_is_not_a_model(api):
    response = api.post("/models", content=pickle.dumps({"a": 1}))
    assert "never opened" in problem(response, 415)["detail"]
