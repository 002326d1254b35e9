"""File uploads, sent as a form field or as the raw body, and streamed to disk."""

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
from service.errors import BadRequestError
from service.http.bodies import stream_within, too_large

# Chunks are buffered up to this size, and then written by a thread.
WRITE_BYTES = 2 * 2**20
# A form's boundaries and headers may add this much to the limit on its file.
MAX_FORM_OVERHEAD = 64 * 1024

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
# The bodies that `receive_file` takes, for the OpenAPI document.
BINARY_BODIES = {
    "multipart/form-data": {"schema": _FORM},
    "application/octet-stream": {"schema": _BINARY},
}


class Upload(NamedTuple):
    """A received file."""

    path: Path
    name: str | None
    """The client's name for the file, if it came in a form. It is a label, never a path."""


def file_bodies(example: str) -> dict[str, Any]:
    """The OpenAPI content of a table's upload.

    CSV comes first, because Swagger UI cannot fill a form with an example.
    """
    return {"text/csv": {"schema": {"type": "string"}, "example": example}, **BINARY_BODIES}


@asynccontextmanager
async def receive_file(request: Request, limit: int) -> AsyncIterator[Upload]:
    """Save the request's file in a temporary folder, which is removed when the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file, ThreadPoolExecutor(1) as thread:
            name = await _copy_file(request, _BackgroundWriter(file, thread), limit)
        if path.stat().st_size > limit:
            raise too_large(limit)
        yield Upload(path, name)


class _BackgroundWriter:
    """A double-buffered file writer: a thread writes one buffer while the other is filled.

    The two buffers are reused, because allocating fresh memory costs more than copying.
    """

    def __init__(self, file: BinaryIO, thread: ThreadPoolExecutor) -> None:
        self._file = file
        self._thread = thread
        self._buffer = io.BytesIO()
        self._spare = io.BytesIO()
        self._pending_write: Future[None] | None = None

    def write(self, chunk: bytes) -> None:
        self._buffer.write(chunk)

    async def drain(self) -> None:
        """Pass the buffer to the thread, if it is full."""
        if self._buffer.tell() >= WRITE_BYTES:
            await self._wait_for_thread()
            self._pending_write = self._thread.submit(self._flush, self._buffer)
            self._buffer, self._spare = self._spare, self._buffer

    async def finish(self) -> None:
        await self._wait_for_thread()
        self._flush(self._buffer)

    async def _wait_for_thread(self) -> None:
        if self._pending_write:
            await asyncio.wrap_future(self._pending_write)

    def _flush(self, buffer: io.BytesIO) -> None:
        self._file.write(buffer.getbuffer()[: buffer.tell()])
        buffer.seek(0)


async def _copy_file(request: Request, writer: _BackgroundWriter, limit: int) -> str | None:
    """Copy the request's file to `writer`, and return its name if it has one."""
    media_type, options = parse_options_header(request.headers.get("content-type", ""))
    if media_type == "multipart/form-data":
        form = _FormParser(options.get("boundary"), writer)
        async for chunk in stream_within(request, limit + MAX_FORM_OVERHEAD):
            form.feed(chunk)
            await writer.drain()
        name = form.finish()
    else:
        async for chunk in stream_within(request, limit):
            writer.write(chunk)
            await writer.drain()
        name = None
    await writer.finish()
    return name


class _FormParser:
    """A streaming parser for a multipart form with the one field `file`.

    Starlette's parser would put the file in a temporary file first, so it would be written twice.
    """

    def __init__(self, boundary: str | None, writer: _BackgroundWriter) -> None:
        if not boundary:
            raise BadRequestError("invalid_form", "The multipart Content-Type has no boundary.")
        self._writer = writer
        self._parser = PushMultipartParser(boundary)
        self._file_name: str | None = None

    def feed(self, chunk: bytes) -> None:
        """Parse the next chunk. An empty chunk ends the body."""
        if self._parser.closed:
            return
        try:
            for event in self._parser.parse(chunk):
                if isinstance(event, MultipartSegment):
                    self._start_field(event)
                elif event:
                    self._writer.write(event)
        except MultipartError as error:
            detail = f"The multipart body is malformed: {error}."
            raise BadRequestError("invalid_form", detail) from None

    def finish(self) -> str:
        """End the body, and return the file's name."""
        self.feed(b"")
        if self._file_name is None:
            raise InvalidInputError("invalid_form", "The form has no field `file`.")
        return self._file_name

    def _start_field(self, field: MultipartSegment) -> None:
        if field.name == "file" and self._file_name is None:
            self._file_name = "".join(filter(str.isprintable, field.filename or ""))
            return
        found = quote_names([field.name])
        if field.name == "file":
            found += " twice"
        raise InvalidInputError(
            "invalid_form",
            f"The form must have one field, `file`, but has {found}. "
            "Options go in the query string.",
        )
