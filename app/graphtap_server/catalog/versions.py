"""The graphs being served, by name and version."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphtap.protocol.errors import Damaged, NotFound, Unavailable, VersionGone
from graphtap.protocol.schema import ArrayPlace, Column, GraphInfo, GraphList, TypeSchema
from graphtap_kernels.graph import parts, reverses
from graphtap_kernels.graph.placement import halves
from graphtap_kernels.graph.snapshot import EdgeSet, Graph, Members, NodeSet
from graphtap_kernels.shards.partition import is_shared_out
from graphtap_server.catalog.files import Manifest


def _type_schema(items: NodeSet | EdgeSet | Members, reverse_of: str | None = None) -> TypeSchema:
    columns = {
        name: Column(
            dtype=array.dtype.name,
            shape=array.shape[1:],
            categorical=name in items.categories,
            datetime=name in items.datetimes,
        )
        for name, array in sorted(items.data.items(), key=lambda item: item[0])
    }
    has_keys = isinstance(items, NodeSet) and items.keys is not None
    traits: dict[str, Any] = {"has_keys": has_keys, "reverse_of": reverse_of}
    if isinstance(items, EdgeSet):
        traits |= {"undirected": items.undirected, "foreign_key": items.foreign_key}
        traits["is_made"] = items.made_from is not None
    return TypeSchema(count=items.count, columns=columns, **traits)


@dataclass(eq=False)
class Served:
    graph: Graph
    manifest: Manifest
    info: GraphInfo
    mapped: bool  # Whether its host arrays are mapped files.
    gpu_arrays: dict[int, int]  # Bytes by identity, since versions may share an array.
    host_arrays: dict[int, int]
    last_used: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, name: str, graph: Graph, manifest: Manifest, mapped: bool) -> "Served":
        placed, arrays = parts.arrays(graph), []
        gpu_arrays: dict[int, int] = {}
        host_arrays: dict[int, int] = {}
        placement = "mapped" if mapped and graph.device.name == "cpu" else graph.device.name
        for stored in manifest.arrays:
            on_gpu, on_host = halves(placed[stored.place])
            gpu_arrays |= {id(each): each.nbytes for each in on_gpu}
            host_arrays |= {id(each): each.nbytes for each in on_host if not mapped}
            is_sent = graph.shards and (
                is_shared_out(stored.place) or stored.place[2] == "incoming"
            )
            host = "shards" if is_sent else "mapped" if mapped else "memory"
            arrays.append(
                ArrayPlace(
                    name="/".join(filter(None, stored.place)),
                    bytes=stored.bytes,
                    gpu_bytes=on_gpu[0].nbytes if on_gpu else 0,
                    host=host if on_host else None,
                )
            )
        with graph.device.working():
            reverse_of = {reverse: str(of) for reverse, of in reversed(reverses.pairs(graph))}
        info = GraphInfo(
            name=name,
            version=manifest.version,
            typed=graph.typed,
            nodes={node_type: _type_schema(nodes) for node_type, nodes in graph.nodes.items()},
            edges={
                str(t): _type_schema(edges, reverse_of.get(t)) for t, edges in graph.edges.items()
            },
            members=_type_schema(graph.members) if graph.members else None,
            num_nodes=sum(nodes.count for nodes in graph.nodes.values()),
            num_edges=sum(len(edges.incoming.neighbors) for edges in graph.edges.values()),
            bytes=manifest.bytes,
            placement="shards" if graph.shards else placement,
            arrays=arrays,
            declared_reverses={str(t): of and str(of) for t, of in graph.reverse_of.items()},
        )
        return cls(graph, manifest, info, mapped, gpu_arrays, host_arrays)


class Catalog:
    def __init__(self, replaced_seconds: float) -> None:
        self.opened = threading.Event()
        self._replaced_seconds = replaced_seconds
        self._lock = threading.Lock()
        self._current: dict[str, Served] = {}
        self._replaced: dict[tuple[str, str], Served] = {}
        self._damaged: dict[str, str] = {}

    def _check_opened(self) -> None:
        if not self.opened.is_set():
            raise Unavailable("The server is still reading its stored graphs.")

    def infos(self) -> list[GraphInfo]:
        with self._lock:
            return [self._current[name].info for name in sorted(self._current)]

    def listing(self) -> GraphList:
        self._check_opened()
        return GraphList(graphs=self.infos(), damaged=dict(self._damaged))

    def get(self, name: str, version: str | None = None) -> Served:
        with self._lock:
            served = self._current.get(name)
            if served is None:
                self._check_opened()
                if name in self._damaged:
                    raise Damaged(self._damaged[name])
                known = ", ".join(sorted(self._current)[:20]) or "none"
                raise NotFound(f"There is no graph {name!r}. Available: {known}.")
            if version is not None and version != served.info.version:
                if (name, version) not in self._replaced:
                    raise VersionGone(
                        f"Graph {name!r} is at version {served.info.version}; version {version!r} "
                        "is not kept. Look the graph up again to use the current one."
                    )
                served = self._replaced[name, version]
            served.last_used = time.monotonic()
            return served

    def current(self, name: str) -> Served | None:
        return self._current.get(name)

    def versions(self) -> set[tuple[str, str]]:
        with self._lock:
            return {
                (name, each.info.version) for name, each in self._current.items()
            } | self._replaced.keys()

    def bytes_in_use(self) -> tuple[int, int]:
        """On the GPU, and in host memory."""
        with self._lock:
            kept = [*self._current.values(), *self._replaced.values()]
        gpu = {key: size for served in kept for key, size in served.gpu_arrays.items()}
        host = {key: size for served in kept for key, size in served.host_arrays.items()}
        return sum(gpu.values()), sum(host.values())

    def put(self, served: Served) -> None:
        name = served.info.name
        with self._lock:
            if previous := self._current.get(name):
                self._replaced[name, previous.info.version] = previous
            self._keep_replaced(
                lambda old: (old.info.name, old.info.version) != (name, served.info.version)
            )
            self._damaged.pop(name, None)
            self._current[name] = served

    def remove(self, name: str, damage: str | None = None) -> None:
        with self._lock:
            if last := self._current.pop(name, None):
                self._replaced[name, last.info.version] = last
            self._damaged.pop(name, None)
            self._keep_replaced(lambda old: old.info.name != name)
            if damage:
                self._damaged[name] = damage

    def sweep(self) -> None:
        oldest = time.monotonic() - self._replaced_seconds
        with self._lock:
            self._keep_replaced(lambda old: old.last_used > oldest)

    def _keep_replaced(self, is_kept: Callable[[Served], bool]) -> None:
        for key, old in list(self._replaced.items()):
            if not is_kept(old):
                del self._replaced[key]
                old.graph.views.clear()  # They and the graph refer to each other.
