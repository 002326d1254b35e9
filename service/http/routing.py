"""The routers that features build on, and the dependency that gives a route its context."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.routing import request_response

from service.http.bodies import parse_json, read_within
from service.http.context import Context
from service.http.queries import check_query, parameters_of

MAX_JSON_BYTES = 4 * 2**20

RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


async def _get_context(request: Request) -> Context:
    # Asynchronous, because FastAPI would run a plain function in a thread.
    context: Context = request.state.context
    return context


AppContext = Annotated[Context, Depends(_get_context)]


class _StrictJsonRequest(Request):
    """A request whose body has been read, and is parsed as JSON whatever its Content-Type."""

    def __init__(self, original: Request, body: bytes) -> None:
        # `curl -d` labels every body as a form. Real forms from other sites fail the access check.
        MutableHeaders(scope=original.scope)["content-type"] = "application/json"
        super().__init__(original.scope, original.receive)
        self._content = body
        self._document = parse_json(body)

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._document


class StrictRoute(APIRoute):
    """A route that refuses unknown query parameters, which FastAPI would ignore.

    Its body, if it declares one, must be strict JSON of at most `MAX_JSON_BYTES`.
    """

    def get_route_handler(self) -> RouteHandler:
        handle = super().get_route_handler()
        parameters = parameters_of(self)

        async def check_then_handle(request: Request) -> Response:
            if request.scope["query_string"]:
                check_query(request.query_params, parameters)
            if self.body_field:
                request = _StrictJsonRequest(request, await read_within(request, MAX_JSON_BYTES))
            return await handle(request)

        return check_then_handle


class PlainRoute(APIRoute):
    """A route that FastAPI documents and Starlette runs, without dependency injection.

    Injection would cost as much as a one-row prediction. The endpoint is asynchronous, takes the
    request and the path's parameters as strings, and returns a `Response`. Its query may hold
    only the parameters that `openapi_extra` documents.
    """

    def __init__(self, path: str, endpoint: Callable[..., Awaitable[Response]], **options: Any):
        super().__init__(path, endpoint, **options)
        parameters = parameters_of(self)

        async def handle(request: Request) -> Response:
            if request.scope["query_string"]:
                check_query(request.query_params, parameters)
            return await endpoint(request, **request.path_params)

        self.app = request_response(handle)


def feature_router(prefix: str, tag: str) -> APIRouter:
    """A router for a feature's ordinary routes."""
    return APIRouter(prefix=prefix, tags=[tag], route_class=StrictRoute)


def plain_router(prefix: str, tag: str) -> APIRouter:
    """A router for routes that parse their requests themselves. See `PlainRoute`."""
    return APIRouter(prefix=prefix, tags=[tag], route_class=PlainRoute)
