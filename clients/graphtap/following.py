"""A handle that takes a graph's newest version for each call, and for each epoch."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from graphtap.batch import Batch
from graphtap.changes import Changes, gives_ids
from graphtap.graph import NOT_GIVEN, Graph
from graphtap.loader import Loader, Source
from graphtap.protocol import calls, inputs
from graphtap.protocol.calls import Call
from graphtap.protocol.errors import Conflict
from graphtap.protocol.frames import Message
from graphtap.protocol.versions import note_seen

LOADERS = {"loader": "seeds", "link_loader": "edges", "member_loader": "ids"}  # With their inputs.
CHANGES = {name for name in vars(Changes) if not name.startswith("_")}


class _Newest(Graph):
    """For a call of one request, which the server answers from its current version."""

    def _which_version(self) -> Message:
        return {"after": self.client.seen.get(self.name, self.version)}

    def _send(self, method: str, fields: Message) -> Call[calls.Reply]:
        reply = yield from super()._send(method, fields)
        note_seen(self.client.seen, self.name, reply.message["version"])
        return reply


class Following:
    """It has all of `Graph`. Most calls first ask for the newest version, and go on with that."""

    def __init__(self, graph: Graph, look_up: Callable[..., Graph]) -> None:
        self.client, self.name = graph.client, graph.name
        self._last, self._look_up = graph, partial(look_up, graph.name)
        self._ids_from = graph.version  # The earliest that the caller may have ids of.

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, follow=True)"

    def __dir__(self) -> list[str]:
        return dir(self._last)

    def _newest(self) -> Graph:
        self._last = graph = self._look_up()
        return graph

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._last, name):
            raise AttributeError(name)
        if not inspect.ismethod(getattr(self._last, name)):
            return getattr(self._newest(), name)
        return partial(
            self._loader if name in LOADERS else self._change if name in CHANGES else self._call,
            name,
        )

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._newest(), name)(*args, **kwargs)

    def sample(self, seeds: inputs.Nodes = NOT_GIVEN, *args: Any, **kwargs: Any) -> Batch:
        """In one round trip, unless it takes the number of nodes to tell what the seeds are."""
        ids = inputs.split_type(seeds)[1]
        are_ids = ids is NOT_GIVEN or (
            ids is not None and inputs.as_array("seeds", ids).dtype not in (np.bool_, np.uint8)
        )
        graph = _Newest(self.client, self._last.info) if are_ids else self._newest()
        return graph.sample(seeds, *args, **kwargs)

    def with_node_data(self, *args: Any, **kwargs: Any) -> "Following":
        self._last = self._newest().with_node_data(*args, **kwargs)
        return self

    def changes(
        self, *, if_version: str | None = None, change_id: str | None = None
    ) -> Changes[Graph]:
        return Changes(self._last._count, lambda own: self._commit(own, if_version, change_id))

    def _change(self, name: str, /, *args: Any, **kwargs: Any) -> "Following":
        getattr(changes := Changes[Any](self._last._count), name)(*args, **kwargs)
        self._commit(changes.messages, None, None)
        return self

    def _commit(
        self, messages: list[Message], if_version: str | None, change_id: str | None
    ) -> Graph:
        call = self._last._commit(messages, if_version, change_id, self._ids_from)
        try:
            self._last = made = self.client._run(call)
        except Conflict:
            if any(map(gives_ids, messages)):  # The caller now knows to look its ids up again.
                self._ids_from = self._newest().version
            raise
        return made

    def _loader(self, name: str, /, *args: Any, **kwargs: Any) -> Loader:
        loader: Loader = self._call(name, *args, **kwargs)
        given = args[0] if args else kwargs.get(LOADERS[name])
        is_over_all = inputs.split_type(given)[1] is None and kwargs.get("pairs") is None
        again = (name, args, kwargs | {"rank": 0, "world_size": 1}) if is_over_all else None
        loader._source_at = partial(self._source_at, loader._source, again)
        return loader

    def _source_at(self, first: Source, again: Any, version: str | None) -> Source:
        ids_from = None if again or version else first.version
        graph = self._look_up(version=version, ids_from=ids_from)
        if again:
            name, args, kwargs = again
            return cast(Loader, getattr(graph, name)(*args, **kwargs))._source
        return first._replace(
            fetch=partial(graph._fetch, *cast(Any, first.fetch).args), version=graph.version
        )
