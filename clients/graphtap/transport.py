"""An httpx transport that reads a large body straight into its buffer.

httpx's own transport reads 64 KB at a time and copies each piece twice.
"""

import http.client
import ssl
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import cast

import httpx

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.wire import FRAME

LONGEST_CONNECT = 10.0


class Transport(httpx.BaseTransport):
    """For one origin. A frame comes back as `response.extensions["frame"]`, not as content."""

    def __init__(self, url: httpx.URL, allocate: Callable[[int], AnyArray]) -> None:
        self._url, self._allocate = url, allocate
        self._idle: list[http.client.HTTPConnection] = []

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    def _connect(self, timeout: float | None) -> http.client.HTTPConnection:
        host, wait = self._url.host, min(timeout or LONGEST_CONNECT, LONGEST_CONNECT)
        connection = (
            http.client.HTTPSConnection(host, self._url.port or 443, timeout=wait, context=self._tls)
            if self._url.scheme == "https"
            else http.client.HTTPConnection(host, self._url.port or 80, timeout=wait)
        )
        connection.connect()
        return connection

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        timeout = request.extensions["timeout"]["read"]
        try:
            try:
                return self._exchange(self._idle.pop(), request, timeout)
            except (IndexError, ConnectionError, ssl.SSLEOFError):
                # None was idle, or the server had closed it meanwhile.
                return self._exchange(self._connect(timeout), request, timeout)
        except (OSError, http.client.HTTPException) as error:
            raise httpx.NetworkError(str(error) or type(error).__name__) from error

    def _exchange(
        self, connection: http.client.HTTPConnection, request: httpx.Request, timeout: float | None
    ) -> httpx.Response:
        try:
            connection.sock.settimeout(timeout)
            connection.putrequest(request.method, request.url.raw_path.decode(), True, True)
            for name, value in request.headers.raw:
                connection.putheader(name, value)
            connection.endheaders(cast(Iterable[bytes], request.stream))
            reply = connection.getresponse()
            content, extensions = b"", {}
            if reply.getheader("content-type") != FRAME:
                content = reply.read()
            else:
                extensions["frame"] = self._read_frame(reply)
        except BaseException:
            connection.close()
            raise
        if not reply.will_close:
            self._idle.append(connection)
        stream = httpx.ByteStream(content)
        return httpx.Response(
            reply.status, headers=reply.getheaders(), stream=stream, extensions=extensions
        )

    def _read_frame(self, reply: http.client.HTTPResponse) -> AnyArray:
        chunked = reply.read() if reply.length is None else None  # A proxy may drop the length.
        frame = self._allocate(reply.length or len(chunked or b""))
        if chunked is not None:
            frame.data[:] = chunked
        elif reply.readinto(frame.data) < len(frame):
            raise ConnectionResetError("the reply was cut off")
        return frame

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
