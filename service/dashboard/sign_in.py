"""The sign-in page, which exchanges the API key for a session cookie.

A cookie is needed because a browser cannot add a header to an image or an event stream.
"""

import re
import time
from http import HTTPStatus

from fastapi import APIRouter, Request, Response

from service.dashboard.rendering import SIGN_IN, access_of, origin_of, page, read_form, redirect
from service.http.access import refuse_other_pages

SESSION_SECONDS = 12 * 3600
# Signing in leads only to a page of the dashboard, never to another site.
_DASHBOARD_PATH = re.compile(r"/ui/[\w/:@.?&=%+-]*")

router = APIRouter(include_in_schema=False)


@router.get(SIGN_IN)
def ask_for_key(request: Request) -> Response:
    if not access_of(request).key:
        return redirect("/")
    return page(request, "sign_in", refusal=None)


@router.post(SIGN_IN)
async def sign_in(request: Request, next: str = "/") -> Response:
    refuse_other_pages(dict(request.scope["headers"]))
    access = access_of(request)
    form = await read_form(request)
    given = form.get("key", "").strip().encode()
    if not access.is_key(given):
        refusal = "That is not this server's key."
        if access.is_predict_key(given):
            refusal = "That key may only ask for predictions. The dashboard needs the API key."
        return page(request, "sign_in", HTTPStatus.FORBIDDEN, refusal=refusal)
    response = redirect(next if _DASHBOARD_PATH.fullmatch(next) else "/")
    response.set_cookie(
        access.cookie,
        access.session(until=time.time() + SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        secure=origin_of(request).startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/ui/sign-out")
def sign_out(request: Request) -> Response:
    refuse_other_pages(dict(request.scope["headers"]))
    response = redirect(SIGN_IN)
    cookie = access_of(request).cookie
    # The cookie's name is derived from the key, so it is sent only to a browser that has it.
    if cookie in request.cookies:
        response.delete_cookie(cookie)
    return response
