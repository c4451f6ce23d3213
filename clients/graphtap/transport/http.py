"""HTTP/1.1 to one origin, reading a large body straight into its buffer.

httpx reads 64 KB at a time and copies each piece twice, and its requests and responses cost more
than a small batch. Here llhttp does the framing, by way of httptools, and only a frame of a
declared length is read past it.
"""

import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from functools import partial
from typing import NamedTuple

import httptools
import httpx

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.wire import FRAME
from graphtap.transport.network import Link, Network, Turns

MAX_CONNECT_SECONDS = 10.0
CLOSED = ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError


class NoConnection(OSError):
    """Nothing was sent."""


class BadReply(OSError):
    pass


class Request(NamedTuple):
    start: bytes  # The head, and a small body.
    pieces: Iterable[bytes | memoryview] | None  # A large body.
    is_repeatable: bool
    silence: float | None  # The seconds after which the server is given up,
    is_at_work: Callable[[], Awaitable[bool]] | None  # unless it shows by this that it is there.
    deadline: float | None  # By `time.monotonic`.

    def patience(self) -> float | None:
        if self.deadline is None:
            return self.silence
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        return min(left, self.silence or left)


class Response:
    """Collects the first final response that httptools parses. A frame is not in `content`."""

    status, media_type, content = 0, "", b""
    keep_alive = complete = False
    frame: AnyArray

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.body: list[bytes] = []
        self.parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:  # A response that nobody asked for.
            self.keep_alive = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Later ones are trailers.
            self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if self.status:
            return
        if (status := self.parser.get_status_code()) < 200:  # RFC 9110, 15.2: another follows.
            self.headers = {}
            return
        self.status, self.keep_alive = status, self.parser.should_keep_alive()
        media_type = self.headers.get(b"content-type", b"").partition(b";")[0]
        self.media_type = media_type.strip().lower().decode("latin-1")

    def on_body(self, piece: bytes) -> None:
        if not self.complete:
            self.body.append(piece)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)

    async def read_more(self, link: Link, request: Request) -> None:
        try:
            data = await link.receive(request.patience())
        except TimeoutError as error:
            may_wait = error.errno is None and not self.status  # Not TCP's own time-out.
            if may_wait and request.is_at_work and await request.is_at_work():
                return
            raise
        if data:
            try:
                self.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise BadReply(str(error) or type(error).__name__) from error
        elif self.status and not self.headers.keys() & {b"content-length", b"transfer-encoding"}:
            self.complete = True
        else:
            raise ConnectionResetError("the server closed the connection")


class _Pool(NamedTuple):
    idle: list[Link]
    turns: Turns | None

    def kept(self) -> Link | None:
        try:
            while not (link := self.idle.pop()).is_quiet():
                link.close()
        except IndexError:
            return None
        return link

    def close(self) -> None:
        while link := self.kept():
            link.close()


class Transport:
    """Every failure is an `OSError`."""

    def __init__(self, url: httpx.URL, allocate: Callable[[int], AnyArray]) -> None:
        self._url, self._allocate = url, allocate
        self._pools: dict[Hashable, _Pool] = {}
        self._tls: ssl.SSLContext | None = None
        self._making_tls = threading.Lock()
        self.is_closed = False

    def _make_tls(self) -> None:
        with self._making_tls:  # It is slow, and all of a new client's tasks come here at once.
            self._tls = self._tls or httpx.create_ssl_context()

    async def _connect(self, network: Network, request: Request) -> Link:
        if self._url.scheme == "https" and not self._tls:
            await network.compute(self._make_tls)
        host, port = self._url.raw_host.decode(), self._url.port or (443 if self._tls else 80)
        try:
            wait = min(request.patience() or MAX_CONNECT_SECONDS, MAX_CONNECT_SECONDS)
            return await network.connect(host, port, self._tls, wait)
        except OSError as error:
            raise NoConnection(str(error)) from error

    def _pool(self, network: Network) -> _Pool:
        if pool := self._pools.get(scope := network.scope()):
            return pool
        for ended in filter(network.is_over, list(self._pools)):
            self._pools.pop(ended, None)
        return self._pools.setdefault(scope, _Pool([], network.turns()))

    def turns(self, network: Network) -> Turns | None:
        return self._pool(network).turns

    async def send(self, network: Network, request: Request) -> Response:
        # A kept connection may close at any moment, and then nobody knows what the server did.
        if request.is_repeatable and (kept := self._pool(network).kept()):
            try:
                return await self._exchange(network, kept, request)
            except CLOSED:
                pass
        return await self._exchange(network, await self._connect(network, request), request)

    async def _exchange(self, network: Network, link: Link, request: Request) -> Response:
        reply, pool = Response(), self._pool(network)
        try:
            is_sent = await _send(network, link, request)
            while not reply.status:
                await reply.read_more(link, request)
            is_frame = reply.media_type == FRAME
            length = reply.headers.get(b"content-length") if is_frame else None
            while not (reply.complete or length):
                await reply.read_more(link, request)
            content = b"".join(reply.body)
            if is_frame:
                reply.frame = self._allocate(int(length or len(content)))
                await _fill(reply.frame.data, content, link, request)
            else:
                reply.content = content
        except BaseException:  # Also a cancellation: no reply is left to be read by another call.
            link.close()
            raise
        finally:
            del reply.parser  # It and the reply refer to each other.
        if reply.keep_alive and is_sent and request.is_repeatable and not self.is_closed:
            pool.idle.append(link)
        else:
            link.close()
        return reply

    def drop_idle(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()

    def close(self) -> None:
        self.is_closed = True
        self.drop_idle()


async def _send(network: Network, link: Link, request: Request) -> bool:
    """Whether all of it went. RFC 9112, 9.5: a refusal may have come before the end."""
    try:
        await link.send(request.start, request.patience())
        if request.pieces is not None:
            # Making a piece may read files, which the caller removes as soon as this returns.
            make = partial(next, iter(request.pieces), None)
            while (piece := await network.compute(make, must_end=True)) is not None:
                await link.send(piece, request.patience())
    except CLOSED:
        return False
    return True


async def _fill(target: memoryview, start: bytes, link: Link, request: Request) -> None:
    filled = len(start)
    target[:filled] = start
    while filled < len(target):
        room = target[filled : filled + (1 << 30)]  # macOS refuses to receive into 2 GiB or more.
        if not (count := await link.receive_into(room, request.patience())):
            raise ConnectionResetError("the reply was cut off")
        filled += count
