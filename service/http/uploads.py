"""Receiving a file, as a form field or as the raw body, straight to disk."""

import asyncio
import io
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from models.errors import InvalidInputError, quote_names
from service.datasets.schemas import MAX_NAME_LENGTH
from service.errors import BadRequestError
from service.http.bodies import stream_within, too_large

# Chunks are gathered up to this size, and then written off the event loop.
WRITE_BYTES = 2 * 2**20
FORM_OVERHEAD = 64 * 1024

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
# What `receive_file` takes, for the OpenAPI document.
BINARY_BODIES = {
    "multipart/form-data": {"schema": _FORM},
    "application/octet-stream": {"schema": _BINARY},
}


class Upload(NamedTuple):
    path: Path
    name: str | None


def file_bodies(example: str) -> dict[str, Any]:
    """With CSV first: Swagger UI cannot run a form as it stands, nor switch cleanly from one."""
    return {"text/csv": {"schema": {"type": "string"}, "example": example}, **BINARY_BODIES}


@asynccontextmanager
async def receive_file(request: Request, limit: int) -> AsyncIterator[Upload]:
    """The file lies in a folder of its own, which is removed when the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file, ThreadPoolExecutor(1) as writer:
            spool = _Spool(file, writer)
            kind, options = parse_options_header(request.headers.get("content-type", ""))
            form = _Form(options.get("boundary"), spool) if kind == "multipart/form-data" else None
            async for chunk in stream_within(request, limit + FORM_OVERHEAD * bool(form)):
                (form or spool).write(chunk)
                await spool.drain()
            name = form.finish() if form else None
            await spool.finish()
        if path.stat().st_size > limit:
            raise too_large(limit)
        yield Upload(path, name)


class _Spool:
    """Fills one buffer while a thread writes the other. Fresh memory costs more than a copy."""

    def __init__(self, file: BinaryIO, writer: ThreadPoolExecutor) -> None:
        self._file, self._writer = file, writer
        self._filling, self._spare = io.BytesIO(), io.BytesIO()
        self._writing: Future[None] | None = None

    def write(self, chunk: bytes) -> None:
        self._filling.write(chunk)

    async def drain(self) -> None:
        if self._filling.tell() >= WRITE_BYTES:
            await self._written()
            self._writing = self._writer.submit(self._empty, self._filling)
            self._filling, self._spare = self._spare, self._filling

    async def finish(self) -> None:
        await self._written()
        self._empty(self._filling)

    async def _written(self) -> None:
        if self._writing:
            await asyncio.wrap_future(self._writing)

    def _empty(self, buffer: io.BytesIO) -> None:
        self._file.write(buffer.getbuffer()[: buffer.tell()])
        buffer.seek(0)


class _Form:
    """Copies the field `file` out of a multipart body. Starlette's parser would store it twice."""

    def __init__(self, boundary: str | None, file: _Spool) -> None:
        if not boundary:
            raise BadRequestError("invalid_form", "The multipart Content-Type has no boundary.")
        self._file = file
        self._parser = PushMultipartParser(boundary)
        self._name: str | None = None

    def write(self, chunk: bytes) -> None:
        """An empty chunk ends the body."""
        if self._parser.closed:
            return
        try:
            for event in self._parser.parse(chunk):
                if isinstance(event, MultipartSegment):
                    self._begin(event)
                elif event:
                    self._file.write(event)
        except MultipartError as error:
            detail = f"The multipart body is malformed: {error}."
            raise BadRequestError("invalid_form", detail) from None

    def _begin(self, part: MultipartSegment) -> None:
        if part.name != "file" or self._name is not None:
            raise InvalidInputError(
                "invalid_form",
                f"The form must have one field, `file`, but has {quote_names([part.name])}"
                f"{' twice' * (part.name == 'file')}. Options go in the query string.",
            )
        self._name = "".join(filter(str.isprintable, part.filename or ""))[:MAX_NAME_LENGTH]

    def finish(self) -> str:
        """Return the file's name, which is only ever a label."""
        self.write(b"")
        if self._name is None:
            raise InvalidInputError("invalid_form", "The form has no field `file`.")
        return self._name
