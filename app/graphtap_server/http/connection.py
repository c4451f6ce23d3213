"""uvicorn's HTTP protocol, with what a request needs to know of its connection."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from graphtap_server.execution.admission import Lane


def protocol(stall_seconds: float) -> type[HttpToolsProtocol]:
    class Protocol(HttpToolsProtocol):
        """Shows a request its connection, and cuts off a reader that stalls."""

        _stall: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._lane = Lane()
            self.app_state = self.app_state | {"lane": self._lane}  # Each request gets a copy.
            transport.set_write_buffer_limits(1, 0)  # Pause as soon as anything is left unsent.

        def connection_lost(self, error: Exception | None) -> None:
            super().connection_lost(error)
            self._lane.lose()

        def on_message_complete(self) -> None:
            super().on_message_complete()
            self.scope["state"]["has_arrived"] = True
            if not self.pipeline:
                self.flow.resume_reading()  # Or a client that hangs up would go unnoticed.

        def pause_writing(self) -> None:
            super().pause_writing()
            self._stall = self.loop.call_later(stall_seconds, self.transport.abort)

        def resume_writing(self) -> None:
            super().resume_writing()
            if self._stall:
                self._stall.cancel()

    return Protocol
