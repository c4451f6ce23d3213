"""Where a client's servers are, and how it connects to them."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import httpx

from graphtap.protocol import calls
from graphtap.protocol.calls import Call
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.methods import (
    remote,
)
from graphtap.protocol.schema import Status
from graphtap.protocol.wire import DEFAULT_PORT
from graphtap.transport.buffers import PrivateBuffers
from graphtap.transport.connection import Connection
from graphtap.transport.network import Network
from graphtap.transport.replicas import Replicas
from graphtap.transport.row_cache import RowCache
from graphtap.transport.secret import Secret


class Session(ABC):
    """Each call is written once, in a subclass. The two clients differ in how they run one."""

    _network: Callable[[], Network]

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        timeout: float | None = 300.0,
        shared_memory: bool = True,
        retry_seconds: float = 60.0,
        cache_bytes: int | None = None,
    ) -> None:
        if url is None or url == "":
            url = os.environ.get("GRAPHTAP_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        self.urls = [
            _checked_url(each) for each in (url.split(",") if isinstance(url, str) else url)
        ]
        if not self.urls:
            raise InvalidRequest("Give at least one server's URL.")
        self.url = ",".join(self.urls)
        token = (os.environ.get("GRAPHTAP_TOKEN") if token is None else token) or None
        if token and not (token.isascii() and token.isprintable()):
            raise InvalidRequest("A token must be printable ASCII, with no line break.")
        self._token, self._retry_seconds = Secret(token), retry_seconds
        self._options = calls.checked_timeout(timeout), shared_memory
        if cache_bytes is not None and not (isinstance(cache_bytes, Real) and cache_bytes >= 0):
            raise InvalidRequest(f"cache_bytes must be a number of bytes, got {cache_bytes!r}.")
        self._cache_bytes = cache_bytes and min(cache_bytes, 1 << 62)
        self.seen: dict[str, str] = {}
        self._servers: Replicas | None = None
        self._on_close: Callable[[], Any] | None = None

    @property
    def servers(self) -> Replicas:
        """For the SDK's own use: this process's connections, with its row cache."""
        if self._servers is None or self._servers.pid != os.getpid():
            network, buffers, token = self._network(), PrivateBuffers(), self._token.value
            connections = [
                Connection(network, url, token, *self._options, buffers) for url in self.urls
            ]
            cache = RowCache(self._cache_bytes, buffers)
            self._servers = Replicas(network, connections, self._retry_seconds, cache)
        return self._servers

    @property
    def replies(self) -> Mapping[str, int]:
        """How many of this process's replies came by `shared_memory`, and how many by `socket`.

        `fallback` counts the large ones among the latter that shared memory was meant to carry.
        `cached_rows` and `cached_bytes` are what the row cache has kept from being sent.
        """
        return self.servers.replies

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_servers": None, "_on_close": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    @abstractmethod
    def _run(self, call: Call[Any]) -> Any: ...

    @abstractmethod
    def _blocking(self) -> contextlib.AbstractContextManager[calls.Shell]: ...

    @remote
    def status(self, *, timeout: float | None = None) -> Call[Status]:
        """The status of the server, or of the first replica that answers."""
        return Status.model_validate_json((yield calls.Broadcast("GET", "/v1/status"))[0])


def _checked_url(given: str) -> str:
    url = (given.strip() if "://" in given else f"http://{given.strip()}").rstrip("/")
    try:
        if httpx.URL(url).scheme not in ("http", "https") or not httpx.URL(url).host:
            raise httpx.InvalidURL("it must start with http:// or https://, and a host")
    except httpx.InvalidURL as error:
        raise InvalidRequest(f"{given!r} is not a server's URL: {error}.") from None
    return url
