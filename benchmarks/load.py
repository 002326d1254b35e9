"""Requests on bare sockets, since httpx is slower than the servers that it would be measuring."""

import asyncio
import re
import time
from collections.abc import Callable

import orjson
import uvloop

from tests.support.api import Api

_LENGTH = re.compile(rb"content-length: (\d+)")


def latencies(
    api: Api,
    path: str,
    message: object,
    until: Callable[[], bool],
    connections: int,
    pause: float = 0,
) -> list[float]:
    """The seconds that each request took. A connection waits `pause` after each answer."""
    body = orjson.dumps(message)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    request, seconds = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body, []

    async def keep_asking() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
        while not until():
            sent = time.perf_counter()
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 200"), headers
            await reader.readexactly(int(_LENGTH.search(headers)[1]))
            seconds.append(time.perf_counter() - sent)
            if pause:
                await asyncio.sleep(pause)
        writer.close()

    async def ask_on_all() -> None:
        await asyncio.gather(*(keep_asking() for _ in range(connections)))

    uvloop.run(ask_on_all())
    return seconds


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() > deadline
