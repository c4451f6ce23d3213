"""A snapshot taken apart into an outline and arrays, and put together again on any device.

This is the stored form, so any change but an optional key needs a new format version.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES, Adjacency, runs_of
from graphtap_kernels.graph.changed_columns import ChangedColumn
from graphtap_kernels.graph.columns import Column, Table
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.schema import (
    MEMBERS,
    EdgeSchema,
    EdgeType,
    Loaded,
    Owner,
    Schema,
    kind_of,
)
from graphtap_kernels.graph.snapshot import Load, Snapshot, commit
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import Array, HostArray

Outline = dict[str, Any]
Place = tuple[str, str, str, str]  # nodes, edges or members; the type; the array's role; its name
Part = Column | Vocabulary | Derivation
TableParts = dict[Place, Part]
BESIDE_COLUMNS: dict[str, type[Vocabulary | Derivation]] = {  # By role. These stay on the host.
    "categories": Vocabulary,
    "keys": Vocabulary,
    "derived": Derivation,
}
ROW_ARRAYS = "offsets", "neighbors", "edge_ids"
MEMBER_OFFSETS = "members", MEMBERS, "offsets", ""


def _where(owner: Owner) -> tuple[str, str]:
    return f"{kind_of(owner)}s", str(owner)


def owner_at(kind: str, name: str) -> Owner:
    return EdgeType.parse(name) if kind == "edges" else name


def is_topology(place: Place) -> bool:
    return place[2] in ("incoming", "offsets", "removed")


def _has_own_ids(schema: Schema, owner: Owner) -> bool:
    return not isinstance(owner, EdgeType) or schema.origin(owner) == owner


def own_removed(graph: Snapshot) -> dict[Owner, IdSet]:
    return {
        t: ids for t, ids in graph.topology.all_removed.items() if _has_own_ids(graph.schema, t)
    }


def loaded_of(digest: str, reverses: list[list[list[str]]], symmetric: list[list[str]]) -> Loaded:
    pairs = tuple((EdgeType(*one), EdgeType(*other)) for one, other in reverses)
    return Loaded(digest, pairs, tuple(EdgeType(*t) for t in symmetric))


def outline_of(graph: Snapshot) -> Outline:
    schema, removed = graph.schema, own_removed(graph)
    owners: list[Owner] = [*schema.nodes, *schema.edges, MEMBERS]
    order = {owner: place for place, owner in enumerate(owners)}
    dates = sorted(schema.datetimes, key=lambda each: (order[each[0]], each[1]))
    optional = {
        "reverse_of": [[list(t), of and list(of)] for t, of in sorted(schema.reverse_of.items())],
        "foreign_keys": [list(t) for t, edges in schema.edges.items() if edges.foreign_key],
        "datetimes": [[*_where(owner), name] for owner, name in dates],
        "removed": [
            [*_where(t), removed[t].first, removed[t].size] for t in owners if t in removed
        ],
        "loaded": json.loads(json.dumps(schema.loaded)),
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
        frozenset((owner_at(*at), name) for *at, name in outline.get("datetimes", ())),
        loaded_of(*outline["loaded"]) if "loaded" in outline else None,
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
    found = {"offsets": adjacency.rows.bounds} | adjacency.rows.arrays
    if adjacency.runs:
        found |= {"run_starts": adjacency.runs.bounds, "row_types": adjacency.runs.arrays["types"]}
    return {(*incoming_at(edge_types), name): array for name, array in found.items()}


def adjacency_of(
    device: Device, schema: Schema, edge_types: list[EdgeType], arrays: Mapping[Place, HostArray]
) -> Adjacency:
    def own(name: str) -> Array:
        return device.upload(arrays[*incoming_at(edge_types), name])

    numbers = [schema.edges[t].number for t in edge_types]
    has_runs = len(numbers) > MAX_FEW_TYPES
    runs = runs_of(device, own("run_starts"), own("row_types")) if has_runs else None
    offsets, neighbors, edge_ids = map(own, ROW_ARRAYS)
    return Adjacency.of(device, numbers, offsets, neighbors, edge_ids, runs)


def topology_arrays(graph: Snapshot, as_stored: bool = True) -> dict[Place, Array]:
    """Or else as they are in memory."""
    topology, found = graph.topology, dict[Place, Array]()
    for node_type, edge_types in types_into(graph.schema).items():
        own = topology.incoming[node_type]
        found |= adjacency_arrays(
            edge_types, own.as_stored(topology.nodes[node_type]) if as_stored else own
        )
    found |= {(*_where(t), "removed", ""): ids.bits for t, ids in own_removed(graph).items()}
    offsets = topology.member_offsets
    return found if offsets is None else found | {MEMBER_OFFSETS: offsets}


def on_host(device: Device, array: Array) -> HostArray:
    """Some of a topology's arrays are always there."""
    return array if isinstance(array, np.ndarray) else device.download(array)


def removed_of(outline: Outline, arrays: Mapping[Place, HostArray]) -> dict[Owner, IdSet]:
    return {
        owner_at(kind, name): IdSet(first, arrays[kind, name, "removed", ""], size)
        for kind, name, first, size in outline.get("removed", ())
    }


def topology_of(device: Device, outline: Outline, arrays: Mapping[Place, HostArray]) -> Topology:
    schema = schema_of(outline)
    incoming = {
        t: adjacency_of(device, schema, own, arrays) for t, own in types_into(schema).items()
    }
    own = removed_of(outline, arrays)
    removed = {t: ids for owner, ids in own.items() for t in schema.sharing_ids(owner)}
    members = arrays.get(MEMBER_OFFSETS)
    return Topology(device, schema.nodes, schema.edges, incoming, members, removed)


def table_parts(graph: Snapshot) -> TableParts:
    found: TableParts = {}
    for owner, table in graph.columns.items():
        if (table.data or table.keys) and _has_own_ids(graph.schema, owner):
            at = _where(owner)
            found.update({(*at, "data", name): each for name, each in table.data.items()})
            found.update({(*at, "categories", name): v for name, v in table.categories.items()})
            found.update({(*at, "derived", name): own for name, own in table.derived.items()})
            found.update({(*at, "keys", ""): table.keys} if table.keys else {})
    return found


def first_row(topology: Topology, owner: Owner) -> int:
    """An edge column is stored without the rows before its type's first live edge."""
    return topology.removed(owner).first if isinstance(owner, EdgeType) else 0


def array_of(graph: Snapshot, place: Place, part: Part) -> HostArray:
    """As it is stored, with nothing left of what has been removed."""
    if isinstance(part, Derivation):
        return part.stored
    owner = owner_at(*place[:2])
    removed, count = graph.topology.removed(owner), graph.schema.count(owner)
    if isinstance(part, Vocabulary):
        is_erased = removed.size and place[2] == "keys"
        return (part.without(removed.has(np.arange(count))) if is_erased else part).stored
    rows = part.read(slice(first := first_row(graph.topology, owner), count))
    if removed.size <= first:
        return rows
    kept: HostArray = allocate(np.zeros, rows.shape, rows.dtype)
    for span, flags in removed.pieces(count):
        own = slice(span.start - first, span.stop - first)
        where = True if flags is None else flags.reshape(-1, *[1] * (rows.ndim - 1))
        np.copyto(kept[own], rows[own], where=where)
    return kept


def put_together(schema: Schema, topology: Topology, parts: TableParts) -> Snapshot:
    tables: dict[Owner, Table] = defaultdict(lambda: Table({}, {}))
    for (kind, type_name, role, name), part in sorted(parts.items(), key=lambda item: item[0]):
        owner = owner_at(kind, type_name)
        if isinstance(part, Column):
            skipped = schema.count(owner) - part.shape[0]
            tables[owner].data[name] = ChangedColumn(part, skipped) if skipped else part
        elif isinstance(part, Derivation):
            tables[owner] = tables[owner]._replace(derived={**tables[owner].derived, name: part})
        elif role == "categories":
            tables[owner].categories[name] = part
        else:
            tables[owner] = tables[owner]._replace(keys=part)
    return commit(None, Load(schema, topology, tables))


def sizes(graph: Snapshot) -> dict[Place, int]:
    """The bytes that each array would be stored in."""
    found = {place: each.nbytes for place, each in topology_arrays(graph, as_stored=False).items()}
    for node_type, edge_types in types_into(graph.schema).items():
        own, nodes = graph.topology.incoming[node_type], graph.schema.nodes[node_type]
        rows, at = own.runs.size if own.runs else nodes * len(edge_types), incoming_at(edge_types)
        found |= {(*at, n): own.rows.size * a.dtype.itemsize for n, a in own.rows.arrays.items()}
        found[*at, "offsets"] = 8 * (rows + 1)
        if own.runs:
            found |= {(*at, "run_starts"): 8 * (nodes + 1), (*at, "row_types"): 4 * rows}
    for place, part in table_parts(graph).items():
        if isinstance(part, Column):
            rows = part.shape[0] - first_row(graph.topology, owner_at(*place[:2]))
            found[place] = rows * math.prod(part.shape[1:]) * part.dtype.itemsize
        else:
            found[place] = sum(each.nbytes for each in part.arrays())
    return dict(sorted(found.items()))
