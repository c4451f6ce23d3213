"""What the server says about a version: its counts and columns, and where its arrays are."""

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol.schema import ArrayPlace, Column, GraphInfo, KeyKind, TypeSchema
from graphtap_kernels.graph import parts, reverses
from graphtap_kernels.graph.schema import MEMBERS, Owner
from graphtap_kernels.graph.snapshot import Snapshot


class Description(NamedTuple):
    info: GraphInfo
    gpu_arrays: dict[int, int]  # Bytes by identity, since versions share arrays.
    host_arrays: dict[int, int]  # Likewise. Mapped ones take no memory, and are left out.


def describe(
    name: str, version: str, graph: Snapshot, mapped: Set[parts.Place], in_shards: Set[parts.Place]
) -> Description:
    arrays, gpu_arrays, host_arrays = [], dict[int, int](), dict[int, int]()
    held = {at: [each] for at, each in parts.topology_arrays(graph, as_stored=False).items()}
    held |= {place: part.arrays() for place, part in parts.table_parts(graph).items()}
    for place, size in parts.sizes(graph).items():
        on_host = [array for array in held[place] if isinstance(array, np.ndarray)]
        on_gpu = [array for array in held[place] if not isinstance(array, np.ndarray)]
        is_mapped = place in mapped
        host = "shards" if place in in_shards else "mapped" if is_mapped else "memory"
        gpu_arrays |= {id(array): array.nbytes for array in on_gpu}
        host_arrays |= {id(array): array.nbytes for array in on_host if not is_mapped}
        gpu_bytes = min(on_gpu[0].nbytes, size) if on_host and on_gpu else size * bool(on_gpu)
        label, where = "/".join(filter(None, place)), host if on_host else None
        arrays.append(ArrayPlace(name=label, bytes=size, gpu_bytes=gpu_bytes, host=where))
    is_mapped = graph.device.name == "cpu" and any(map(parts.is_topology, mapped))
    info = GraphInfo(
        name=name,
        version=version,
        bytes=sum(each.bytes for each in arrays),
        placement="shards" if in_shards else "mapped" if is_mapped else graph.device.name,
        arrays=arrays,
        **_counts_and_columns(graph),
    )
    return Description(info, gpu_arrays, host_arrays)


def _type_schema(graph: Snapshot, owner: Owner, **traits: Any) -> TypeSchema:
    data, categories, keys, derived = graph.columns[owner]
    columns = {
        name: Column(
            dtype=data[name].dtype.name,
            shape=data[name].shape[1:],
            categorical=name in categories,
            datetime=graph.schema.is_datetime(owner, name),
            derived=name in derived,
        )
        for name in sorted(data)
    }
    return TypeSchema(
        count=graph.schema.count(owner),
        removed=graph.topology.removed(owner).size,
        columns=columns,
        has_keys=bool(keys),
        **traits,
    )


def _key_kind(graph: Snapshot, node_type: str) -> KeyKind | None:
    if not graph.schema.nodes[node_type]:
        return None
    keys = graph.columns[node_type].keys
    return "text" if keys and keys.is_text else "integers"


def _counts_and_columns(graph: Snapshot) -> dict[str, Any]:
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
        "nodes": {t: _type_schema(graph, t, key_kind=_key_kind(graph, t)) for t in schema.nodes},
        "edges": edges,
        "members": None if schema.members is None else _type_schema(graph, MEMBERS),
        "num_nodes": sum(schema.nodes.values()),
        "num_edges": sum(each.rows.size for each in graph.topology.incoming.values()),
        "declared_reverses": {str(t): of and str(of) for t, of in schema.reverse_of.items()},
    }
