"""A client's methods that store a graph: from arrays, from tables or from another library."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, Unpack, overload

from numpy.typing import ArrayLike

from graphtap.client.catalog import Catalog, G, path_of
from graphtap.graph import AsyncGraph, Graph
from graphtap.ingest.declared import AppendArguments, LoadArguments
from graphtap.ingest.uploads import upload_message
from graphtap.protocol import calls
from graphtap.protocol.calls import Call
from graphtap.protocol.errors import AlreadyExists, Damaged, NotFound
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
from graphtap.protocol.versions import note_seen


class _Loading(Protocol[P]):
    @overload
    def __get__(self, owner: Async, kind: type, /) -> Callable[P, Later[AsyncGraph]]: ...
    @overload
    def __get__(self, owner: object, kind: type, /) -> Callable[P, Graph]: ...


def _takes(_: Callable[P, object]) -> Callable[[Any], _Loading[P]]:
    """Tell type checkers that a method takes these arguments."""
    return lambda method: method


class Uploads(Catalog[G]):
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
        info = yield calls.Change(
            "PUT", path_of(name), body, path_of(name), builds_on_version=False
        )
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
        """Upload PyG's `Data`, `HeteroData` or `TemporalData`. A `Batch` or a list of graphs
        becomes a collection.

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

    def _existing(self, name: str, if_exists: IfExists) -> Call[G | None]:
        """Settle `if_exists` before anything is read or sent. The server checks again."""
        check_graph_name(name)
        if if_exists != "replace":
            with contextlib.suppress(NotFound, Damaged):
                graph = yield from call_of(self.graph, name)
                if if_exists == "error":
                    raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
                return graph if (yield calls.IsEverywhere(path_of(name))) else None
        return None
