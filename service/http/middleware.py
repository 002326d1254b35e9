"""In front of FastAPI: an id for each request, the access check, errors, a log line and timings."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import NoReturn

import structlog
from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Histogram
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from service.http.access import Access
from service.http.problems import problem_response
from service.runtime.logging import request_id

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
# So frequent that a line for each success would cost more than the request, and hide the rest.
QUIET = re.compile(r"/predict|/v2.*|.*/invocations|/health/\w+|/metrics")
_USABLE_ID = re.compile(rb"[\w.-]{1,64}")

log = structlog.get_logger()


class Gateway:
    def __init__(
        self,
        app: FastAPI,
        access: Access,
        registry: CollectorRegistry,
        hottest: Iterable[APIRouter],
    ) -> None:
        """Routing and dependency injection cost more than a one-row prediction. So the quiet POST
        routes of `hottest`, which take only the request and text from its path, are called here."""
        self._app, self._access = app, access
        for answered_by_fastapi in (HTTPException, RequestValidationError, Exception):
            app.add_exception_handler(answered_by_fastapi, _pass_on)
        self._direct = [
            route
            for router in hottest
            for route in router.routes
            if isinstance(route, APIRoute)
            and route.methods == {"POST"}
            and QUIET.fullmatch(route.path)
        ]
        prefix = secrets.token_hex(4).encode()
        self._ids = (b"%s-%x" % (prefix, number) for number in itertools.count(1))
        self._durations = Histogram(
            "gradfit_request_seconds",
            "Time to answer a request",
            ["method", "route", "status"],
            buckets=BUCKETS,
            registry=registry,
        )
        self._recorder = cache(self._make_recorder)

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
            for route in self._direct if scope["method"] == "POST" else ():
                if match := route.path_regex.match(scope["path"]):
                    scope["route"] = route
                    response = await route.endpoint(Request(scope, receive), **match.groupdict())
                    await response(scope, receive, send_with_id)
                    break
            else:
                await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status:
                raise  # too late for a problem: the server cuts the answer short
            await problem_response(error, scope["path"])(scope, receive, send_with_id)
        finally:
            record = self._recorder(
                scope["method"], getattr(scope.get("route"), "path", "other"), status
            )
            record(scope["path"], time.perf_counter() - started)

    def _make_recorder(self, method: str, route: str, status: int) -> Callable[[str, float], None]:
        observe = self._durations.labels(method, route, status).observe
        level = logging.DEBUG if status == 200 and QUIET.fullmatch(route) else logging.INFO
        is_logged = log.is_enabled_for(level)

        def record(path: str, seconds: float) -> None:
            observe(seconds)
            if is_logged:
                seconds = round(seconds, 4)
                log.log(level, "request", method=method, path=path, status=status, seconds=seconds)

        return record


async def _pass_on(_request: Request, error: Exception) -> NoReturn:
    raise error
