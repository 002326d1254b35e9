"""What all pages share: templates, headers, the access check, and showing errors as pages."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.datastructures import ImmutableMultiDict

from models.training.history import MAX_SHOWN_WEIGHTS
from service.dashboard import labels
from service.db.tables import ACTIVE
from service.errors import UnauthorizedError
from service.http.access import Access
from service.http.bodies import read_within
from service.http.problems import Problem, problem_response
from service.http.routing import MAX_JSON_BYTES
from service.plots.job_settings import flatten

SIGN_IN = "/ui/sign-in"
PAGE_SIZE = 25
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

FormValues = ImmutableMultiDict[str, str]

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("service.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    labels=labels, ACTIVE=ACTIVE, flatten=flatten, MAX_SHOWN_WEIGHTS=MAX_SHOWN_WEIGHTS
)
_templates.filters.update(number=labels.number, display=labels.display)


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    """The response that shows a template, filled in with `values`."""
    signed_in = access_of(request).cookie in request.cookies
    html = _templates.get_template(f"{template}.html").render(
        request=request, signed_in=signed_in, **values
    )
    return HTMLResponse(html, status, HEADERS)


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def as_problem(error: Exception) -> Problem:
    """The problem with which the API would answer this error."""
    return Problem.model_validate_json(bytes(problem_response(error, "/").body))


def origin_of(request: Request) -> str:
    """The server's address as the browser knows it, which a TLS proxy may have changed."""
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
    return request.headers.get("origin") or f"{scheme}://{request.url.netloc}"


async def read_form(request: Request) -> FormValues:
    """The fields of a submitted form, without the blank ones."""
    body = await read_within(request, MAX_JSON_BYTES)
    return FormValues(parse_qsl(body.decode(errors="replace")))


class _PageRoute(APIRoute):
    """A route that sends a visitor without the key to sign in, and shows any error as a page."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_then_handle(request: Request) -> Response:
            try:
                # A page needs the same access as the API's routes, for which `/jobs` stands.
                access_of(request).check("/jobs", dict(request.scope["headers"]))
                return await handle(request)
            except UnauthorizedError:
                here = f"{request.url.path}?{request.url.query}".rstrip("?")
                back = here if request.method == "GET" else "/"
                return redirect(f"{SIGN_IN}?{urlencode({'next': back})}")
            except Exception as error:
                problem = as_problem(error)
                return page(request, "problem", problem.status, problem=problem)

        return check_then_handle


def page_router() -> APIRouter:
    """A router for pages that need the API key, where the server has one."""
    return APIRouter(route_class=_PageRoute, include_in_schema=False)
