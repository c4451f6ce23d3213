"""A version while it is served: its snapshot, its views, and what the server says about it."""

import math
from collections.abc import Set
from typing import Any

import numpy as np

from graphtap.protocol.errors import InvalidRequest, ViewGone
from graphtap.protocol.requests import OnGraph
from graphtap.protocol.schema import ArrayPlace, Column, GraphInfo, TypeSchema
from graphtap_kernels.arrays.checks import check_ids
from graphtap_kernels.graph import parts, reverses
from graphtap_kernels.graph.schema import MEMBERS, Owner, by_type
from graphtap_kernels.graph.snapshot import RecentViews, Snapshot, commit
from graphtap_kernels.graph.topology import digest_of
from graphtap_kernels.links.views import with_reverses
from graphtap_server.catalog.manifest import Manifest


class Served:
    """`graph` is what operations read. It is `local` itself, unless shards stand in for that."""

    def __init__(
        self,
        name: str,
        manifest: Manifest,
        graph: Snapshot,
        local: Snapshot,
        mapped: Set[parts.Place],
        in_shards: Set[parts.Place],
    ) -> None:
        self.manifest, self.graph, self.local, self.mapped = manifest, graph, local, mapped
        self.last_used = self.use_noted = -math.inf
        self._views = RecentViews()
        self.gpu_arrays: dict[int, int] = {}  # Bytes by identity, since versions share arrays.
        self.host_arrays: dict[int, int] = {}
        held = {place: [array] for place, array in parts.topology_arrays(local).items()}
        held |= {place: part.arrays() for place, part in parts.table_parts(local).items()}
        arrays = []
        for each in manifest.arrays:
            on_host = [array for array in held[each.place] if isinstance(array, np.ndarray)]
            on_gpu = [array for array in held[each.place] if not isinstance(array, np.ndarray)]
            host = (
                "shards"
                if each.place in in_shards
                else "mapped"
                if each.place in mapped
                else "memory"
            )
            self.gpu_arrays |= {id(array): array.nbytes for array in on_gpu}
            self.host_arrays |= {id(a): a.nbytes for a in on_host if each.place not in mapped}
            gpu_bytes, label = on_gpu[0].nbytes if on_gpu else 0, "/".join(filter(None, each.place))
            arrays.append(
                ArrayPlace(
                    name=label,
                    bytes=each.bytes,
                    gpu_bytes=gpu_bytes,
                    host=host if on_host else None,
                )
            )
        is_mapped = local.device.name == "cpu" and any(map(parts.is_topology, mapped))
        self.info = GraphInfo(
            name=name,
            version=manifest.version,
            bytes=manifest.bytes,
            placement="shards" if in_shards else "mapped" if is_mapped else local.device.name,
            arrays=arrays,
            **_describe(local),
        )

    def snapshot_for(self, request: OnGraph) -> tuple[str | None, Snapshot]:
        """The graph, or the view that the request names or describes, with that view's name."""
        name, schema = request.view, self.graph.schema
        if request.exclude_edges is None:
            if name is None:
                return None, self.graph
            if not (view := self._views.get(name)):
                raise ViewGone(f"The view {name!r} is not kept here. Send its exclude_edges.")
        elif name is None:
            given = by_type(request.exclude_edges, schema.edge_type).items()
            ids = {t: check_ids("exclude_edges", own, schema.count(t), "edges") for t, own in given}
            view = self._views.get(name := digest_of(ids))
            view = view or commit(self.graph, with_reverses(self.graph, ids))
        else:
            raise InvalidRequest("Make a view from the whole graph, with all the edges to exclude.")
        return name, self._views.keep(name, view)


def _type_schema(graph: Snapshot, owner: Owner, **traits: Any) -> TypeSchema:
    data, categories, keys = graph.columns[owner]
    columns = {
        name: Column(
            dtype=data[name].dtype.name,
            shape=data[name].shape[1:],
            categorical=name in categories,
            datetime=graph.schema.is_datetime(owner, name),
        )
        for name in sorted(data)
    }
    return TypeSchema(
        count=graph.schema.count(owner), columns=columns, has_keys=bool(keys), **traits
    )


def _describe(graph: Snapshot) -> dict[str, Any]:
    schema = graph.schema
    with graph.device.working():
        reverse_of = {reverse: str(of) for reverse, of in reversed(reverses.pairs(graph))}
    edges = {
        str(t): _type_schema(
            graph,
            t,
            reverse_of=reverse_of.get(t),
            undirected=each.undirected,
            foreign_key=each.foreign_key,
            is_made=each.made_from is not None,
        )
        for t, each in schema.edges.items()
    }
    return {
        "typed": schema.typed,
        "nodes": {node_type: _type_schema(graph, node_type) for node_type in schema.nodes},
        "edges": edges,
        "members": None if schema.members is None else _type_schema(graph, MEMBERS),
        "num_nodes": sum(schema.nodes.values()),
        "num_edges": sum(len(each.neighbors) for each in graph.topology.incoming.values()),
        "declared_reverses": {str(t): of and str(of) for t, of in schema.reverse_of.items()},
    }
