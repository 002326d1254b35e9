"""API keys, session cookies, and the refusal of other sites' requests."""

import re
import stat
import time

import pytest

from service.errors import ForbiddenError, UnauthorizedError
from service.http.access import Access, configure_access
from service.settings import Settings
from tests.support.api import Api, problem
from tests.support.processes import serve
from tests.support.tables import homes

PREDICT_KEY = "only-for-predictions"


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "rebound.example"}, "foreign_host"),
        ({"Host": "localhost.example:80"}, "foreign_host"),
        ({"Host": "127.0.0.1.example"}, "foreign_host"),
        ({"Origin": "https://site.example"}, "cross_site"),
        ({"Origin": "http://127.0.0.1:1"}, "cross_site"),
        ({"Origin": "null"}, "cross_site"),
    ],
)
def test_another_sites_page_cannot_call_a_keyless_server(api, headers, code):
    problem(api.post("/datasets", content="a,b\n1,2\n", headers=headers), 403, code)


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "127.0.0.1:9", "[::1]:8000"])
def test_a_keyless_servers_own_pages_may_call_it(api, host):
    assert api.get("/jobs", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "gradfit.example"])
def test_an_address_beyond_loopback_gets_a_key_that_is_kept_private_and_shown_once(tmp_path, host):
    first, second = (configure_access(Settings(host=host, data_dir=tmp_path)) for _ in range(2))
    assert first.key == second.key == (tmp_path / "api-key").read_bytes().strip()
    assert len(first.key) > 40
    assert stat.S_IMODE((tmp_path / "api-key").stat().st_mode) == 0o600
    assert first.key.decode() in first.greeting
    assert first.key.decode() not in second.greeting


def session_headers(access, token):
    return {b"host": b"gradfit.example", b"cookie": f"a=b; {access.cookie}={token}".encode()}


def test_a_session_is_valid_until_it_expires_and_only_for_its_key():
    access = Access(b"key", b"predict")
    until = int(time.time()) + 60
    token = access.session(until)
    access.check("/jobs", session_headers(access, token))
    for wrong in (
        access.session(until - 61),
        token.replace(str(until), str(until + 1)),
        Access(b"predict", None).session(until),
        "key",
        "é",
        "",
    ):
        with pytest.raises(UnauthorizedError):
            access.check("/jobs", session_headers(access, wrong))
    with pytest.raises(ForbiddenError, match="only ask for predictions"):
        access.check(
            "/jobs", session_headers(access, token) | {b"authorization": b"Bearer predict"}
        )


def test_a_session_counts_only_on_the_servers_own_pages():
    access = Access(b"key", None)
    headers = session_headers(access, access.session(time.time() + 60))
    access.check("/jobs", headers | {b"origin": b"https://gradfit.example"})
    proxied = {b"origin": b"https://outer.example", b"sec-fetch-site": b"same-origin"}
    access.check("/jobs", headers | proxied)
    for origin in (b"https://site.example", b"https://gradfit.example:81", b"null"):
        with pytest.raises(ForbiddenError, match="other sites"):
            access.check("/jobs", headers | {b"origin": origin, b"sec-fetch-site": b"same-site"})


def test_the_api_key_may_do_anything_and_the_prediction_key_only_predict(tmp_path):
    with serve(tmp_path, predict_key=PREDICT_KEY, worker_slots=1) as server:
        key = re.search(r"shown this once: (\S+)", server.output)[1]
        anonymous = server.api
        with Api(server.url, key) as owner, Api(server.url, PREDICT_KEY) as client:
            job = owner.train(owner.upload(homes()), "rent")
            assert client.predict_file(job, homes()) == owner.predict_file(job, homes())
            assert owner.get("/jobs", headers={"Host": "gradfit.example"}).status_code == 200

            for path, operations in anonymous.read("/openapi.json")["paths"].items():
                for method, operation in operations.items():
                    address = re.sub(r"\{\w+\}", "x", path)
                    if "/health/" in path:
                        assert anonymous.request(method, address).status_code == 200
                        continue
                    assert {"key": []} in operation["security"]
                    problem(anonymous.request(method, address), 401, "unauthorized")
                    refused = client.request(method, address).status_code == 403
                    is_prediction = bool(re.search("^/predict|^/v2|invocations$", path))
                    assert refused != is_prediction, path
            for wrong in (f"Bearer {key}x", f"Basic {key}", "Bearer é".encode(), key):
                refusal = anonymous.get("/jobs", headers={"Authorization": wrong})
                assert refusal.headers["www-authenticate"] == "Bearer"
    assert server.output.count(key) == 1
    assert PREDICT_KEY not in server.output
