"""Logs, metrics, health checks, and errors as problems."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import problem
from tests.support.processes import eventually
from tests.support.tables import homes


def test_log_lines_carry_request_and_job_ids(server, api):
    response = api.get("/jobs/none", headers={"X-Request-ID": "mine-1"})
    assert response.headers["x-request-id"] == "mine-1"
    (line,) = eventually(
        lambda: [line for line in server.log() if line.get("request_id") == "mine-1"]
    )
    assert (line["method"], line["path"], line["status"]) == ("GET", "/jobs/none", 404)
    assert api.get("/jobs", headers={"X-Request-ID": "a b"}).headers["x-request-id"] != "a b"

    job = api.train(api.upload(homes()), "rent")

    def events():
        return {line["event"] for line in server.log() if line.get("job_id") == job["id"]}

    eventually(lambda: events() == {"job submitted", "job started", "job succeeded"})


def test_metrics_count_requests_by_route(api):
    def samples():
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    not_found = ("gradfit_request_seconds_count", "GET", "/models/{ref}", "404")
    before = samples()
    api.train(api.upload(homes()), "rent")
    for name in ("one", "two"):
        api.get(f"/models/{name}")
    after = samples()
    assert after[not_found] - before.get(not_found, 0) == 2
    assert after["gradfit_jobs", "succeeded"] - before["gradfit_jobs", "succeeded"] == 1
    assert after["gradfit_slots", "cpu"] == 2


def test_readiness_detects_broken_storage(server, api):
    assert api.read("/health/ready") == {"status": "ok"}
    probe = server.data_dir / "files" / ".ready"
    probe.unlink()
    probe.mkdir()
    try:
        problem(api.get("/health/ready"), 503, "storage_unavailable")
    finally:
        probe.rmdir()


def test_unknown_routes_and_methods_are_problems_too(api):
    problem(api.get("/nowhere"), 404, "not_found")
    problem(api.put("/predict"), 405, "method_not_allowed")
