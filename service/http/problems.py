"""Errors as RFC 9457 problem responses."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import Request, Response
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

# These bound the length of the message about an invalid request.
MAX_FAULTS = 50
MAX_FIELDS = 10
MAX_FIELD_NAME_LENGTH = 60

# pydantic puts the branch of a union, such as `literal['auto']`, in an error's location.
_UNION_BRANCH = re.compile(
    r"constrained-\w+|\w+\[.*\]|float|int|bool|str|EarlyStopping|Range|Choices"
)

log = structlog.get_logger()


class Problem(BaseModel):
    """The body of every error response."""

    title: str
    status: int
    code: str = Field(description="Stable, for programs")
    detail: str = Field(description="The cause and the remedy, for people")
    errors: list[CellError] = Field(default=[], description="Where the data is at fault")
    error: str | None = Field(default=None, description="`detail` again, under /v2, as it requires")


async def handle_exception(request: Request, error: Exception) -> Response:
    """The exception handler for the errors that FastAPI would otherwise render in its format."""
    return problem_response(error, request.scope["path"])


def problem_response(error: Exception, path: str) -> Response:
    """The response for any exception from a request to `path`. Unexpected ones are logged."""
    headers: Mapping[str, str] = {}
    if isinstance(error, HTTPException):
        status = error.status_code
        headers = error.headers or {}
        code = HTTPStatus(status).name.lower()
        cause = GradfitError(code, f"{error.detail}. The routes are described at /docs.")
    else:
        cause = _as_gradfit_error(error)
        status = next((code for kind, code in STATUS_OF.items() if isinstance(cause, kind)), 500)
    if status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    if status == 413:
        # On a connection that stays open, the server would have to read the rest of the body.
        headers = {"Connection": "close"}
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=cause.code,
        detail=cause.detail,
        errors=cause.errors,
        error=cause.detail if path.startswith("/v2") else None,
    )
    content = problem.model_dump_json(exclude=None if problem.error else {"error"})
    return Response(content, status, headers, MEDIA_TYPE)


def _as_gradfit_error(error: Exception) -> GradfitError:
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
    """One error that words pydantic's validation errors field by field."""
    messages_by_field = defaultdict[str, list[str]](list)
    for fault in faults[:MAX_FAULTS]:
        messages = messages_by_field[_field_name(fault["loc"])]
        if fault["type"] == "extra_forbidden":
            message = "is not a known field"
        else:
            message = fault["msg"].removeprefix("Value error, ")
        if message not in messages:
            messages.append(message)
    clauses = [f"{field}: {', or '.join(texts)}" for field, texts in messages_by_field.items()]
    return InvalidInputError("invalid_request", "; ".join(clauses[:MAX_FIELDS]) + ".")


def _field_name(location: Sequence[str | int]) -> str:
    """A location such as `("body", "model", "l2")` as `model.l2`."""
    source, *path = map(str, location)
    names = [part[:MAX_FIELD_NAME_LENGTH] for part in path if not _UNION_BRANCH.fullmatch(part)]
    return ".".join(names) or f"the {source}"
