"""The async client's network: asyncio's transports, reading straight into a reply's buffer."""

import asyncio
import ssl
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from graphtap.transport.network import FIRST_READ, Link, T, tune

MAX_REQUESTS = 64  # To one server. Further tasks wait their turn, and take no file descriptor.


class _LoopLink(asyncio.BufferedProtocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._scratch, self._unread = memoryview(bytearray(FIRST_READ)), deque[bytes]()
        self._room: memoryview | None = None  # What is still empty of a caller's buffer.
        self._waiter: asyncio.Future[bool] | None = None
        self._is_paused = self._is_lost = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost, self._error = True, error
        self._wake()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room or self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        if self._room:
            self._room = self._room[nbytes:]
        else:
            self._unread.append(bytes(self._scratch[:nbytes]))
        self._wake()

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self._wake()

    def _wake(self, in_time: bool = True) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(in_time)

    async def _wait(self, seconds: float | None) -> None:
        self._waiter = self._loop.create_future()
        timer = None if seconds is None else self._loop.call_later(seconds, self._wake, False)
        try:
            if not await self._waiter:
                raise TimeoutError("timed out")
        finally:
            if timer:
                timer.cancel()

    async def send(self, data: bytes | memoryview, seconds: float | None) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)
        while self._is_paused and not self._is_lost:
            await self._wait(seconds)
        if self._transport.is_closing():
            raise ConnectionResetError("the server closed the connection")

    async def receive(self, seconds: float | None) -> bytes:
        while not (self._unread or self._is_lost):
            await self._wait(seconds)
        if self._error and not self._unread:
            raise self._error
        return self._unread.popleft() if self._unread else b""

    async def receive_into(self, target: memoryview, seconds: float | None) -> int:
        if self._unread or self._is_lost:
            data = await self.receive(seconds)
            target[: len(data)] = data[: len(target)]
            if rest := data[len(target) :]:
                self._unread.appendleft(rest)
            return len(data) - len(rest)
        self._room = target
        try:
            while self._room is target and not self._is_lost:
                await self._wait(seconds)
            return len(target) - len(self._room)
        finally:
            self._room = None

    def is_quiet(self) -> bool:
        return not (self._unread or self._transport.is_closing())

    def close(self) -> None:
        with suppress(RuntimeError):  # Its loop has ended.
            self._loop.call_soon_threadsafe(self._transport.abort)


class _Turns:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(MAX_REQUESTS)

    async def take(self, seconds: float | None) -> None:
        if seconds is None or not self._free.locked():
            await self._free.acquire()
        else:
            async with asyncio.timeout(seconds):
                await self._free.acquire()

    def give_back(self) -> None:
        self._free.release()


class LoopNetwork:
    def scope(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def is_over(self, scope: asyncio.AbstractEventLoop | None) -> bool:
        return scope is not None and scope.is_closed()

    def turns(self) -> _Turns:
        return _Turns()

    async def connect(
        self, host: str, port: int, tls: ssl.SSLContext | None, seconds: float
    ) -> Link:
        try:
            async with asyncio.timeout(seconds):
                transport, link = await self.scope().create_connection(
                    _LoopLink, host, port, ssl=tls
                )
        except TimeoutError:
            raise TimeoutError("timed out") from None
        with suppress(OSError):  # It has closed already, as its first request will find.
            if connection := transport.get_extra_info("socket"):
                tune(connection)
        return link

    async def pause(self, seconds: float, closed: threading.Event) -> None:
        await asyncio.sleep(seconds)

    async def compute(self, work: Callable[[], T], must_end: bool = False) -> T:
        if not must_end:
            return await asyncio.to_thread(work)
        running = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(running)
        finally:
            await asyncio.gather(running, return_exceptions=True)
