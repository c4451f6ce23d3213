"""An httpx transport that reads a large body straight into its buffer.

httpx's own transport reads 64 KB at a time and copies each piece twice. Here llhttp does the
framing, by way of httptools, and only a frame of a declared length is read past it.
"""

import socket
import ssl
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, cast

import httptools
import httpx

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.wire import FRAME

MAX_CONNECT_SECONDS = 10.0
KEEPALIVE_SECONDS = 15
FIRST_READ = 1 << 16
CLOSED = ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError


class Handling(NamedTuple):
    """A request's `extensions["handling"]`."""

    silence: float | None  # The seconds after which the server is given up,
    is_at_work: Callable[[], bool] | None  # unless it shows by this that it is still there.
    is_repeatable: bool


class _Reply:
    """Collects the first final response that httptools parses."""

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.body: list[bytes] = []
        self.status = 0
        self.keep_alive = self.complete = False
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
        else:
            self.status, self.keep_alive = status, self.parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        if not self.complete:
            self.body.append(piece)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)

    @property
    def media_type(self) -> str:
        return (
            self.headers.get(b"content-type", b"")
            .partition(b";")[0]
            .strip()
            .lower()
            .decode("latin-1")
        )

    def read_more(self, connection: socket.socket, is_at_work: Callable[[], bool] | None) -> None:
        try:
            data = connection.recv(FIRST_READ)
        except TimeoutError as error:
            if error.errno is None and is_at_work and is_at_work():  # Not TCP's own time-out.
                return
            raise
        if data:
            self.parser.feed_data(data)
        elif self.status and not self.headers.keys() & {b"content-length", b"transfer-encoding"}:
            self.complete = True
        else:
            raise ConnectionResetError("the server closed the connection")


def _is_quiet(connection: socket.socket) -> bool:
    """Whatever came while it was idle, such as a 408, would be taken for the next reply."""
    connection.settimeout(0)
    try:
        connection.recv(1)
    except (BlockingIOError, ssl.SSLWantReadError):
        return True
    except OSError:
        pass
    connection.close()
    return False


class Transport(httpx.BaseTransport):
    """For one origin. A frame comes back as `response.extensions["frame"]`, not as content."""

    def __init__(self, url: httpx.URL, allocate: Callable[[int], AnyArray]) -> None:
        self._url, self._allocate = url, allocate
        self._idle: list[socket.socket] = []

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    def _connect(self, timeout: float | None) -> socket.socket:
        secure, host = self._url.scheme == "https", self._url.raw_host.decode()
        address = host, self._url.port or (443 if secure else 80)
        try:
            wait = min(timeout or MAX_CONNECT_SECONDS, MAX_CONNECT_SECONDS)
            connection = socket.create_connection(address, wait)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            if sys.platform == "linux":  # By default a dead connection shows only after two hours.
                for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                    connection.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE_SECONDS)
            return self._tls.wrap_socket(connection, server_hostname=host) if secure else connection
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error

    def _kept(self) -> socket.socket | None:
        with suppress(IndexError):
            while not _is_quiet(connection := self._idle.pop()):
                pass
            return connection
        return None

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        handling: Handling = request.extensions["handling"]
        try:
            # A kept connection may close at any moment, and then nobody knows what the server did.
            if handling.is_repeatable and (kept := self._kept()):
                with suppress(*CLOSED):
                    return self._exchange(kept, request, handling)
            return self._exchange(self._connect(handling.silence), request, handling)
        except TimeoutError as error:
            raise httpx.ReadTimeout(str(error)) from error
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise httpx.NetworkError(str(error) or type(error).__name__) from error

    def _exchange(
        self, connection: socket.socket, request: httpx.Request, handling: Handling
    ) -> httpx.Response:
        reply, is_sent = _Reply(), False
        try:
            connection.settimeout(handling.silence)
            with suppress(*CLOSED):  # RFC 9112, 9.5: a refusal may have come before the end.
                _send(connection, request)
                is_sent = True
            while not reply.status:
                reply.read_more(connection, handling.is_at_work)
            is_frame = reply.media_type == FRAME
            length = reply.headers.get(b"content-length") if is_frame else None
            while not (reply.complete or length):
                reply.read_more(connection, None)
            content, extensions = (
                b"".join(reply.body),
                dict[str, object](media_type=reply.media_type),
            )
            if is_frame:
                frame = self._allocate(int(length or len(content)))
                _fill(frame.data, content, connection)
                content, extensions["frame"] = b"", frame
        except BaseException:
            connection.close()
            raise
        finally:
            del reply.parser  # It and the reply refer to each other.
        if reply.keep_alive and is_sent and handling.is_repeatable:
            self._idle.append(connection)
        else:
            connection.close()
        stream = httpx.ByteStream(content)
        return httpx.Response(
            reply.status, headers=reply.headers, stream=stream, extensions=extensions
        )

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _send(connection: socket.socket, request: httpx.Request) -> None:
    lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += [b"%s: %s" % header for header in request.headers.raw]
    pieces = iter(cast(Iterable[bytes], request.stream))
    connection.sendall(b"\r\n".join([*lines, b"", next(pieces, b"")]))
    for piece in pieces:
        connection.sendall(piece)


def _fill(target: memoryview, start: bytes, connection: socket.socket) -> None:
    filled = len(start)
    target[:filled] = start
    while filled < len(target):
        # macOS refuses to receive into 2 GiB or more.
        if not (count := connection.recv_into(target[filled : filled + (1 << 30)])):
            raise ConnectionResetError("the reply was cut off")
        filled += count


class CookielessClient(httpx.Client):
    """The API has no cookies, and looking for them is a tenth of a small request's time."""

    class _NoCookies(httpx.Cookies):
        def extract_cookies(self, response: httpx.Response) -> None:
            pass

    cookies = _NoCookies()  # type: ignore[override]
