"""The two clients. Each method is written once, in a base of both."""

import contextlib
from typing import Any, ClassVar, Literal, Self

from graphtap.client.tokens import Tokens
from graphtap.client.uploads import Uploads
from graphtap.graph import AsyncGraph, Graph
from graphtap.ops import AsyncOps, Ops
from graphtap.protocol.calls import Call, T
from graphtap.protocol.methods import Later
from graphtap.transport.event_loop import LoopNetwork
from graphtap.transport.network import BlockingNetwork, finish


class Client(Uploads[Graph], Tokens):
    """A client for the server at `url`, `GRAPHTAP_URL` or this machine's default port.

    Several URLs, as a list or joined by commas, are replicas: an operation goes to the least
    busy, and on to another if that one fails.

    `token` defaults to `GRAPHTAP_TOKEN`. A call that finds the server busy or away is tried again,
    with backoff, for `retry_seconds`. After `timeout` seconds the server stops an operation, which
    raises `DeadlineExceeded`; an upload or a change is waited for while the server lives.
    A call's own `timeout=` is a deadline for all of it, retries included.
    Large replies from a server on the same host arrive in shared memory, unless `shared_memory`
    is False. Where they come by socket or go to a GPU, loaders keep node rows in up to
    `cache_bytes`: by default a quarter of the free memory, and with 0 none.

    Safe to share between threads, and to fork or pickle: each process connects anew. A pickle
    leaves the token out, unless `multiprocessing` makes it.
    """

    _graph_class, _network = Graph, BlockingNetwork

    @property
    def ops(self) -> Ops:
        """Operations on arrays that travel with the request."""
        return Ops(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect, and stop the server if `local` started it. Batches stay valid."""
        finish(self.servers.close())
        if self._on_close:
            self._on_close()

    def _run(self, call: Call[T]) -> T:
        return finish(self.servers.run(call))

    def _blocking(self) -> contextlib.nullcontext[Self]:
        return contextlib.nullcontext(self)


class AsyncClient(Uploads[AsyncGraph], Tokens):
    """A `Client` for asyncio: the same options, and the same calls, awaited.

    Any number of tasks may share it. Cancelling one closes its connection, which stops its request
    at the server.
    """

    _is_async: ClassVar[Literal[True]] = True
    _graph_class, _network = AsyncGraph, LoopNetwork

    @property
    def ops(self) -> AsyncOps:
        """Operations on arrays that travel with the request."""
        return AsyncOps(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect. Batches stay valid."""
        await self.servers.close()

    def _run(self, call: Call[T]) -> Later[T]:
        return self.servers.run(call)

    def _blocking(self) -> Client:
        """Closing it also stops the work of a cancelled call, at its next request."""
        options: Any = {"timeout": self._options[0], "retry_seconds": self._retry_seconds}
        return Client(self.urls, token=self._token.value or "", shared_memory=False, **options)


connect = Client
connect_async = AsyncClient
