"""Every error as an RFC 9457 problem."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from models.errors import (
    CellError,
    GradfitError,
    InvalidInputError,
    TooLargeError,
    UnsupportedFormatError,
)
from service import errors

MEDIA_TYPE = "application/problem+json"
STATUS_OF: dict[type[GradfitError], int] = {
    errors.BadRequestError: 400,
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.NotAcceptableError: 406,
    errors.ConflictError: 409,
    TooLargeError: 413,
    UnsupportedFormatError: 415,
    InvalidInputError: 422,
    errors.UnavailableError: 503,
    errors.StorageFullError: 507,
}

_UNION_BRANCH = re.compile(
    r"constrained-\w+|\w+\[.*\]|float|int|bool|str|EarlyStopping|Range|Choices"
)

log = structlog.get_logger()


class Problem(BaseModel):
    title: str
    status: int
    code: str = Field(description="Stable, for programs")
    detail: str = Field(description="The cause and the remedy, for people")
    errors: list[CellError] = Field(default=[], description="Where the data is at fault")
    error: str | None = Field(default=None, description="`detail` again, under /v2, as it requires")


def problem_response(error: Exception, path: str) -> Response:
    headers: Mapping[str, str] = {}
    if isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers or {}
        code = HTTPStatus(status).name.lower()
        known = GradfitError(code, f"{error.detail}. The routes are described at /docs.")
    else:
        known = _explain(error)
        status = STATUS_OF.get(type(known), 500)
    if status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    if status == 413:
        headers = {"Connection": "close"}  # or the rest of the body would be read and dropped
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=known.code,
        detail=known.detail,
        errors=known.errors,
        error=known.detail if path.startswith("/v2") else None,
    )
    content = problem.model_dump_json(exclude=None if problem.error else {"error"})
    return Response(content, status, headers, MEDIA_TYPE)


def _explain(error: Exception) -> GradfitError:
    if isinstance(error, GradfitError):
        return error
    if isinstance(error, RequestValidationError):
        return invalid_request(error.errors())
    if isinstance(error, ClientDisconnect):
        return errors.BadRequestError("incomplete_body", "The body ended early. Send it again.")
    if outage := errors.as_outage(error):
        log.error(outage.code, error=str(error))
        return outage
    log.error("a request failed", exc_info=error)
    return GradfitError(
        "internal_error", "Something broke. The server's log has it under this X-Request-ID."
    )


def invalid_request(faults: Sequence[Mapping[str, Any]]) -> InvalidInputError:
    by_field: dict[str, dict[str, None]] = {}
    for fault in faults[:50]:
        source, *path = fault["loc"]
        # pydantic also puts the alternatives of a union in the path, such as `literal['auto']`.
        names = [str(part)[:60] for part in path if not _UNION_BRANCH.fullmatch(str(part))]
        message = "is not a known field" if fault["type"] == "extra_forbidden" else fault["msg"]
        field = ".".join(names) or f"the {source}"
        by_field.setdefault(field, {})[message.removeprefix("Value error, ")] = None
    sentences = [f"{field}: {', or '.join(messages)}" for field, messages in by_field.items()]
    return InvalidInputError("invalid_request", "; ".join(sentences[:10]) + ".")
