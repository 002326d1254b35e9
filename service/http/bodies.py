"""Reading request bodies within their limits, and choosing the type of the answer."""

from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, TypeVar

import orjson
from fastapi import Request
from multipart import parse_options_header
from pydantic import BaseModel, ValidationError

from models.errors import TooLargeError
from service.errors import BadRequestError, NotAcceptableError
from service.http.problems import invalid_request

Schema = TypeVar("Schema", bound=BaseModel)


def raw_headers(request: Request) -> dict[bytes, bytes]:
    """`Request.headers` searches them anew for each name, which shows in a small prediction."""
    return dict(request.scope["headers"])


async def stream_within(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Refuses a declared length at once, and a chunked body as it passes the limit."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    received = 0
    async for chunk in request.stream():
        if (received := received + len(chunk)) > limit:
            raise too_large(limit)
        yield chunk


def too_large(limit: int) -> TooLargeError:
    return TooLargeError("body_too_large", f"The body is past the limit of {limit:,} bytes.")


async def read_within(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in stream_within(request, limit)])


def parse_json(body: bytes) -> Any:
    """Strictly: no NaN, no broken Unicode, and at most 1,024 levels of nesting."""
    try:
        return orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        near = error.doc[error.pos : error.pos + 20]
        hint = " Write a missing number as null." if near.lstrip("-")[:3] in ("NaN", "Inf") else ""
        detail = f"The body is not valid JSON: {error}, near {near!r}.{hint}"
        raise BadRequestError("invalid_json", detail) from None


def validate(schema: type[Schema], given: object) -> Schema:
    """For input that a route parses by itself."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        raise invalid_request(
            [{**e, "loc": ("request", *e["loc"])} for e in error.errors()]
        ) from None


@lru_cache(maxsize=64)
def negotiate(accept: str | None, offered: tuple[str, ...]) -> str:
    """The offered media type that `Accept` likes best; the first of them, where it has no view."""
    ranges = [parse_options_header(part) for part in (accept or "*/*").split(",")]

    def quality(media_type: str) -> tuple[str, bool]:
        for pattern in (media_type, media_type.partition("/")[0] + "/*", "*/*"):
            for asked, options in ranges:
                if asked == pattern:
                    # A quality has one digit before its point, so it can be compared as text.
                    return options.get("q", "1").rstrip("0."), pattern == media_type
        return "", False

    if not quality(best := max(offered, key=quality))[0]:
        raise NotAcceptableError("not_acceptable", f"Accept one of {', '.join(offered)}.")
    return best
