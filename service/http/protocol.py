"""uvicorn's HTTP protocol, with short answers sent once the event loop has done what it can.

uvicorn sends an answer's head and its body apart, and at once. Each is a packet that wakes the
client, and under load the two take a third of a one-row prediction.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LONGEST_HELD = 16 * 1024


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Gathering(transport, self.loop)))

    def eof_received(self) -> None:
        self.transport.close()  # or the loop would, without sending what is held


class _Gathering:
    """A transport that holds short writes until the event loop's next turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._held = transport, loop, b""

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > LONGEST_HELD:
            held, self._held = self._held, b""
            self._transport.writelines((held, data))
            return
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self._transport.is_closing():
            self._transport.write(held)

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(self._transport, name)  # found at once from now on
        return found
