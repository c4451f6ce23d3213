"""A handle that takes a graph's newest version for each call, and for each epoch."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from graphtap.batch import Batch
from graphtap.changes import Changes, gives_ids
from graphtap.graph import BaseGraph
from graphtap.graph.derived import Derived
from graphtap.graph.handle import On
from graphtap.graph.sampling import NOT_GIVEN, Sampling
from graphtap.loader import BaseLoader, Source, makes_loader
from graphtap.protocol import calls, inputs
from graphtap.protocol.calls import Call
from graphtap.protocol.errors import Conflict
from graphtap.protocol.frames import Message
from graphtap.protocol.methods import call_of, remote
from graphtap.protocol.versions import note_seen

INPUTS = {"loader": "seeds", "link_loader": "edges", "member_loader": "ids"}
LOADERS = {*INPUTS, "cluster_loader", "saint_loader"}  # The latter are always over the whole graph.
CHANGES = {name for name in vars(Changes) if not name.startswith("_")}


class _Newest(Sampling):
    """For a call of one request, which the server answers from its current version."""

    def _which_version(self) -> Message:
        return {"after": self.client.seen.get(self.name, self.version)}

    def _send(self, method: str, fields: Message) -> Call[calls.Reply]:
        reply = yield from super()._send(method, fields)
        note_seen(self.client.seen, self.name, reply.message["version"])
        return reply


class Following:
    """It has all of a graph. Most calls first ask for the newest version, and go on with that.

    An attribute cannot be awaited, so an async handle's are of the version that it last asked for.
    """

    def __init__(self, graph: BaseGraph, look_up: Callable[..., Any]) -> None:
        self.client, self.name = graph.client, graph.name
        self._run, self._is_async = graph._run, graph._is_async
        self._last, self._look_up = graph, partial(call_of, look_up, graph.name)
        self._ids_from = graph.version  # The earliest that the caller may have ids of.

    def __repr__(self) -> str:
        return f"{type(self._last).__name__}({self.name!r}, follow=True)"

    def __dir__(self) -> list[str]:
        return dir(self._last)

    def _newest(self) -> Call[BaseGraph]:
        graph: BaseGraph = yield from self._look_up()
        self._last = graph
        return graph

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._last, name):
            raise AttributeError(name)
        own = getattr(self._last, name)
        if not (inspect.ismethod(own) and hasattr(own, "__wrapped__")):  # It sends nothing.
            return own if self._is_async else getattr(self._run(self._newest()), name)
        return partial(
            self._loader if name in LOADERS else self._change if name in CHANGES else self._call,
            name,
        )

    @remote
    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Call[Any]:
        graph = yield from self._newest()
        return (yield from call_of(getattr(graph, name), *args, **kwargs))

    @remote
    def sample(self, seeds: inputs.Nodes = NOT_GIVEN, *args: Any, **kwargs: Any) -> Call[Batch]:
        """In one round trip, unless it takes the number of nodes to tell what the seeds are."""
        ids = inputs.split_type(seeds)[1]
        are_ids = ids is NOT_GIVEN or (
            ids is not None and inputs.as_array("seeds", ids).dtype not in (np.bool_, np.uint8)
        )
        graph = _Newest(self.client, self._last.info) if are_ids else (yield from self._newest())
        return (yield from call_of(graph.sample, seeds, *args, **kwargs))

    @remote
    def with_node_data(self, *args: Any, **kwargs: Any) -> Call["Following"]:
        self._last = yield from call_of(self._call, "with_node_data", *args, **kwargs)
        return self

    @remote
    def propagate(self, *args: Any, **kwargs: Any) -> Call["Following"]:
        self._last = yield from call_of(self._call, "propagate", *args, **kwargs)
        return self

    changes = Derived.changes

    def _count(self, on: On, kind: inputs.EdgeType | None) -> int:
        return self._last._count(on, kind)

    @remote
    def _change(self, name: str, /, *args: Any, **kwargs: Any) -> Call["Following"]:
        getattr(changes := Changes[Any](self._count), name)(*args, **kwargs)
        yield from self._commit(changes.messages, None, None)
        return self

    def _commit(
        self, messages: list[Message], if_version: str | None, change_id: str | None
    ) -> Call[BaseGraph]:
        try:
            made = yield from self._last._commit(messages, if_version, change_id, self._ids_from)
        except Conflict:
            if any(map(gives_ids, messages)):  # The caller now knows to look its ids up again.
                self._ids_from = (yield from self._newest()).version
            raise
        self._last = made
        return made

    @makes_loader
    def _loader(self, name: str, /, *args: Any, **kwargs: Any) -> Call[BaseLoader]:
        loader: BaseLoader = yield from call_of(self._call, name, *args, **kwargs)
        given = None if name not in INPUTS else args[0] if args else kwargs.get(INPUTS[name])
        by_key = kwargs.get("keys") is not None
        is_listed = inputs.split_type(given)[1] is not None or kwargs.get("pairs") is not None
        if is_listed or by_key:  # Keys keep their meaning when the name is loaded afresh.
            ids_from = None if by_key else loader._source.version
            loader._source_at = partial(self._same_inputs_at, loader._source, ids_from)
        else:
            alone = kwargs | {"rank": 0, "world_size": 1}
            loader._source_at = partial(self._all_inputs_at, name, args, alone)
        return loader

    def _all_inputs_at(
        self, name: str, args: Any, kwargs: Any, version: str | None
    ) -> Call[Source]:
        graph = yield from self._look_up(version=version)
        loader: BaseLoader = yield from call_of(getattr(graph, name), *args, **kwargs)
        return loader._source

    def _same_inputs_at(
        self, first: Source, ids_from: str | None, version: str | None
    ) -> Call[Source]:
        graph = yield from self._look_up(version=version, ids_from=None if version else ids_from)
        return first._replace(
            fetch=partial(graph._fetch, *cast(Any, first.fetch).args), version=graph.version
        )
