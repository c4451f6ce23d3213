"""An httpx transport that reads a large body straight into its buffer.

httpx's own transport reads 64 KB at a time and copies each piece twice.
"""

import socket
import ssl
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import cast

import httptools
import httpx

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.wire import FRAME

MAX_CONNECT_SECONDS = 10.0
FIRST_READ = 1 << 16


class _Reply:
    """Collects what httptools parses."""

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self.status = 0
        self.keep_alive = self.complete = False
        self.parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()
        self.keep_alive = self.parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.complete = True

    def read_more(self, connection: socket.socket) -> None:
        if data := connection.recv(FIRST_READ):
            self.parser.feed_data(data)
        elif self.status and not self.headers.keys() & {b"content-length", b"transfer-encoding"}:
            self.complete = True
        else:
            raise ConnectionResetError("the server closed the connection")


class Transport(httpx.BaseTransport):
    """For one origin. A frame comes back as `response.extensions["frame"]`, not as content."""

    def __init__(self, url: httpx.URL, allocate: Callable[[int], AnyArray]) -> None:
        self._url, self._allocate = url, allocate
        self._idle: list[socket.socket] = []

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    def _connect(self, timeout: float | None) -> socket.socket:
        secure, host = self._url.scheme == "https", self._url.host
        address = host, self._url.port or (443 if secure else 80)
        wait = min(timeout or MAX_CONNECT_SECONDS, MAX_CONNECT_SECONDS)
        connection = socket.create_connection(address, wait)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return self._tls.wrap_socket(connection, server_hostname=host) if secure else connection

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        timeout = request.extensions["timeout"]["read"]
        try:
            try:
                return self._exchange(self._idle.pop(), request, timeout)
            except (IndexError, ConnectionError, ssl.SSLEOFError):
                pass  # None was idle, or the server had closed it meanwhile.
            return self._exchange(self._connect(timeout), request, timeout)
        except (OSError, httptools.HttpParserError) as error:
            raise httpx.NetworkError(str(error) or type(error).__name__) from error

    def _exchange(
        self, connection: socket.socket, request: httpx.Request, timeout: float | None
    ) -> httpx.Response:
        reply = _Reply()
        try:
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            _send(connection, request)
            while not reply.status:
                reply.read_more(connection)
            is_frame = reply.headers.get(b"content-type") == FRAME.encode()
            length = reply.headers.get(b"content-length") if is_frame else None
            while not (reply.complete or length):
                reply.read_more(connection)
            content, extensions = b"".join(reply.body), {}
            if is_frame:
                frame = self._allocate(int(length or len(content)))
                _fill(frame.data, content, connection)
                content, extensions = b"", {"frame": frame}
        except BaseException:
            connection.close()
            raise
        finally:
            del reply.parser  # It and the reply refer to each other.
        if reply.keep_alive:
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
        if not (count := connection.recv_into(target[filled:])):
            raise ConnectionResetError("the reply was cut off")
        filled += count


class CookielessClient(httpx.Client):
    """The API has no cookies, and looking for them is a tenth of a small request's time."""

    class _NoCookies(httpx.Cookies):
        def extract_cookies(self, response: httpx.Response) -> None:
            pass

    cookies = _NoCookies()  # type: ignore[override]
