"""The one middleware: an id for each request, the access check, errors, a log line and timings."""

import itertools
import re
import secrets
import time
from functools import cache

import structlog
from fastapi import Request
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.http.access import Access
from service.http.problems import problem_response
from service.logs import request_id

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
# So frequent that a line for each success would cost more than the request, and hide the rest.
QUIET = re.compile(r"/predict|/v2.*|.*/invocations|/health/\w+|/metrics")
_USABLE_ID = re.compile(rb"[\w.-]{1,64}")

log = structlog.get_logger()


class Gateway:
    def __init__(
        self, app: ASGIApp, access: Access, registry: CollectorRegistry, hottest: APIRoute
    ) -> None:
        """`hottest` is a POST route that takes only the request. It is called directly, since
        routing and dependency injection cost as much as a one-row prediction."""
        self._app, self._access, self._hottest = app, access, hottest
        prefix = secrets.token_hex(4).encode()
        self._ids = (b"%s-%x" % (prefix, number) for number in itertools.count(1))
        durations = Histogram(
            "gradfit_request_seconds",
            "Time to answer a request",
            ["method", "route", "status"],
            buckets=BUCKETS,
            registry=registry,
        )
        self._durations = cache(durations.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, headers = time.perf_counter(), 0, dict(scope["headers"])
        given = headers.get(b"x-request-id")
        own_id = given if given and _USABLE_ID.fullmatch(given) else next(self._ids)
        request_id.set(own_id.decode())

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = [(b"x-request-id", own_id), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            self._access.check(scope["path"], headers)
            if scope["path"] == self._hottest.path and scope["method"] == "POST":
                scope["route"] = self._hottest
                response = await self._hottest.endpoint(Request(scope, receive))
                await response(scope, receive, send_with_id)
            else:
                await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status:
                raise  # too late for a problem: the server cuts the answer short
            await problem_response(error, scope["path"])(scope, receive, send_with_id)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._durations(scope["method"], route, status).observe(seconds)
        write = log.debug if status == 200 and QUIET.fullmatch(route) else log.info
        write(
            "request",
            method=scope["method"],
            path=scope["path"],
            status=status,
            seconds=round(seconds, 4),
        )
