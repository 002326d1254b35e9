"""The HTTP client for the server that GRADFIT_URL names."""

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
from httpx_sse import EventSource, ServerSentEvent, SSEError

from service.commands.errors import (
    CommandError,
    ExitStatus,
    error_from_problem,
    exit_on_error,
    usage_error,
)
from service.commands.terminal import Json, print_note

DEFAULT_URL = "http://127.0.0.1:8000"
# A request has no time limit, since the server may take minutes to read a large upload.
TIMEOUT = httpx.Timeout(None, connect=10)
# The server pings an event stream every 15 seconds, so a minute's silence means that it is gone.
STREAM_TIMEOUT = httpx.Timeout(60, connect=10)
MAX_OUTAGE_SECONDS = 60
RECONNECT_PAUSE_SECONDS = 0.5
MAX_PAGE_SIZE = 1000


@contextmanager
def connect(as_json: bool) -> Iterator["Client"]:
    """A client for one command. An error in the block is reported, and ends the command."""
    with exit_on_error(as_json), closing(Client()) as client:
        yield client


def resource_path(collection: str, reference: str) -> str:
    """The URL path of one item, such as `/models/rent:3`."""
    if not reference.strip("."):  # an empty segment, `.` or `..` would lead to another route
        raise usage_error(f"{reference!r} is not an id or a name.")
    return f"/{collection}/{quote(os.fsencode(reference), safe=':@')}"


class Client:
    """A connection to a gradfit server. Every failure is raised as a `CommandError`."""

    def __init__(self) -> None:
        url = _parse_url(os.environ.get("GRADFIT_URL", "").strip() or DEFAULT_URL)
        key = os.environ.get("GRADFIT_API_KEY", "").strip()
        if not key.isprintable():
            raise usage_error("GRADFIT_API_KEY holds a line break or another control character.")
        # Loading certificates takes longer than a prediction, so plain HTTP gets an empty context.
        verify = True if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Given a transport, httpx ignores the proxy variables, which must not apply to loopback.
        transport = httpx.HTTPTransport(verify=verify) if _is_local(url.host) else None
        self._address = str(url.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=url,
            headers={b"Authorization": b"Bearer " + key.encode()} if key else {},
            timeout=TIMEOUT,
            transport=transport,
            verify=verify,
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A successful response, whose body is still to be read."""
        try:
            with self._http.stream(method, path, **options) as response:
                if response.headers.get("content-type") == "application/problem+json":
                    raise error_from_problem(json.loads(response.read()))
                if not response.is_success:
                    raise self._not_gradfit(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as cause:
            detail = f"No gradfit server answers at {self._address}: {cause}."
            error = CommandError(ExitStatus.UNAVAILABLE, "no_server", detail)
            error.suggestions.append(
                "Start one with `gradfit serve`, or set GRADFIT_URL to another."
            )
            raise error from None
        except UnicodeEncodeError as cause:
            raise usage_error(f"An argument is not valid {cause.encoding} text.") from None
        except httpx.RequestError as cause:
            detail = f"The connection to {self._address} broke: {str(cause) or 'it timed out'}"
            raise CommandError(ExitStatus.UNAVAILABLE, "connection_lost", detail) from None

    def request(self, method: str, path: str, **options: Any) -> Json:
        """The JSON body of a successful response."""
        with self.stream(method, path, **options) as response:
            if response.status_code == 204:
                return {}
            try:
                body: Json = json.loads(response.read())
            except ValueError:
                raise self._not_gradfit(response) from None
            return body

    def get(self, path: str, **query: Any) -> Json:
        return self.request("GET", path, params=query)

    def post(self, path: str, body: Json) -> Json:
        # httpx's own encoder raises at a NaN. Sent as it is, it gets a clear error from the server.
        headers = {"Content-Type": "application/json"}
        return self.request("POST", path, content=json.dumps(body), headers=headers)

    def newest(self, collection: str, limit: int, **filters: str) -> Json:
        """The newest `limit` items as one page, from as many of the server's pages as it takes."""
        items: list[Json] = []
        while True:
            page_size = min(MAX_PAGE_SIZE, limit - len(items))
            page = self.get(f"/{collection}", limit=page_size, **filters)
            items += page["items"]
            if not page["next_cursor"] or len(items) >= limit:
                return {**page, "items": items}
            filters["cursor"] = page["next_cursor"]

    def events(self, job_id: str, **query: Any) -> Iterator[ServerSentEvent]:
        """A job's events up to `end`. If the stream breaks, it resumes after the last event."""
        path = f"{resource_path('jobs', job_id)}/events"
        last_event_id = "0"
        outage = Outage()
        while True:
            with outage.tolerated():
                for event in self._read_events(path, query, last_event_id):
                    outage.end()
                    last_event_id = event.id
                    yield event
                    if event.event == "end":
                        return
            time.sleep(RECONNECT_PAUSE_SECONDS)

    def _read_events(self, path: str, query: Json, last_event_id: str) -> Iterator[ServerSentEvent]:
        """The events of one connection."""
        headers = {"Last-Event-ID": last_event_id}
        with self.stream(
            "GET", path, params=query, headers=headers, timeout=STREAM_TIMEOUT
        ) as response:
            try:
                for event in EventSource(response).iter_sse():
                    if event.data:  # httpx-sse reports a ping as an event without data
                        yield event
            except SSEError:
                raise self._not_gradfit(response) from None

    def _not_gradfit(self, response: httpx.Response) -> CommandError:
        return CommandError(
            ExitStatus.UNAVAILABLE,
            "no_server",
            f"{self._address} answered {response.status_code} {response.reason_phrase}, but not "
            "as gradfit does. Check GRADFIT_URL.",
        )


class Outage:
    """A time during which the server is unavailable, as it is while it restarts."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    @contextmanager
    def tolerated(self) -> Iterator[None]:
        """Suppress the errors of an unavailable server, until the outage has lasted too long."""
        try:
            yield
        except CommandError as error:
            if error.status != ExitStatus.UNAVAILABLE:
                raise
            if self._deadline is None:
                self._deadline = time.monotonic() + MAX_OUTAGE_SECONDS
                print_note(f"The server is away. Trying again for {MAX_OUTAGE_SECONDS} seconds.")
            if time.monotonic() >= self._deadline:
                raise

    def end(self) -> None:
        """Record that the server has answered, so that a later outage gets the full time."""
        self._deadline = None


def _parse_url(text: str) -> httpx.URL:
    invalid = usage_error(f"GRADFIT_URL must look like {DEFAULT_URL}.")
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise invalid from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise invalid
    return url


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
