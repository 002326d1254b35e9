"""The server that GRADFIT_URL names."""

import ipaddress
import json
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from service.commands.failures import CommandError, Exit, misuse, refusal, reporting
from service.commands.terminal import Json, note

DEFAULT_URL = "http://127.0.0.1:8000"
# Reading a large upload takes as long as it takes, but a stream is pinged every 15 seconds.
TIMEOUT, STREAM_TIMEOUT = httpx.Timeout(None, connect=10), httpx.Timeout(60, connect=10)
RECONNECT_SECONDS, PAUSE_SECONDS = 60, 0.5
PAGE = 1000


@contextmanager
def connect(as_json: bool) -> Iterator["Server"]:
    """The frame of every command."""
    with reporting(as_json), closing(Server()) as server:
        yield server


def path_of(collection: str, reference: str) -> str:
    if not reference.strip("."):  # as a part of a URL, it would name another route
        raise misuse(f"{reference!r} is not an id or a name.")
    return f"/{collection}/{quote(os.fsencode(reference), safe=':@')}"


class Server:
    def __init__(self) -> None:
        url = _address(os.environ.get("GRADFIT_URL", "").strip() or DEFAULT_URL)
        key = os.environ.get("GRADFIT_API_KEY", "").strip()
        if not key.isprintable():
            raise misuse("GRADFIT_API_KEY holds a line break or another control character.")
        # Loading certificates takes longer than a prediction. The bare context trusts none.
        verify = url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.address = str(url.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=url,
            headers={b"Authorization": b"Bearer " + key.encode()} if key else {},
            timeout=TIMEOUT,
            # With a transport of its own, httpx ignores the proxy variables.
            transport=httpx.HTTPTransport(verify=verify) if _is_local(url.host) else None,
            verify=verify,
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A successful answer, whose body is still to be read."""
        try:
            with self._http.stream(method, path, **options) as response:
                if response.headers.get("content-type") == "application/problem+json":
                    raise refusal(json.loads(response.read()))
                if not response.is_success:
                    raise self._stranger(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            detail = f"No gradfit server answers at {self.address}: {error}."
            absent = CommandError(Exit.UNAVAILABLE, "no_server", detail)
            absent.hints.append("Start one with `gradfit serve`, or set GRADFIT_URL to another.")
            raise absent from None
        except UnicodeEncodeError as error:
            raise misuse(f"An argument is not valid {error.encoding} text.") from None
        except httpx.RequestError as error:
            detail = f"The connection to {self.address} broke: {str(error) or 'it timed out'}"
            raise CommandError(Exit.UNAVAILABLE, "connection_lost", detail) from None

    def request(self, method: str, path: str, **options: Any) -> Json:
        with self.stream(method, path, **options) as response:
            try:
                answer: Json = {} if response.status_code == 204 else json.loads(response.read())
            except ValueError:
                raise self._stranger(response) from None
            return answer

    def get(self, path: str, **query: Any) -> Json:
        return self.request("GET", path, params=query)

    def post(self, path: str, body: Json) -> Json:
        # httpx would raise at a NaN, where the server says what is wrong.
        headers = {"Content-Type": "application/json"}
        return self.request("POST", path, content=json.dumps(body), headers=headers)

    def page(self, collection: str, limit: int, **filters: str) -> Json:
        """The newest `limit` items, from as many of the server's pages as it takes."""
        items: list[Json] = []
        while True:
            page = self.get(f"/{collection}", limit=min(PAGE, limit - len(items)), **filters)
            items += page["items"]
            if not page["next_cursor"] or len(items) >= limit:
                return {**page, "items": items}
            filters["cursor"] = page["next_cursor"]

    def events(self, job_id: str, **query: Any) -> Iterator[tuple[str, Json]]:
        """A job's events up to `end`, carrying on where they broke off if the server restarts."""
        path, fields, outage = f"{path_of('jobs', job_id)}/events", {"id": "0"}, Outage()
        while True:
            options = {"params": query, "headers": {"Last-Event-ID": fields["id"]}}
            with outage, self.stream("GET", path, timeout=STREAM_TIMEOUT, **options) as response:
                for fields in _parse_events(response):
                    outage.end()
                    yield fields["event"], json.loads(fields["data"])
                    if fields["event"] == "end":
                        return
            time.sleep(PAUSE_SECONDS)

    def _stranger(self, response: httpx.Response) -> CommandError:
        return CommandError(
            Exit.UNAVAILABLE,
            "no_server",
            f"{self.address} answered {response.status_code} {response.reason_phrase}, but not "
            "as gradfit does. Check GRADFIT_URL.",
        )


class Outage:
    """Swallows the errors of a server that is away, until it has been away too long."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def end(self) -> None:
        self._deadline = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not (isinstance(error, CommandError) and error.status == Exit.UNAVAILABLE):
            return False
        if self._deadline is None:
            self._deadline = time.monotonic() + RECONNECT_SECONDS
            note(f"The server is away. Trying again for {RECONNECT_SECONDS} seconds.")
        return time.monotonic() < self._deadline


def _parse_events(response: httpx.Response) -> Iterator[dict[str, str]]:
    # Not `iter_lines`, which also breaks at separators that may stand in a JSON string.
    unread = b""
    for chunk in response.iter_bytes():
        *blocks, unread = (unread + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.split(": ", 1) for line in block.decode().split("\n"))
            if "data" in fields:
                yield fields


def _address(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise misuse(f"GRADFIT_URL must look like {DEFAULT_URL}.")
    return url


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
