"""uvicorn's HTTP protocol, with what a request needs of its connection."""

import asyncio
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from graphtap_server.execution.admission import Lane

Headers = list[tuple[bytes, bytes]]


class Connection(HttpToolsProtocol):
    """It cuts off a reader that stalls, and has short ways for small bodies, in and out."""

    _stall: asyncio.TimerHandle | None = None
    _running: RequestResponseCycle  # `cycle` may be a later one, if requests are pipelined.

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._stall_seconds, self.lane = stall_seconds, Lane()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = self.app_state | {"connection": self}  # Each request gets a copy.
        transport.set_write_buffer_limits(1, 0)  # Pause as soon as anything is left unsent.

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.lane.lose()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # Or a client that hangs up would go unnoticed.

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self.loop.call_later(self._stall_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall:
            self._stall.cancel()

    def whole_body(self) -> bytes | None:
        """In place of ASGI's `receive`, if all of it has arrived."""
        cycle = self._running
        if cycle.more_body or cycle.disconnected or cycle is not self.cycle:
            return None
        body, cycle.body = bytes(cycle.body), bytearray()
        return body

    def send_whole(self, headers: Headers, body: bytes | memoryview) -> bool:
        """A 200 in one write, where ASGI's `send` takes two. False leaves the reply to that."""
        cycle = self._running
        if cycle.disconnected or self.flow.write_paused or not cycle.keep_alive:
            return False
        lines = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
        self.transport.write(b"".join((b"HTTP/1.1 200 OK\r\n", lines, b"\r\n\r\n", body)))
        cycle.response_started = cycle.response_complete = True
        cycle.on_response()
        return True


def connection_of(scope: Scope) -> Connection:
    connection: Connection = scope["state"]["connection"]
    return connection
