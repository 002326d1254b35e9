"""The dashboard, in a real browser."""

import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pandas as pd
import pytest
from playwright.sync_api import expect

from service.dashboard import datasets, jobs, predict_form, registry, searches
from tests.support.browser import chromium, visit
from tests.support.processes import serve
from tests.support.tables import homes

pytestmark = pytest.mark.one_database

HOUSES = Path(__file__).parents[2] / "examples/houses.csv"
KEY = "a-key-for-the-dashboard"
PREDICT_KEY = "only-for-predictions"
MARKUP = "\"'><i id=injected>{{7*7}}</i>"
SHELL = "'$(touch injected)`touch injected`\\"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    with serve(folder, api_key=KEY, predict_key=PREDICT_KEY, worker_slots=1) as server:
        yield server


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def drop(page, name, text):
    """Drop a file with this name and content on the first page."""
    page.goto("/")
    transfer = page.evaluate_handle(
        "([name, text]) => { const t = new DataTransfer(); t.items.add(new File([text], name));"
        " return t; }",
        [name, text],
    )
    page.dispatch_event(".drop", "drop", {"dataTransfer": transfer})


def train(page, target, **fields):
    """Submit a dataset's form. Each keyword is the start of a field's label."""
    page.get_by_label("Column to predict").select_option(target)
    if fields:
        # Opening a section takes it out of the matches, so they are opened from the last.
        for summary in reversed(page.locator("details:not([open]) > summary").all()):
            summary.click()
    for label, value in fields.items():
        field = page.get_by_label(re.compile(f"^{label}"))
        if label == "Optimizer":
            field.select_option(value)
        else:
            field.fill(value)
    press(page, "Train")


def run_command(page, folder):
    """Run the `curl` command that the page shows, and return the server's answer."""
    command = page.locator("#curl").text_content()
    environment = os.environ | {"GRADFIT_API_KEY": KEY, "no_proxy": "*"}
    return json.loads(subprocess.check_output(["sh", "-c", command], cwd=folder, env=environment))


def assert_plots_drawn(page, count):
    expect(page.locator(".plot img")).to_have_count(count)
    page.wait_for_load_state()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_from_a_key_and_a_file_to_a_prediction(browser, keyed, tmp_path):
    with visit(browser, keyed.url, permissions=["clipboard-read", "clipboard-write"]) as page:
        page.goto("/ui/jobs")
        page.keyboard.type(KEY)
        page.keyboard.press("Enter")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        page.get_by_role("link", name="Choose a dataset").click()
        page.wait_for_load_state()
        page.locator("[type=file]").set_input_files(HOUSES)
        expect(page.get_by_text("500 rows · 6 columns")).to_be_visible()
        expect(page.get_by_role("radio").first).to_be_checked()
        expect(page.get_by_role("radio").first).to_have_accessible_name(re.compile("^Auto"))
        train(page, "price")
        expect(page.get_by_text("the model misses price by")).to_be_visible()
        assert_plots_drawn(page, 4)

        row = {"area": 120, "rooms": 4, "age": 10, "district": "north", "garden": "yes"}
        for name, value in row.items():
            field = page.get_by_label(re.compile(rf"^{name}\b"))
            if isinstance(value, int):
                field.fill(str(value))
            else:
                field.select_option(label=value)
        page.get_by_label(re.compile("^area")).press("Enter")
        (job,) = keyed.api.read("/jobs")["items"]
        (expected,) = keyed.api.predict(job, [row])["predictions"]
        expect(page.locator("output")).to_have_text(f"{expected:,.0f}")
        assert run_command(page, tmp_path)["predictions"] == [expected]
        press(page, "Copy")
        assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#curl")

        # The cookie alone must authorise the event stream and the plot.
        page.get_by_role("link", name="Its dataset").click()
        with page.expect_response(re.compile("/events")) as stream:
            train(page, "price", Optimizer="sgd", Epochs="1000000", Batch="8")
        assert stream.value.status == 200
        plot = page.locator("#loss img")
        expect(plot).not_to_have_attribute("src", plot.get_attribute("src"))
        expect(page.locator("#progress")).to_contain_text("of at most 1,000,000")
        press(page, "Cancel")
        expect(page.locator("#status")).to_have_text("cancelled")
        assert_plots_drawn(page, 1)

        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        assert KEY not in cookie["value"] + page.content()
        press(page, "Sign out")
        page.goto("/")
        expect(page.get_by_label("API key")).to_be_visible()


def test_no_page_opens_without_the_key_or_for_another_site(keyed):
    routes = [
        route for pages in (datasets, jobs, registry, searches) for route in pages.router.routes
    ]
    requests = [(*route.methods, re.sub(r"\{\w+\}", "x", route.path)) for route in routes]
    with httpx.Client(base_url=keyed.url, trust_env=False) as client:
        for key, words in ((PREDICT_KEY, "only ask for predictions"), ("é", "not this server")):
            assert words in client.post("/ui/sign-in", data={"key": key}).text
        for method, path in requests:
            assert client.request(method, path).headers["location"].startswith("/ui/sign-in?")
            predicting = {"Authorization": f"Bearer {PREDICT_KEY}"}
            assert client.request(method, path, headers=predicting).status_code == 403
        foreign = {"Origin": "https://site.example"}
        assert client.post("/ui/sign-in", data={"key": KEY}, headers=foreign).status_code == 403
        signed_in = client.post("/ui/sign-in?next=//site.example", data={"key": KEY})
        assert signed_in.headers["location"] == "/"
        assert "script-src 'self';" in client.get("/").headers["content-security-policy"]
        for method, path in [*requests, ("POST", "/datasets")]:
            assert client.request(method, path, headers=foreign).status_code == 403


def test_hostile_names_and_values_are_text_on_a_dark_phone(browser, server, tmp_path):
    levels = [MARKUP, SHELL, "two\nlines\x1b[2J"]
    columns = {MARKUP: levels * 20, SHELL: range(60), f"{MARKUP}y": [MARKUP, SHELL, SHELL] * 20}
    table = pd.DataFrame(columns | {f"{MARKUP}same": 1, "w" * 200: [0.5, 2] * 30})
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with visit(browser, server.url, refusals=[404], **phone) as page:

        def assert_shown_as_text():
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("#injected").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 360

        drop(page, f"{MARKUP}.csv", table.to_csv(index=False))
        expect(page.locator("h1")).to_have_text(f"{MARKUP}.csv")
        assert_shown_as_text()
        train(page, f"{MARKUP}y")
        expect(page.get_by_text("Some columns were not used")).to_be_visible()
        assert_plots_drawn(page, 4)
        assert "width=360&theme=dark" in page.evaluate("document.images[1].currentSrc")
        for level, label in zip(levels, (MARKUP, SHELL, SHELL), strict=True):
            page.locator("select").select_option(value=json.dumps(level))
            with page.expect_response(lambda response: response.request.method == "POST"):
                press(page, "Predict")
            expect(page.locator("#curl")).to_contain_text(json.dumps(level)[-9:])
            expect(page.locator("output")).to_have_text(label)
            answer = run_command(page, tmp_path)
            assert (answer["predictions"], answer["warnings"]) == ([label], [])
        assert list(tmp_path.iterdir()) == []
        assert "\x1b" not in page.text_content("#curl")
        assert_shown_as_text()
        for path in ("/", "/ui/jobs", "/ui/models", f"/ui/models/{answer['model_id']}"):
            page.goto(path, wait_until="domcontentloaded")
            assert_shown_as_text()
        page.goto("/ui/jobs/<i id=injected>")
        expect(page.get_by_role("alert")).to_contain_text("<i id=injected>")


def test_ambiguities_are_questions_and_a_refusal_keeps_the_form(browser, server, api):
    rows = "".join(f"0{day % 9 + 1}/02/2024,{day * 1.5},{day % 3}\n" for day in range(60))
    with visit(browser, server.url, refusals=[422, 422]) as page:
        drop(page, "asked.csv", f"day,x,grade\n{rows}")
        expect(page.get_by_role("alert")).to_contain_text("two readings")
        press(page, "The day comes first")
        expect(page.get_by_text("2024-02-01 to 2024-02-09")).to_be_visible()
        train(page, "grade", Epochs="many")
        expect(page.get_by_role("alert")).to_contain_text("training.epochs")
        expect(page.get_by_label("Column to predict")).to_have_value("grade")
        train(page, "grade", Epochs="2", Cross="3")
        page.get_by_label("Amounts").check()
        press(page, "Train")
        expect(page.get_by_text("over 3 folds")).to_be_visible()
        job = api.read(f"/jobs/{page.url.rpartition('/')[2]}")
        assert job["config"]["task"] == "regression"
        expect(page.get_by_label("Models compared")).to_contain_text(
            re.compile("Linear.*Neural", re.S)
        )
        expect(page.get_by_text("served", exact=True)).to_have_count(1)
        expect(page.locator(".tiles")).to_contain_text(f"{job['metrics']['spread']['mae']:.2g}")


def test_a_search_is_started_followed_compared_and_cancelled(browser, server, api):
    dataset = api.upload(homes(), name="searched.csv")
    with visit(browser, server.url) as page:
        page.goto(f"/ui/datasets/{dataset['id']}")
        train(page, "rent", **{"Most trials": "2"})
        expect(page.get_by_role("link", name="Try the winner")).to_be_visible()
        search = api.read(f"/searches/{page.url.rpartition('/')[2]}")
        expect(page.locator("mark")).to_have_text(f"{search['leaderboard'][0]['score']:.4g}")
        expect(page.locator(".tiles")).to_contain_text(f"{search['estimate']['rmse']:.4g}")

        page.goto(f"/ui/jobs?search_id={search['id']}")
        for box in page.get_by_role("checkbox").all():
            box.check()
        press(page, "Compare")
        expect(page.locator("#metrics")).to_contain_text("Model l2")
        assert_plots_drawn(page, 1)

        page.goto(f"/ui/datasets/{dataset['id']}")
        train(page, "rent", **{"Most trials": "1000"})
        expect(page.get_by_role("link", name="Trial 1", exact=True)).to_be_visible()
        press(page, "Cancel")
        expect(page.locator("#status")).to_have_text("cancelled")


def test_a_wide_table_is_shown_a_page_at_a_time(api):
    dataset = api.upload({f"c{index}": [index, 0.5] for index in range(250)})
    last = api.get(f"/ui/datasets/{dataset['id']}", params={"start": 200}).text
    assert (last.count('<td class="name">'), last.count('name="exclude"')) == (50, 250)
    found = api.get(f"/ui/datasets/{dataset['id']}", params={"find": "C24"}).text
    assert found.count('<td class="name">') == 11


@pytest.mark.parametrize("copies", [1, 10_000])
def test_a_command_of_any_length_hands_curl_the_body_unchanged(copies, tmp_path):
    body = predict_form.as_json({"rows": [f"{SHELL}\nJSON\n\x9b\u202e!面"] * copies})
    echo = 'curl() { [ "$6" = @- ] && cat || printf %s "$6"; }\n'
    script = echo + predict_form.curl_command(
        "http://host/$(touch injected)", body, needs_key=False
    )
    sent = subprocess.check_output(["sh"], input=script.encode(), cwd=tmp_path)
    assert sent.decode().rstrip("\n") == body
    assert body.isprintable()
    assert list(tmp_path.iterdir()) == []
