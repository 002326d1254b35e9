"""A load generator on bare sockets, since httpx is slower than the servers being measured."""

import asyncio
import re
import time
from collections.abc import Callable

import orjson
import uvloop

from tests.support.api import Api

_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)")


def latencies(
    api: Api,
    path: str,
    message: object,
    until: Callable[[], bool],
    connections: int,
    pause: float = 0,
) -> list[float]:
    """Post `message` repeatedly until `until()` is true, and return each request's seconds.

    Each connection waits `pause` seconds after a response before it sends its next request.
    """
    body = orjson.dumps(message)
    head = (
        f"POST {path} HTTP/1.1\r\n"
        "Host: localhost\r\n"
        "Content-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    request = head.encode() + body
    seconds = []

    async def run_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
        while not until():
            sent = time.perf_counter()
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 200"), headers
            await reader.readexactly(int(_CONTENT_LENGTH.search(headers)[1]))
            seconds.append(time.perf_counter() - sent)
            if pause:
                await asyncio.sleep(pause)
        writer.close()

    async def run_all() -> None:
        await asyncio.gather(*(run_connection() for _ in range(connections)))

    uvloop.run(run_all())
    return seconds


def after(seconds: float) -> Callable[[], bool]:
    """A condition that becomes true this many seconds from now."""
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() > deadline
