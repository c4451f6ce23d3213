"""The client: a server's graphs."""

import contextlib
import os
import secrets
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar, Unpack, cast, overload
from urllib.parse import urlencode

import httpx
from numpy.typing import ArrayLike

from graphtap.following import Following
from graphtap.graph import AsyncGraph, BaseGraph, Graph
from graphtap.ingest.declared import AppendArguments, LoadArguments
from graphtap.ingest.uploads import upload_message
from graphtap.ops import AsyncOps, Ops
from graphtap.protocol import calls
from graphtap.protocol.calls import Call, T
from graphtap.protocol.errors import AlreadyExists, Damaged, InvalidRequest, NotFound
from graphtap.protocol.frames import Layout
from graphtap.protocol.inputs import SparseMatrix
from graphtap.protocol.methods import (
    Async,
    Later,
    P,
    call_of,
    remote,
    remote_overloads,
    warn_caller,
)
from graphtap.protocol.options import GraphOptions, IfExists
from graphtap.protocol.requests import check_graph_name
from graphtap.protocol.schema import GraphHistory, GraphInfo, GraphList, HistoryEntry, Status
from graphtap.protocol.tokens import Role, TokenInfo, TokenList, hash_of, new_secret
from graphtap.protocol.versions import note_seen
from graphtap.protocol.wire import DEFAULT_PORT
from graphtap.transport.buffers import PrivateBuffers
from graphtap.transport.connection import Connection
from graphtap.transport.event_loop import LoopNetwork
from graphtap.transport.network import BlockingNetwork, Network, finish
from graphtap.transport.replicas import Replicas
from graphtap.transport.row_cache import RowCache
from graphtap.transport.secret import Secret

G = TypeVar("G", bound=BaseGraph)


class _Loading(Protocol[P]):
    @overload
    def __get__(self, owner: Async, kind: type, /) -> Callable[P, Later[AsyncGraph]]: ...
    @overload
    def __get__(self, owner: object, kind: type, /) -> Callable[P, Graph]: ...


def _takes(_: Callable[P, object]) -> Callable[[Any], _Loading[P]]:
    """Tell type checkers that a method takes these arguments."""
    return lambda method: method


class BaseClient(ABC, Generic[G]):
    """Each call is written once, here. The two clients differ in how they run one."""

    _graph_class: Callable[[calls.Shell, GraphInfo], G]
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
        self.urls = [_checked(each) for each in (url.split(",") if isinstance(url, str) else url)]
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
        """This process's replies by `shared_memory` and `socket`.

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
    def _blocking(self) -> contextlib.AbstractContextManager["Client"]: ...

    @remote
    def status(self, *, timeout: float | None = None) -> Call[Status]:
        """Of the server, or of the first replica that answers."""
        return Status.model_validate_json((yield calls.Broadcast("GET", "/v1/status"))[0])

    @remote
    def graphs(self, *, timeout: float | None = None) -> Call[list[G]]:
        """Where replicas disagree, the version that was stored last, with a warning."""
        listings, by_name = (yield from _listings()), defaultdict(list)
        for listing in listings:
            for info in listing.graphs:
                by_name[info.name].append((listing.changed.get(info.name), info.version, info))
        is_shared = len({listing.folder for listing in listings}) == 1
        for name, found in by_name.items():
            versions = sorted({version for _, version, _ in found})
            if not is_shared and (len(versions) > 1 or len(found) < len(listings)):
                held = f"{len(found)} of {len(listings)} have it, as {' or '.join(versions)}"
                warn_caller(f"The replicas disagree on graph {name!r}: {held}.")
        newest = (max(by_name[name], key=lambda each: each[:2]) for name in sorted(by_name))
        return [self._graph_class(self, info) for *_, info in newest]

    @remote
    def damaged_graphs(self, *, timeout: float | None = None) -> Call[dict[str, str]]:
        """Stored graphs that a server cannot serve, with the reason for each."""
        listings = yield from _listings()
        return {name: why for each in listings for name, why in each.damaged.items()}

    @remote
    def graph(
        self,
        name: str,
        *,
        version: str | None = None,
        follow: bool = False,
        timeout: float | None = None,
    ) -> Call[G]:
        """The current version of a graph, or a version or tag. The handle stays on that version.

        With `follow`, each of its calls and each epoch of its loaders takes the newest instead.
        """
        if follow and version is not None:
            raise InvalidRequest("A handle either follows its graph or stays on a version.")
        graph = yield from call_of(self._look_up, name, version=version)
        return cast(G, Following(graph, self._look_up)) if follow else graph

    @remote
    def _look_up(self, /, name: str, **options: str | None) -> Call[G]:
        query = urlencode({key: value for key, value in options.items() if value is not None})
        path = _path(name) + f"?{query}" * bool(query)
        graph = self._graph_class(self, (yield calls.Describe(path)))
        if options.get("version") is None:
            note_seen(self.seen, name, graph.version)
        return graph

    @remote
    def delete_graph(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """With all its versions and tags."""
        path = f"{_path(name)}?change_id={secrets.token_hex(12)}"
        yield calls.Broadcast("DELETE", path, is_repeatable=True)

    @remote
    def history(
        self, name: str, *, limit: int = 1000, timeout: float | None = None
    ) -> Call[list[HistoryEntry]]:
        """The latest `limit` versions from the current one back, and then any others with tags."""
        bodies = yield calls.Broadcast(
            "GET", f"{_path(name)}/history?{urlencode({'limit': limit})}"
        )
        found = (GraphHistory.model_validate_json(body).history for body in bodies)
        return max(found, key=lambda entries: entries[0].time)

    @remote
    def untag(self, name: str, tag: str, *, timeout: float | None = None) -> Call[None]:
        """Its version then expires like any other."""
        yield calls.Broadcast("POST", f"{_path(name)}/untag", Layout({"tag": tag}))

    @remote
    def restore(self, name: str, version: str, *, timeout: float | None = None) -> Call[G]:
        """Make an earlier version, or a tag's, the current one again. The history keeps both."""
        path, body = _path(name), Layout({"version": version})
        info = yield calls.Change("POST", f"{path}/restore", body, path, builds_on_version=False)
        return self._graph_class(self, info)

    @remote
    def purge(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """Erase the untagged earlier versions and all that was removed, from every file."""
        yield calls.Broadcast("POST", f"{_path(name)}/purge", must_reach_all=True)

    @remote
    def create_token(
        self,
        name: str,
        *,
        graphs: str | Sequence[str],
        role: Role = "read",
        timeout: float | None = None,
    ) -> Call[str]:
        """Make a token for the graphs whose names match a pattern, such as "fraud-*".

        Returns its secret. The servers keep only a hash, so it cannot be shown again.
        """
        patterns, secret = graphs.split(",") if isinstance(graphs, str) else graphs, new_secret()
        fields = {"name": name, "role": role, "graphs": [each.strip() for each in patterns]}
        body = Layout(fields | {"sha256": hash_of(secret)})
        yield calls.Broadcast("POST", "/v1/tokens", body, is_repeatable=True)
        return secret

    @remote
    def tokens(self, *, timeout: float | None = None) -> Call[list[TokenInfo]]:
        """The named tokens whose graphs are all among this client's."""
        bodies = yield calls.Broadcast("GET", "/v1/tokens")
        found = {t.name: t for body in bodies for t in TokenList.model_validate_json(body).tokens}
        return [found[name] for name in sorted(found)]

    @remote
    def revoke_token(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """It fails if a replica cannot be reached, since the token might still work there."""
        body = Layout({"name": name})
        yield calls.Broadcast("POST", "/v1/tokens/revoke", body, must_reach_all=True)

    def _existing(self, name: str, if_exists: IfExists) -> Call[G | None]:
        """Settle `if_exists` before anything is read or sent. The server checks again."""
        check_graph_name(name)
        if if_exists != "replace":
            with contextlib.suppress(NotFound, Damaged):
                graph = yield from call_of(self.graph, name)
                if if_exists == "error":
                    raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
                return graph if (yield calls.IsEverywhere(_path(name))) else None
        return None

    @remote
    def create_graph(
        self,
        name: str,
        src: ArrayLike | SparseMatrix | None = None,
        dst: ArrayLike | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[GraphOptions],
    ) -> Call[G]:
        """Upload a graph whose edge i runs from `src[i]` to `dst[i]`, and return once it is stored.

        `src` alone may be a SciPy matrix with a row for each source. For a typed graph give
        `edges={(src_type, relation, dst_type): (src, dst)}` instead, and `num_nodes`, `keys`,
        `node_data` and `edge_data` by type. With `if_exists="reuse"`, a graph that already has the
        name is returned as it is, and nothing is uploaded.
        """
        if existing := (yield from self._existing(name, options.get("if_exists", "replace"))):
            return existing
        message = yield calls.LocalWork(lambda: upload_message(src, dst, **options))
        body = Layout(message, options.get("on_progress"))
        info = yield calls.Change("PUT", _path(name), body, _path(name), builds_on_version=False)
        note_seen(self.seen, name, info.version)
        if dropped := ", ".join(info.dropped_columns):
            warn_caller(
                f"The new version of {name!r} lacks the columns {dropped}. The last one is in "
                f"client.history({name!r}), and client.restore brings it back."
            )
        return self._graph_class(self, info.model_copy(update={"dropped_columns": []}))

    @_takes(LoadArguments)
    @remote_overloads
    def load_graph(
        self,
        name: str,
        path: Any = None,
        *,
        if_exists: IfExists = "replace",
        verbose: bool = False,
        **options: Any,
    ) -> Call[G]:
        """Read a graph from its tables, here in the client, and upload it.

        `path` is the edges, as a table or as tables by edge type; or a `graph.toml`, a dataset
        folder or a graph file. `graphtap.ingest.declared.LoadOptions` has the options. `verbose`
        shows a progress bar, then a summary of what was read.
        """
        from graphtap import display

        def read() -> Any:
            from graphtap.ingest.load import reading

            return reading(path, options, progress)

        if existing := (yield from self._existing(name, if_exists)):
            return existing
        with display.loading(verbose) as progress, contextlib.ExitStack() as files:
            loaded = yield from calls.entered(files, read)
            arguments: Any = loaded.arguments | {"on_progress": partial(display.sending, progress)}
            graph = yield from call_of(self.create_graph, name, if_exists=if_exists, **arguments)
        if verbose:
            yield from graph._locally(partial(display.describe, notes=loaded.notes))
        return graph

    @_takes(AppendArguments)
    @remote_overloads
    def append(
        self, name: str, path: Any = None, *, change_id: str | None = None, **options: Any
    ) -> Call[G]:
        """Read tables as `load_graph` does, and add them to a graph as one new version.

        Edges are added, and nodes are added or updated by key. Either may be left out.
        """

        def read() -> Any:
            from graphtap.ingest.append import reading_changes

            return reading_changes(graph, path, options)

        graph = yield from call_of(self.graph, name)
        with contextlib.ExitStack() as files:
            changes = yield from calls.entered(files, read)
            return (yield from graph._commit(changes, change_id=change_id))

    @remote
    def from_pyg(
        self,
        name: str,
        data: object,
        *,
        node_attrs: Sequence[str] = (),
        edge_attrs: Sequence[str] = (),
        member_attrs: Sequence[str] = (),
        timeout: float | None = None,
        **options: Unpack[GraphOptions],
    ) -> Call[G]:
        """Upload a `Data`, `HeteroData` or `TemporalData`; or a `Batch` or list, as a collection.

        Attributes become columns, and a warning names any that cannot. Where sizes do not tell
        whose an attribute is, name it in `node_attrs`, `edge_attrs` or `member_attrs`.
        """
        from graphtap.ingest.pyg import from_pyg

        owners = {"nodes": node_attrs, "edges": edge_attrs, "members": member_attrs}
        read = yield calls.LocalWork(partial(from_pyg, data, owners))
        return (yield from call_of(self.create_graph, name, **{**read, **options}))

    @remote
    def from_networkx(
        self,
        name: str,
        graph: object,
        *,
        timeout: float | None = None,
        **options: Unpack[GraphOptions],
    ) -> Call[G]:
        """Upload a NetworkX graph. Its nodes become keys, and its attributes columns."""
        from graphtap.ingest.networkx import from_networkx

        read = yield calls.LocalWork(partial(from_networkx, graph))
        return (yield from call_of(self.create_graph, name, **{**read, **options}))


class Client(BaseClient[Graph]):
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


class AsyncClient(BaseClient[AsyncGraph]):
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


def _checked(given: str) -> str:
    url = (given.strip() if "://" in given else f"http://{given.strip()}").rstrip("/")
    try:
        if httpx.URL(url).scheme not in ("http", "https") or not httpx.URL(url).host:
            raise httpx.InvalidURL("it must start with http:// or https://, and a host")
    except httpx.InvalidURL as error:
        raise InvalidRequest(f"{given!r} is not a server's URL: {error}.") from None
    return url


def _path(name: str) -> str:
    return f"/v1/graphs/{check_graph_name(name)}"


def _listings() -> Call[list[GraphList]]:
    bodies = yield calls.Broadcast("GET", "/v1/graphs")
    return [GraphList.model_validate_json(body) for body in reversed(bodies)]


connect = Client
connect_async = AsyncClient
