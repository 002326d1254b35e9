"""Exchanging the API key for a cookie, which images and event streams can send too."""

import re
import time
from http import HTTPStatus

from fastapi import APIRouter, Request, Response

from service.dashboard.rendering import SIGN_IN, access_of, origin_of, page, read_form, see
from service.http.access import refuse_other_pages

SESSION_SECONDS = 12 * 3600
_OWN_PAGE = re.compile(r"/ui/[\w/:@.?&=%+-]*")

router = APIRouter(include_in_schema=False)


@router.get(SIGN_IN)
def ask_for_key(request: Request) -> Response:
    return page(request, "sign_in", refusal=None) if access_of(request).key else see("/")


@router.post(SIGN_IN)
async def sign_in(request: Request, next: str = "/") -> Response:
    refuse_other_pages(dict(request.scope["headers"]))
    access, given = access_of(request), (await read_form(request)).get("key", "").strip().encode()
    if not access.is_key(given):
        refusal = "That is not this server's key."
        if access.is_predict_key(given):
            refusal = "That key may only ask for predictions. The dashboard needs the API key."
        return page(request, "sign_in", HTTPStatus.FORBIDDEN, refusal=refusal)
    response = see(next if _OWN_PAGE.fullmatch(next) else "/")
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
    response = see(SIGN_IN)
    # Its name follows from the key, so it is told only to those who have it.
    if (cookie := access_of(request).cookie) in request.cookies:
        response.delete_cookie(cookie)
    return response
