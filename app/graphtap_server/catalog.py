"""The graphs being served, by name and version."""

import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from graphtap.protocol.errors import AlreadyExists, NotFound, VersionGone
from graphtap.protocol.requests import IfExists
from graphtap.protocol.schema import Column, GraphInfo, Schema, TypeSchema
from graphtap_kernels.graph import EdgeSet, Graph, Members, NodeSet
from graphtap_kernels.portable import HostArray


@dataclass(eq=False)
class Served:
    graph: Graph
    info: GraphInfo
    last_used: float = field(default_factory=time.monotonic)


def _type_schema(items: NodeSet | EdgeSet | Members) -> TypeSchema:
    columns = {n: Column(dtype=a.dtype.name, shape=a.shape[1:]) for n, a in items.data.items()}
    return TypeSchema(count=items.count, columns=columns)


def _checksum(array: HostArray) -> str:
    return hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()


def describe(name: str, graph: Graph) -> GraphInfo:
    """Describe a graph in host memory. Its version is a hash of its content."""
    schema = Schema(
        typed=graph.typed,
        nodes={node_type: _type_schema(nodes) for node_type, nodes in graph.nodes.items()},
        edges={str(edge_type): _type_schema(edges) for edge_type, edges in graph.edges.items()},
        members=_type_schema(graph.members) if graph.members else None,
    )
    paths, arrays = zip(*graph.arrays(), strict=True)
    with ThreadPoolExecutor() as threads:
        content = [schema.model_dump(), paths, list(threads.map(_checksum, arrays))]
    return GraphInfo(
        **dict(schema),
        name=name,
        version=hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
        num_nodes=sum(nodes.count for nodes in graph.nodes.values()),
        num_edges=sum(edges.count for edges in graph.edges.values()),
        bytes=sum(array.nbytes for array in arrays),
    )


class Catalog:
    def __init__(self, replaced_seconds: float) -> None:
        self._replaced_seconds = replaced_seconds
        self._lock = threading.Lock()
        self._current: dict[str, Served] = {}
        self._replaced: dict[tuple[str, str], Served] = {}

    def all(self) -> list[Served]:
        with self._lock:
            return [self._current[name] for name in sorted(self._current)]

    def get(self, name: str, version: str | None = None) -> Served:
        with self._lock:
            served = self._current.get(name)
            if served is None:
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

    def standing(self, name: str, if_exists: IfExists) -> Served | None:
        """The graph that makes an upload unnecessary, if there is one."""
        served = self._current.get(name)
        if served and if_exists == "error":
            raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
        return served if if_exists == "reuse" else None

    def find(self, name: str, version: str) -> Served | None:
        try:
            return self.get(name, version)
        except (NotFound, VersionGone):
            return None

    def put(self, served: Served) -> None:
        name = served.info.name
        with self._lock:
            if previous := self._current.get(name):
                self._replaced[name, previous.info.version] = previous
            self._replaced.pop((name, served.info.version), None)
            self._current[name] = served

    def delete(self, name: str) -> None:
        self.get(name)
        with self._lock:
            del self._current[name]
            self._replaced = {key: old for key, old in self._replaced.items() if key[0] != name}

    def sweep(self) -> None:
        oldest = time.monotonic() - self._replaced_seconds
        with self._lock:
            self._replaced = {k: old for k, old in self._replaced.items() if old.last_used > oldest}
