"""A snapshot taken apart into an outline and arrays, and put together again on any device.

This is the stored form, so any change but an optional key needs a new format version.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES, Adjacency, Runs
from graphtap_kernels.graph.columns import Column, Table
from graphtap_kernels.graph.schema import MEMBERS, EdgeSchema, EdgeType, Owner, Schema, kind_of
from graphtap_kernels.graph.snapshot import Load, Snapshot, commit
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray

Outline = dict[str, Any]
Place = tuple[str, str, str, str]  # nodes, edges or members; the type; the array's role; its name
TableParts = dict[Place, Column | Vocabulary]
ROW_ARRAYS = "offsets", "neighbors", "edge_ids"
MEMBER_OFFSETS = "members", MEMBERS, "offsets", ""


def _where(owner: Owner) -> tuple[str, str]:
    return f"{kind_of(owner)}s", str(owner)


def _owner_at(kind: str, name: str) -> Owner:
    return EdgeType.parse(name) if kind == "edges" else name


def is_topology(place: Place) -> bool:
    return place[2] in ("incoming", "offsets")


def outline_of(schema: Schema) -> Outline:
    owners: list[Owner] = [*schema.nodes, *schema.edges, MEMBERS]
    order = {owner: place for place, owner in enumerate(owners)}
    dates = sorted(schema.datetimes, key=lambda each: (order[each[0]], each[1]))
    optional = {
        "reverse_of": [[list(t), of and list(of)] for t, of in sorted(schema.reverse_of.items())],
        "foreign_keys": [list(t) for t, edges in schema.edges.items() if edges.foreign_key],
        "datetimes": [[*_where(owner), name] for owner, name in dates],
    }
    return {
        "typed": schema.typed,
        "id_dtype": schema.id_dtype.name,
        "nodes": [list(each) for each in schema.nodes.items()],
        "edges": [
            [list(t), edges.size, edges.undirected, edges.made_from and list(edges.made_from)]
            for t, edges in schema.edges.items()
        ],
        "members": schema.members,
    } | {key: entries for key, entries in optional.items() if entries}


def schema_of(outline: Outline) -> Schema:
    foreign_keys = {EdgeType(*t) for t in outline.get("foreign_keys", ())}
    edges = {
        EdgeType(*t): EdgeSchema(
            number, count, undirected, origin and EdgeType(*origin), EdgeType(*t) in foreign_keys
        )
        for number, (t, count, undirected, origin) in enumerate(outline["edges"])
    }
    return Schema(
        dict(outline["nodes"]),
        edges,
        outline["typed"],
        np.dtype(outline["id_dtype"]),
        outline["members"],
        {EdgeType(*t): of and EdgeType(*of) for t, of in outline.get("reverse_of", ())},
        frozenset((_owner_at(*at), name) for *at, name in outline.get("datetimes", ())),
    )


def types_into(schema: Schema) -> dict[str, list[EdgeType]]:
    found = defaultdict(list)
    for edge_type in schema.edges:
        found[edge_type.dst].append(edge_type)
    return found


def incoming_at(edge_types: list[EdgeType]) -> tuple[str, str, str]:
    """An adjacency is named after its edge type or, if it has several, after their node type."""
    return *_where(edge_types[0] if len(edge_types) == 1 else edge_types[0].dst), "incoming"


def adjacency_arrays(edge_types: list[EdgeType], adjacency: Adjacency) -> dict[Place, Array]:
    found = {name: getattr(adjacency, name) for name in ROW_ARRAYS}
    if adjacency.runs:
        found |= {"run_starts": adjacency.runs.starts, "row_types": adjacency.runs.types}
    return {(*incoming_at(edge_types), name): array for name, array in found.items()}


def adjacency_of(
    device: Device, schema: Schema, edge_types: list[EdgeType], arrays: Mapping[Place, HostArray]
) -> Adjacency:
    def own(name: str) -> Array:
        return device.upload(arrays[*incoming_at(edge_types), name])

    numbers = [schema.edges[t].number for t in edge_types]
    runs = Runs(own("run_starts"), own("row_types")) if len(numbers) > MAX_FEW_TYPES else None
    return Adjacency(device, numbers, own("offsets"), own("neighbors"), own("edge_ids"), runs)


def topology_arrays(graph: Snapshot) -> dict[Place, Array]:
    topology, found = graph.topology, dict[Place, Array]()
    for node_type, edge_types in types_into(graph.schema).items():
        found |= adjacency_arrays(edge_types, topology.incoming[node_type])
    offsets = topology.member_offsets
    return found if offsets is None else found | {MEMBER_OFFSETS: offsets}


def topology_of(device: Device, schema: Schema, arrays: Mapping[Place, HostArray]) -> Topology:
    into = types_into(schema)
    incoming = {t: adjacency_of(device, schema, own, arrays) for t, own in into.items()}
    return Topology(device, schema.nodes, schema.edges, incoming, arrays.get(MEMBER_OFFSETS))


def table_parts(graph: Snapshot) -> TableParts:
    found: TableParts = {}
    for owner, table in graph.columns.items():
        if not isinstance(owner, EdgeType) or graph.schema.origin(owner) == owner:
            at = _where(owner)
            found.update({(*at, "data", name): each for name, each in table.data.items()})
            found.update({(*at, "categories", name): v for name, v in table.categories.items()})
            found.update({(*at, "keys", ""): table.keys} if table.keys else {})
    return found


def array_of(part: Column | Vocabulary) -> Array:
    return part.rows if isinstance(part, Column) else part.stored


def put_together(schema: Schema, topology: Topology, parts: TableParts) -> Snapshot:
    tables: dict[Owner, Table] = defaultdict(lambda: Table({}, {}))
    for (kind, type_name, role, name), part in sorted(parts.items(), key=lambda item: item[0]):
        owner = _owner_at(kind, type_name)
        if isinstance(part, Column):
            tables[owner].data[name] = part
        elif role == "categories":
            tables[owner].categories[name] = part
        else:
            tables[owner] = tables[owner]._replace(keys=part)
    return commit(None, Load(schema, topology, tables))
