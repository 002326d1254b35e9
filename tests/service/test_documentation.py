"""The OpenAPI document, and Swagger UI in a real browser."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visit
from tests.support.processes import serve

KEY = "a-key-for-the-browser"


@pytest.fixture(scope="module")
def keyed_server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("keyed"), api_key=KEY) as server:
        yield server


def operations(api):
    paths = api.read("/openapi.json")["paths"]
    return {
        (method, path): operation for path in paths for method, operation in paths[path].items()
    }


def run_examples(api):
    """Send every example of every body, in the order that a newcomer would."""
    described = operations(api)
    first = {"/datasets": 0, "/jobs": 1}
    with_bodies = [route for route, operation in described.items() if "requestBody" in operation]
    # A bundle is binary, so its example is the download from the route beside it.
    with_bodies.remove(("post", "/models"))
    for method, template in sorted(with_bodies, key=lambda route: first.get(route[1], 2)):
        in_path = [
            p for p in described[method, template].get("parameters", ()) if p["in"] == "path"
        ]
        path = template.format(**{p["name"]: p["schema"]["examples"][0] for p in in_path})
        sent = []
        for media_type, content in described[method, template]["requestBody"]["content"].items():
            if "example" in content:
                query = {"model": "rent"} if path == "/predict" else {}
                headers = {"Content-Type": media_type}
                sent.append(
                    api.request(
                        method, path, content=content["example"], params=query, headers=headers
                    )
                )
            for example in content.get("examples", {}).values():
                sent.append(api.request(method, path, json=example["value"]))
        assert sent, f"{path} has no example"
        for response in sent:
            assert response.is_success, response.text
            if path == "/jobs":
                api.wait(response.json())


def test_every_route_has_a_summary_of_its_own(keyed_server):
    for operation in operations(keyed_server.api).values():
        # FastAPI's default is the function's name in title case.
        summary = operation["summary"]
        assert summary != summary.title() or " " not in summary


def test_every_example_runs_as_it_stands(keyed_server):
    run_examples(keyed_server.api)


def test_swagger_ui_goes_from_a_key_to_a_prediction_with_no_other_host(keyed_server):
    with chromium() as browser, visit(browser, keyed_server.url) as page:
        page.goto(f"{keyed_server.url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill(KEY)
        page.locator(".modal-ux button.authorize").click()
        page.locator(".modal-ux button.btn-done").click()

        def execute(path, file=None):
            block = page.locator(f".opblock-post:has([data-path='{path}'])")
            if file:
                block.get_by_label("Request content type").select_option("multipart/form-data")
                block.locator("input[type=file]").set_input_files(file)
            else:
                block.locator(".opblock-summary-control").click()
                expect(block.locator("textarea")).to_contain_text("rent")
            with page.expect_response(lambda response: response.request.method == "POST") as sent:
                block.get_by_role("button", name="Execute").click()
            assert sent.value.ok, sent.value.text()
            return sent.value.json()

        assert execute("/datasets")["rows"] == 10
        assert (
            execute("/datasets", Path(__file__).parents[2] / "examples/houses.csv")["rows"] == 500
        )
        job = keyed_server.api.wait(execute("/jobs"))
        result = execute("/predict")
    assert result["model_id"] == job["model_id"]
    assert 900 < result["predictions"][0] < 1200


def test_generated_requests_meet_no_5xx_and_no_response_outside_the_schema(keyed_server, tmp_path):
    run_examples(keyed_server.api)
    conformance = [
        f"{part}_conformance" for part in ("status_code", "content_type", "response_schema")
    ]
    checks = ",".join(["not_a_server_error", *conformance])
    examples = os.environ.get("GRADFIT_TEST_EXAMPLES", "4")
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{keyed_server.url}/openapi.json",
    ]
    command += ["--checks", checks, "--header", f"Authorization: Bearer {KEY}", "--seed", "0"]
    command += ["--max-examples", examples, "--phases", "examples,fuzzing", "--no-color"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout
