"""Routers whose JSON bodies are bounded and strict, and whose errors are documented."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from service.http.bodies import parse_json, read_within
from service.http.context import Context

MAX_JSON_BYTES = 4 * 2**20


async def context_of(request: Request) -> Context:
    context: Context = request.scope["state"]["context"]
    return context


AppContext = Annotated[Context, Depends(context_of)]


class _ParsedRequest(Request):
    def __init__(self, original: Request, body: bytes) -> None:
        # `curl -d` calls everything a form. `http.access` keeps other sites' forms out.
        MutableHeaders(scope=original.scope)["content-type"] = "application/json"
        super().__init__(original.scope, original.receive)
        self._body, self._json = body, parse_json(body)


class StrictJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_then_handle(request: Request) -> Response:
            return await handle(_ParsedRequest(request, await read_within(request, MAX_JSON_BYTES)))

        return parse_then_handle if self.body_field else handle


def feature_router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=StrictJsonRoute)
