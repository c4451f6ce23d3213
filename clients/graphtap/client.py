"""The client: a server's graphs."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import urlencode

import httpx
from numpy.typing import ArrayLike

from graphtap.connection import Connection
from graphtap.graph import Graph
from graphtap.inputs import as_arrays, as_columns, as_edge_ends, as_mapping, type_name
from graphtap.ops import Ops
from graphtap.protocol.errors import InvalidRequest, NotFound
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.requests import IfExists, check_graph_name
from graphtap.protocol.schema import GraphInfo, GraphList, Status
from graphtap.protocol.wire import DEFAULT_PORT


class Client:
    """Safe to share between threads, and to fork or pickle: each process connects anew."""

    def __init__(
        self, url: str | None = None, *, timeout: float | None = 300.0, shared_memory: bool = True
    ) -> None:
        url = url or os.environ.get("GRAPHTAP_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            if httpx.URL(self.url).scheme not in ("http", "https"):
                raise httpx.InvalidURL("it must start with http:// or https://")
        except httpx.InvalidURL as error:
            raise InvalidRequest(f"{url!r} is not a server's URL: {error}.") from None
        self._options = timeout, shared_memory
        self._connection: Connection | None = None
        self._on_close: Callable[[], Any] | None = None

    @property
    def connection(self) -> Connection:
        if self._connection is None or self._connection.pid != os.getpid():
            self._connection = Connection(self.url, *self._options)
        return self._connection

    @property
    def replies(self) -> Mapping[str, int]:
        """This process's replies by `shared_memory` and `socket`.

        `fallback` counts the large ones among the latter that shared memory was meant to carry.
        """
        return self.connection.replies

    @property
    def ops(self) -> Ops:
        """Operations on arrays that travel with the request."""
        return Ops(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None, "_on_close": None}

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect, and stop the server if `local` started it. Batches stay valid."""
        self.connection.close()
        if self._on_close:
            self._on_close()

    def status(self) -> Status:
        return Status.model_validate_json(self.connection.send("GET", "/v1/status").content)

    def graphs(self) -> list[Graph]:
        listed = GraphList.model_validate_json(self.connection.send("GET", "/v1/graphs").content)
        return [Graph(self, info) for info in listed.graphs]

    def graph(self, name: str, *, version: str | None = None) -> Graph:
        """The current version of a graph, or the one named. The handle stays on that version."""
        query = "" if version is None else "?" + urlencode({"version": version})
        return self._graph_from("GET", _path(name) + query)

    def delete_graph(self, name: str) -> None:
        self.connection.send("DELETE", _path(name))

    def _graph_from(self, method: str, path: str, body: Message | None = None) -> Graph:
        response = self.connection.send(method, path, None if body is None else Layout(body))
        return Graph(self, GraphInfo.model_validate_json(response.content))

    def create_graph(
        self,
        name: str,
        src: ArrayLike | None = None,
        dst: ArrayLike | None = None,
        *,
        edges: Mapping[Any, Any] | None = None,
        num_nodes: int | Mapping[str, int] | None = None,
        node_data: Mapping[str, Any] | None = None,
        edge_data: Mapping[Any, Any] | None = None,
        member_offsets: ArrayLike | None = None,
        member_data: Mapping[str, Any] | None = None,
        if_exists: IfExists = "replace",
    ) -> Graph:
        """Upload a graph whose edge i runs from `src[i]` to `dst[i]`.

        For a typed graph give `edges={(src_type, relation, dst_type): (src, dst)}` instead, and
        `num_nodes`, `node_data` and `edge_data` by type. `member_offsets` cuts the nodes of a
        collection into member graphs. With `if_exists="reuse"`, a graph that
        already has the name is returned as it is, and nothing is uploaded.
        """
        if if_exists == "reuse":
            with contextlib.suppress(NotFound):
                return self.graph(name)
        if (src is None, dst is None) != (edges is not None,) * 2:
            raise InvalidRequest("Give src and dst, or for a typed graph give edges alone.")
        body: Message = {"if_exists": if_exists, **as_arrays(member_offsets=member_offsets)}
        if member_data is not None:
            body["member_data"] = as_columns("member_data", member_data)
        if num_nodes is not None:
            body["num_nodes"] = dict(num_nodes) if isinstance(num_nodes, Mapping) else num_nodes
        data = {"node_data": node_data, "edge_data": edge_data}
        if edges is None:
            body |= {"src": as_edge_ends("src", src), "dst": as_edge_ends("dst", dst)}
            body |= {field: as_columns(field, columns) for field, columns in data.items()}
        else:
            body["edges"] = {
                type_name(kind): [as_edge_ends(f"edges[{kind!r}]", end) for end in ends]
                for kind, ends in as_mapping("edges", edges, "{edge_type: (src, dst)}").items()
            }
            for field, by_type in data.items():
                given = as_mapping(field, by_type, "{type: {'x': array}}")
                body[field] = {
                    type_name(t): as_columns(f"{field}[{t!r}]", c) for t, c in given.items()
                }
        return self._graph_from("PUT", _path(name), body)


def _path(name: str) -> str:
    return f"/v1/graphs/{check_graph_name(name)}"


def connect(
    url: str | None = None, *, timeout: float | None = 300.0, shared_memory: bool = True
) -> Client:
    """A client for the server at `url`, `GRAPHTAP_URL` or this machine's default port.

    `timeout` is the longest silence, in seconds, that a request waits out. Large replies from a
    server on the same host arrive in shared memory, unless `shared_memory` is False.
    """
    return Client(url, timeout=timeout, shared_memory=shared_memory)
