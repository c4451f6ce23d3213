"""All that differs between the sync and the async client: how to connect, read, write and wait.

The rest of the transport is coroutines over a `Network`. On the blocking one they never suspend, so
`finish` runs them with no event loop.
"""

import select
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")

KEEPALIVE_SECONDS = 15
FIRST_READ = 1 << 16


class Link(Protocol):
    """One connection. Silence for `seconds` raises a `TimeoutError` that has no errno."""

    async def send(self, data: bytes | memoryview, seconds: float | None) -> None: ...

    async def receive(self, seconds: float | None) -> bytes:
        """Nothing, if the other end has closed."""

    async def receive_into(self, target: memoryview, seconds: float | None) -> int: ...

    def is_quiet(self) -> bool:
        """Whatever came while it was idle, such as a 408, would be taken for the next reply."""

    def close(self) -> None: ...


class Turns(Protocol):
    """Bounds the requests that are out at once."""

    async def take(self, seconds: float | None) -> None: ...
    def give_back(self) -> None: ...


class Network(Protocol):
    def scope(self) -> Hashable:
        """What a link belongs to, and cannot be used outside."""

    def is_over(self, scope: Any) -> bool: ...
    def turns(self) -> Turns | None: ...

    async def connect(
        self, host: str, port: int, tls: ssl.SSLContext | None, seconds: float
    ) -> Link: ...

    async def pause(self, seconds: float, closed: threading.Event) -> None: ...

    async def compute(self, work: Callable[[], T], must_end: bool = False) -> T:
        """Do slow local work. If it `must_end`, even a cancelled caller waits for it."""


def tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    if sys.platform == "linux":  # By default a dead connection shows only after two hours.
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            connection.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE_SECONDS)


class _BlockingLink:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def _within(self, seconds: float | None) -> socket.socket:
        if seconds != self._socket.gettimeout():  # Setting it is a system call.
            self._socket.settimeout(seconds)
        return self._socket

    async def send(self, data: bytes | memoryview, seconds: float | None) -> None:
        self._within(seconds).sendall(data)

    async def receive(self, seconds: float | None) -> bytes:
        return self._within(seconds).recv(FIRST_READ)

    async def receive_into(self, target: memoryview, seconds: float | None) -> int:
        return self._within(seconds).recv_into(target)

    def is_quiet(self) -> bool:
        if sys.platform == "linux" and type(self._socket) is socket.socket:  # One call for three.
            (poll := select.poll()).register(self._socket, select.POLLIN)
            return not poll.poll(0)
        try:
            self._within(0).recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def close(self) -> None:
        self._socket.close()


class BlockingNetwork:
    def scope(self) -> None:
        return None

    def is_over(self, scope: None) -> bool:
        return False

    def turns(self) -> None:
        """The caller's threads are the bound."""

    async def connect(
        self, host: str, port: int, tls: ssl.SSLContext | None, seconds: float
    ) -> Link:
        tune(connection := socket.create_connection((host, port), seconds))
        return _BlockingLink(
            tls.wrap_socket(connection, server_hostname=host) if tls else connection
        )

    async def pause(self, seconds: float, closed: threading.Event) -> None:
        closed.wait(seconds)

    async def compute(self, work: Callable[[], T], must_end: bool = False) -> T:
        return work()


BLOCKING = BlockingNetwork()


def finish(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that is on the blocking network."""
    try:
        work.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("A blocking call tried to wait for an event loop.")
