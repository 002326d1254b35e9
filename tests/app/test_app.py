"""The application in process: from an upload to predictions, with middleware and observers."""

import json
import os

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from service.predictions.handler import MAX_INLINE_BYTES
from tests.app.observers import FileObserver, failing_observer
from tests.support.api import body, problem
from tests.support.in_process import InProcessApi, app_factory
from tests.support.tables import homes

ROW = {"area": 70, "district": "north", "rooms": 2}
CSV = "area,district,rooms\n70,north,2\n"
TENSORS = [
    {"name": "area", "datatype": "FP64", "shape": [1], "data": [70]},
    {"name": "district", "datatype": "BYTES", "shape": [1], "data": ["north"]},
    {"name": "rooms", "datatype": "FP64", "shape": [1], "data": [2]},
]
# For each inference route, a request for ROW.
REQUESTS = {
    "/predict": {"model": "rent", "rows": [ROW]},
    "/v2/models/{ref}/infer": {"inputs": TENSORS},
    "/v2/models/{ref}/versions/{version}/infer": {"inputs": TENSORS},
    "/models/{ref}/invocations": {"dataframe_records": [ROW]},
}


def path_of(route):
    return route.format(ref="rent", version=1)


def predict(api, route, padding=0):
    """The predictions for ROW from one route, in a body with `padding` spaces added."""
    content = json.dumps(REQUESTS[route]) + " " * padding
    result = body(api.post(path_of(route), content=content))
    if "outputs" in result:
        return result["outputs"][0]["data"]
    return result["predictions"]


@pytest.fixture(scope="module")
def new_app(tmp_path_factory):
    with app_factory(tmp_path_factory.mktemp("app")) as factory:
        yield factory


@pytest.fixture(scope="module")
def api(new_app):
    with InProcessApi(new_app()) as client:
        yield client


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(homes())


@pytest.fixture(scope="module", autouse=True)
def job(api, dataset):
    return api.train(dataset, "rent", name="rent")


@pytest.fixture(scope="module")
def expected(api, job):
    """The predictions for ROW, worked out from the model's coefficients."""
    weights = api.coefficients(job)
    intercept = api.model(job)["intercept"]
    rent = intercept + 70 * weights["area"] + weights["district=north"] + 2 * weights["rooms"]
    return pytest.approx([rent])


@pytest.fixture
def observer(tmp_path):
    return FileObserver(tmp_path / "calls.jsonl")


def test_an_uploaded_table_trains_a_model_of_its_true_coefficients(api, dataset, job):
    assert dataset["rows"] == 200
    weights = api.coefficients(job)
    assert (weights["area"], weights["rooms"]) == pytest.approx((10, 40), rel=0.1)


@pytest.mark.parametrize("route", REQUESTS)
def test_every_protocol_gives_the_models_prediction(api, expected, route):
    assert predict(api, route) == expected
    assert "post" in api.read("/openapi.json")["paths"][route]


def test_a_moved_alias_is_followed_by_the_very_next_request(api, dataset):
    versions = [api.train(dataset, "rent", name="moving")["model_id"] for _ in range(2)]
    for version in (1, 2, 1, 2):
        body(api.put("/models/moving/aliases/live", json={"version": version}))
        result = body(api.post("/predict", json={"model": "moving@live", "rows": [ROW]}))
        assert result["model_id"] == versions[version - 1]


@pytest.mark.parametrize("route", REQUESTS)
def test_middleware_added_to_the_app_sees_predictions(new_app, expected, route):
    app = new_app()
    seen = []

    @app.middleware("http")
    async def record(request, call_next):
        response = await call_next(request)
        seen.append((request.url.path, response.status_code))
        return response

    with InProcessApi(app) as api:
        assert predict(api, route) == expected
        problem(api.post(path_of(route), content="{"), 400, "invalid_json")
    assert seen == [(path_of(route), 200), (path_of(route), 400)]


def test_opentelemetry_records_a_span_for_each_prediction(api):
    exporter = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    for route in REQUESTS:
        predict(api, route)
    provider.shutdown()
    spans = [span for span in exporter.get_finished_spans() if span.kind is trace.SpanKind.SERVER]
    assert [span.name for span in spans] == [f"POST {route}" for route in REQUESTS]
    assert {span.attributes["http.response.status_code"] for span in spans} == {200}


def test_an_unexpected_error_is_a_problem_with_a_request_id_and_a_timing(new_app):
    app = new_app()

    @app.get("/broken")
    def broken():
        raise RuntimeError("a detail for the log alone")

    with InProcessApi(app) as api:
        response = api.get("/broken", headers={"X-Request-ID": "request-1"})
        metrics = api.get("/metrics").text
    assert "for the log" not in problem(response, 500, "internal_error")["detail"]
    assert response.headers["x-request-id"] == "request-1"
    assert 'gradfit_request_seconds_count{method="GET",route="/broken",status="500"} 1' in metrics


@pytest.mark.parametrize("route", REQUESTS)
def test_the_access_check_covers_predictions(api, route):
    headers = {"Origin": "https://site.example"}
    response = api.post(path_of(route), json=REQUESTS[route], headers=headers)
    problem(response, 403, "cross_site")
    assert response.headers["x-request-id"]


@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        ("*/*", "application/json"),
        ("TEXT/CSV; charset=utf-8", "text/csv"),
        ("*/*, text/csv", "text/csv"),
        ("text/csv;q=0.5, application/json;q=0.45", "text/csv"),
        ("application/*;q=0, */*", "text/csv"),
        ("malformed, a/b/c, text/*", "text/csv"),
        ("malformed", "application/problem+json"),
    ],
)
def test_accept_chooses_the_media_type(api, accept, media_type):
    response = api.post("/predict", json=REQUESTS["/predict"], headers={"Accept": accept})
    assert response.headers["content-type"].partition(";")[0] == media_type


@pytest.mark.parametrize("in_pool", [False, True], ids=["inline", "in the pool"])
@pytest.mark.parametrize("route", REQUESTS)
def test_an_observer_gets_the_model_the_inputs_and_the_result(
    new_app, job, observer, route, in_pool
):
    with InProcessApi(new_app([observer])) as api:
        predictions = predict(api, route, padding=MAX_INLINE_BYTES if in_pool else 0)
    (call,) = observer.calls()
    assert (call["pid"] != os.getpid()) == in_pool
    assert call["model_id"] == job["model_id"]
    assert call["numbers"] == [[70, 2]]
    assert call["predictions"] == predictions


def test_an_observer_sees_a_batch_that_is_read_inline_but_scored_in_the_pool(new_app, observer):
    request = {"model": "rent", "columns": homes(15_000).to_dict("list")}
    content = json.dumps(request)
    assert len(content) < MAX_INLINE_BYTES
    with InProcessApi(new_app([observer])) as api:
        result = body(api.post("/predict", content=content))
    (call,) = observer.calls()
    assert call["pid"] != os.getpid()
    assert call["predictions"] == result["predictions"]


def test_an_observer_sees_files_and_stored_datasets_but_no_evaluation(
    new_app, dataset, expected, observer
):
    query = {"dataset_id": dataset["id"]}
    with InProcessApi(new_app([observer])) as api:
        body(api.post("/predict?model=rent", content=CSV))
        headers = {"Content-Type": "text/csv"}
        body(api.post("/models/rent/invocations", content=CSV, headers=headers))
        assert api.get("/models/rent/predictions", params=query).status_code == 200
        body(api.post("/models/rent/evaluate", json=query))
    native, mlflow, stored = observer.calls()
    assert native["predictions"] == mlflow["predictions"] == expected
    assert stored["numbers"] == homes()[["area", "rooms"]].to_numpy().tolist()


@pytest.mark.parametrize("padding", [0, MAX_INLINE_BYTES], ids=["inline", "in the pool"])
def test_a_failing_observer_stops_neither_the_prediction_nor_other_observers(
    new_app, expected, observer, padding
):
    with InProcessApi(new_app([failing_observer, observer])) as api:
        assert predict(api, "/predict", padding) == expected
    assert len(observer.calls()) == 1
