"""Building a graph from edge lists, with every check that uploaded arrays need."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphtap_kernels.arrays.checks import check_ids, check_integers, check_same_length, check_sizes
from graphtap_kernels.graph.adjacency import group_both_ways, group_edges
from graphtap_kernels.graph.reverses import check_declared
from graphtap_kernels.graph.snapshot import EDGE, NODE, EdgeSet, EdgeType, Graph, Members, NodeSet
from graphtap_kernels.graph.vocabulary import Names
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import HostArray

# Arrays, pairs of codes and their stored categories, or dates as {"unix_seconds": array}.
Columns = dict[str, Any]
MOST_NODES = 2**39 - 1


@dataclass
class EdgeLists:
    """A graph as its owner gives it."""

    edges: dict[EdgeType, tuple[HostArray, HostArray]]
    num_nodes: dict[str, int] = field(default_factory=dict)
    node_data: dict[str, Columns] = field(default_factory=dict)
    edge_data: dict[EdgeType, Columns] = field(default_factory=dict)
    typed: bool = False
    member_offsets: HostArray | None = None
    member_data: Columns = field(default_factory=dict)
    keys: dict[str, HostArray] = field(default_factory=dict)
    undirected: bool = False
    coalesce: bool = False
    add_reverse: bool = False
    foreign_keys: set[EdgeType] = field(default_factory=set)
    reverse_of: dict[EdgeType, EdgeType | None] = field(default_factory=dict)

    def label(self, name: str, kind: object) -> str:
        return f"{kind} {name}" if self.typed else name


def parse_edge_type(name: str) -> EdgeType:
    src, _, rest = name.partition(":")
    relation, _, dst = rest.rpartition(":")
    if not (src and relation and dst):
        raise InvalidInput(f"An edge type is written src:relation:dst, got {name!r}.")
    return EdgeType(src, relation, dst)


def _values(column: Any) -> HostArray:
    column = column["unix_seconds"] if isinstance(column, dict) else column
    values: HostArray = column[0] if isinstance(column, tuple) else column
    return values


def count_nodes(lists: EdgeLists) -> dict[str, int]:
    """As declared, else the rows of a type's data, else its highest id plus one."""
    counts = {
        t: len(_values(next(iter(data.values())))) for t, data in lists.node_data.items() if data
    }
    if lists.member_offsets is not None and len(lists.member_offsets):
        counts.setdefault(NODE, int(check_integers("member_offsets", lists.member_offsets)[-1]))
    counts |= lists.num_nodes
    counts |= {t: len(Names(keys).values) for t, keys in lists.keys.items() if t not in counts}
    implied = dict.fromkeys(lists.node_data, 0)
    for edge_type, ends in lists.edges.items():
        for node_type, name, ids in zip(edge_type[::2], ("src", "dst"), ends, strict=True):
            highest = -1
            if node_type not in counts:
                highest = int(check_integers(lists.label(name, edge_type), ids).max(initial=-1))
            implied[node_type] = max(implied.get(node_type, 0), highest + 1)
    for node_type, count in (implied | counts).items():
        if ":" in node_type:
            raise InvalidInput(f"A node type's name cannot hold ':', got {node_type!r}.")
        if count > MOST_NODES:
            raise InvalidInput(f"The id {count - 1} is too high: nodes are numbered from 0.")
    return dict(sorted((implied | counts).items()))


def place_columns(
    device: Device, name: str, columns: Columns, rows: int, of: str, kept: HostArray | None = None
) -> dict[str, Any]:
    """The `data`, `categories` and `datetimes` of a set of nodes, edges or members."""
    data, categories = {}, {}
    for key, column in sorted(columns.items(), key=lambda item: item[0]):
        values = _values(column)
        if len(values) != rows:
            raise InvalidInput(
                f"{name}[{key!r}] has {len(values)} rows, but there are {rows} {of}."
            )
        if isinstance(column, tuple):
            categories[key] = Names(column[1])
            categories[key].check(f"categories of {key!r}")
        data[key] = device.upload(values if kept is None else values[kept])
    datetimes = frozenset(key for key, column in columns.items() if isinstance(column, dict))
    return {"data": data, "categories": categories, "datetimes": datetimes}


def with_node_data(graph: Graph, added: dict[str, Columns], host: Device) -> Graph:
    """The graph with columns added or replaced. Those are left on the host."""
    nodes = dict(graph.nodes)
    for node_type, columns in added.items():
        old = nodes[graph.node_type(node_type)]
        new = place_columns(host, "node_data", columns, old.count, "nodes")
        kept = {key: names for key, names in old.categories.items() if key not in columns}
        nodes[node_type] = replace(
            old,
            data=old.data | new["data"],
            categories=kept | new["categories"],
            datetimes=old.datetimes.difference(columns) | new["datetimes"],
        )
    return replace(graph, nodes=nodes)


def _as(ids: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """Unlike `astype`, this goes to a file when the build does."""
    if ids.dtype == dtype:
        return ids
    out: HostArray = allocate(np.empty, len(ids), dtype)
    out[:] = ids
    return out


def _first_of_each_pair(src: HostArray, dst: HostArray, undirected: bool) -> HostArray:
    if undirected:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    order = np.lexsort((src, dst))
    first = np.ones(len(order), bool)
    first[1:] = (np.diff(src[order]) != 0) | (np.diff(dst[order]) != 0)
    return np.sort(order[first])


def _members(device: Device, lists: EdgeLists, num_nodes: int) -> Members | None:
    if lists.member_offsets is None:
        if lists.member_data:
            raise InvalidInput("member_data needs member_offsets.")
        return None
    given = check_integers("member_offsets", lists.member_offsets)
    if not len(given) or given[0] != 0:
        raise InvalidInput("member_offsets must run from 0 to the number of nodes.")
    offsets = check_sizes("diff(member_offsets)", np.diff(given), num_nodes, "nodes")
    count = len(offsets) - 1
    member_of = np.arange(count, dtype=index_dtype(count)).repeat(np.diff(offsets))
    src, dst = (member_of[check_integers("ends", ids)] for ids in lists.edges[EDGE])
    if (src != dst).any():
        edge = int((src != dst).argmax())
        raise InvalidInput(
            f"Edge {edge} joins member {src[edge]} to member {dst[edge]}. Node ids run on through "
            "the whole collection, and every edge stays within its member."
        )
    data = place_columns(device, "member_data", lists.member_data, count, "members")
    return Members(count, offsets, **data)


def build_graph(device: Device, lists: EdgeLists, id_dtype: np.dtype[Any] | None = None) -> Graph:
    if not lists.edges:
        raise InvalidInput("A graph needs at least one edge type, even if it has no edges.")
    check_declared(lists.reverse_of)
    counts = count_nodes(lists)
    id_dtype = id_dtype or index_dtype(max(counts.values()) + 1)
    nodes = {}
    for node_type, count in counts.items():
        name, data = lists.label("node_data", node_type), lists.node_data.get(node_type, {})
        keys = Names(lists.keys[node_type]) if node_type in lists.keys else None
        if keys:
            keys.check(lists.label("keys", node_type), count)
        nodes[node_type] = NodeSet(
            count, keys=keys, **place_columns(device, name, data, count, "nodes")
        )

    edges: dict[EdgeType, EdgeSet] = {}
    reverses = {}
    for edge_type, (src, dst) in lists.edges.items():
        src_name, dst_name, name = (lists.label(n, edge_type) for n in ("src", "dst", "edge_data"))
        src = _as(check_ids(src_name, src, counts[edge_type.src]), id_dtype)
        dst = _as(check_ids(dst_name, dst, counts[edge_type.dst]), id_dtype)
        check_same_length(**{src_name: src, dst_name: dst})
        is_key = edge_type in lists.foreign_keys
        undirected = lists.undirected and edge_type.src == edge_type.dst and not is_key
        if lists.undirected and not (undirected or lists.add_reverse or is_key):
            raise InvalidInput(
                f"{edge_type} joins two node types, so undirected needs add_reverse."
            )
        kept = _first_of_each_pair(src, dst, undirected) if lists.coalesce else None
        columns = place_columns(
            device, name, lists.edge_data.get(edge_type, {}), len(src), "edges", kept
        )
        src, dst = (device.upload(ids if kept is None else ids[kept]) for ids in (src, dst))
        incoming = (
            group_both_ways(device, src, dst, counts[edge_type.dst])
            if undirected
            else group_edges(device, dst, src, counts[edge_type.dst])
        )
        edges[edge_type] = EdgeSet(
            len(edges), len(src), incoming, undirected=undirected, foreign_key=is_key, **columns
        )
        if is_key or (lists.add_reverse and not undirected):
            reverses[edge_type] = group_edges(device, src, dst, counts[edge_type.src])
    for forward, incoming in reverses.items():
        backward = EdgeType(forward.dst, f"rev_{forward.relation}", forward.src)
        if backward in edges:
            raise InvalidInput(f"add_reverse would add {backward}, which the graph already has.")
        edges[backward] = replace(
            edges[forward],
            number=len(edges),
            incoming=incoming,
            made_from=forward,
            foreign_key=False,
        )
    members = None if lists.typed else _members(device, lists, counts[NODE])
    return Graph(device, nodes, edges, lists.typed, id_dtype, members, lists.reverse_of)
