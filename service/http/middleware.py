"""ASGI middleware: request ids with logs and timings, errors as problems, and the access check."""

import itertools
import logging
import re
import secrets
import time
from functools import cache

import structlog
from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.http.access import Access
from service.http.problems import problem_response
from service.runtime.logging import request_id

DURATION_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
# These routes are called so often that a log line for each success would hide all other lines.
_FREQUENT_ROUTES = re.compile(r"/predict|/v2.*|.*/invocations|/health/\w+|/metrics")
_VALID_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")

log = structlog.get_logger()


class ObservabilityMiddleware:
    """Middleware that gives each request an id, a log line and a sample in a duration histogram."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self.app = app
        prefix = secrets.token_hex(4).encode()
        self._new_ids = (b"%s-%x" % (prefix, number) for number in itertools.count(1))
        durations = Histogram(
            "gradfit_request_seconds",
            "Time to answer a request",
            ["method", "route", "status"],
            buckets=DURATION_BUCKETS,
            registry=registry,
        )
        # `labels` validates its arguments and takes a lock at every call.
        self._durations_for = cache(durations.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started = time.perf_counter()
        current_id = self._choose_id(scope)
        request_id.set(current_id.decode())
        status = 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message.get("headers", ()),
                    (b"x-request-id", current_id),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            await self.app(scope, receive, send_with_headers)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _choose_id(self, scope: Scope) -> bytes:
        """The client's `X-Request-ID` if it is safe to log, and otherwise a new id."""
        for name, value in scope["headers"]:
            if name == b"x-request-id" and _VALID_REQUEST_ID.fullmatch(value):
                return bytes(value)
        return next(self._new_ids)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"]
        # The route's template rather than the path, so that the number of series is bounded.
        route = getattr(scope.get("route"), "path", "other")
        self._durations_for(method, route, status).observe(seconds)
        level = _log_level(route, status)
        if level is not None:
            seconds = round(seconds, 4)
            path = scope["path"]
            log.log(level, "request", method=method, path=path, status=status, seconds=seconds)


@cache
def _log_level(route: str, status: int) -> int | None:
    """The level of a request's log line, or None if that level is switched off."""
    is_routine = status == 200 and _FREQUENT_ROUTES.fullmatch(route)
    level = logging.DEBUG if is_routine else logging.INFO
    return level if log.is_enabled_for(level) else None


class ProblemMiddleware:
    """Middleware that turns any exception into a problem response.

    An exception handler could not do this: Starlette runs the handler for `Exception` outside all
    middleware, where the response would get no request id, log line or timing.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        response_started = False

        async def send_and_track(message: Message) -> None:
            nonlocal response_started
            response_started = True
            await send(message)

        try:
            await self.app(scope, receive, send_and_track)
        except Exception as error:
            if response_started:
                raise  # The status has been sent, so the server can only cut the response short.
            response = problem_response(error, scope["path"])
            await response(scope, receive, send)


class AccessMiddleware:
    """Middleware that raises an error for a request that `Access` does not allow."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self._access.check(scope["path"], dict(scope["headers"]))
        await self.app(scope, receive, send)
