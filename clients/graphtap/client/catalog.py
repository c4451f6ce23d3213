"""A client's methods that find graphs, and that manage their versions."""

import secrets
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar, cast
from urllib.parse import urlencode

from graphtap.client.session import Session
from graphtap.following import Following
from graphtap.graph import BaseGraph
from graphtap.protocol import calls
from graphtap.protocol.calls import Call
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Layout
from graphtap.protocol.methods import (
    call_of,
    remote,
    warn_caller,
)
from graphtap.protocol.requests import check_graph_name
from graphtap.protocol.schema import GraphHistory, GraphInfo, GraphList, HistoryEntry
from graphtap.protocol.versions import note_seen

G = TypeVar("G", bound=BaseGraph)


def path_of(name: str) -> str:
    return f"/v1/graphs/{check_graph_name(name)}"


def _listings() -> Call[list[GraphList]]:
    bodies = yield calls.Broadcast("GET", "/v1/graphs")
    return [GraphList.model_validate_json(body) for body in reversed(bodies)]


class Catalog(Session, Generic[G]):
    _graph_class: Callable[[calls.Shell, GraphInfo], G]

    @remote
    def graphs(self, *, timeout: float | None = None) -> Call[list[G]]:
        """A handle on each of the server's graphs.

        Where replicas disagree, it is on the version that was stored last, and a warning says so.
        """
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
        """Open a graph at its current version, or at a given version or tag.

        The handle stays on that version. With `follow`, each of its calls and each epoch of its
        loaders takes the newest instead.
        """
        if follow and version is not None:
            raise InvalidRequest("A handle either follows its graph or stays on a version.")
        graph = yield from call_of(self._look_up, name, version=version)
        return cast(G, Following(graph, self._look_up)) if follow else graph

    @remote
    def _look_up(self, /, name: str, **options: str | None) -> Call[G]:
        query = urlencode({key: value for key, value in options.items() if value is not None})
        path = path_of(name) + f"?{query}" * bool(query)
        graph = self._graph_class(self, (yield calls.Describe(path)))
        if options.get("version") is None:
            note_seen(self.seen, name, graph.version)
        return graph

    @remote
    def delete_graph(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """Delete a graph, with all its versions and tags."""
        path = f"{path_of(name)}?change_id={secrets.token_hex(12)}"
        yield calls.Broadcast("DELETE", path, is_repeatable=True)

    @remote
    def history(
        self, name: str, *, limit: int = 1000, timeout: float | None = None
    ) -> Call[list[HistoryEntry]]:
        """List a graph's latest `limit` versions, newest first, and then any others with tags."""
        bodies = yield calls.Broadcast(
            "GET", f"{path_of(name)}/history?{urlencode({'limit': limit})}"
        )
        found = (GraphHistory.model_validate_json(body).history for body in bodies)
        return max(found, key=lambda entries: entries[0].time)

    @remote
    def untag(self, name: str, tag: str, *, timeout: float | None = None) -> Call[None]:
        """Remove a tag. Its version then expires like any other."""
        yield calls.Broadcast("POST", f"{path_of(name)}/untag", Layout({"tag": tag}))

    @remote
    def restore(self, name: str, version: str, *, timeout: float | None = None) -> Call[G]:
        """Make an earlier version, or a tag's, the current one again. The history keeps both."""
        path, body = path_of(name), Layout({"version": version})
        info = yield calls.Change("POST", f"{path}/restore", body, path, builds_on_version=False)
        return self._graph_class(self, info)

    @remote
    def purge(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """Erase the untagged earlier versions and all that was removed, from every file."""
        yield calls.Broadcast("POST", f"{path_of(name)}/purge", must_reach_all=True)
