"""Building a graph from edge lists, with every check that uploaded arrays need."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphtap.protocol.directions import directions_of
from graphtap_kernels.arrays.checks import check_ids, check_integers, check_same_length, check_sizes
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import pieces
from graphtap_kernels.graph.columns import Column, LocalColumn, Table
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.grouping import EdgeList, group_edges
from graphtap_kernels.graph.reverses import check_declared
from graphtap_kernels.graph.schema import (
    EDGE,
    MAX_NODES,
    MEMBERS,
    NODE,
    ROW_TIME,
    EdgeSchema,
    EdgeType,
    Owner,
    Schema,
)
from graphtap_kernels.graph.snapshot import Load, SetColumns, Snapshot, commit
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import HostArray

# Arrays, pairs of codes and their stored categories, or dates as {"unix_seconds": array}.
Columns = dict[str, Any]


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


def values_of(column: Any) -> HostArray:
    column = column["unix_seconds"] if isinstance(column, dict) else column
    values: HostArray = column[0] if isinstance(column, tuple) else column
    return values


def count_nodes(lists: EdgeLists) -> dict[str, int]:
    """As declared, else the rows of a type's data, else its highest id plus one."""
    counts = {
        t: len(values_of(next(iter(data.values())))) for t, data in lists.node_data.items() if data
    }
    if lists.member_offsets is not None and len(lists.member_offsets):
        counts.setdefault(NODE, int(check_integers("member_offsets", lists.member_offsets)[-1]))
    counts |= lists.num_nodes
    counts |= {t: len(Vocabulary(keys).values) for t, keys in lists.keys.items() if t not in counts}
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
        if count > MAX_NODES:
            raise InvalidInput(f"The id {count - 1} is too high: nodes are numbered from 0.")
    return dict(sorted((implied | counts).items()))


def _table(
    device: Device, name: str, columns: Columns, rows: int, of: str, kept: HostArray | None = None
) -> Table:
    data: dict[str, Column] = {}
    categories = {}
    for key, column in sorted(columns.items(), key=lambda item: item[0]):
        values = values_of(column)
        if len(values) != rows:
            raise InvalidInput(
                f"{name}[{key!r}] has {len(values)} rows, but there are {rows} {of}."
            )
        if isinstance(column, tuple):
            categories[key] = Vocabulary(column[1])
            categories[key].check(f"categories of {key!r}")
        data[key] = LocalColumn(device, values if kept is None else values[kept])
    return Table(data, categories)


def _datetimes(columns: Columns) -> frozenset[str]:
    return frozenset(key for key, column in columns.items() if isinstance(column, dict))


def node_columns(
    device: Device,
    schema: Schema,
    node_type: str,
    columns: Columns,
    derivation: Derivation | None = None,
) -> SetColumns:
    table = _table(device, "node_data", columns, schema.nodes[node_type], "nodes")
    if derivation:  # A checkpoint knows where a part is stored by its identity.
        table = table._replace(derived={name: Derivation(derivation.stored) for name in columns})
    return SetColumns(node_type, table, _datetimes(columns))


def link_times(device: Device, graph: Snapshot, node_type: str, given: Columns) -> list[SetColumns]:
    """What keeps the edges of a type's foreign keys in step with its `given` columns."""
    if ROW_TIME not in given or not graph.has(node_type, ROW_TIME):  # Their times are their own.
        return []
    changes, columns = [], {ROW_TIME: given[ROW_TIME]}
    for edge_type in graph.timed_links(node_type):
        ids = graph.topology.removed(edge_type).others(count := graph.schema.count(edge_type))
        rows = allocate(np.zeros, count, np.int64)
        rows[ids] = graph.topology.ends_of(edge_type, ids)[0]
        table = _table(device, "node_data", columns, graph.schema.nodes[node_type], "nodes", rows)
        changes.append(SetColumns(edge_type, table, _datetimes(columns)))
    return changes


def _as(ids: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """Unlike `astype`, this goes to a file when the build does."""
    if ids.dtype == dtype:
        return ids
    out: HostArray = allocate(np.empty, len(ids), dtype)
    out[:] = ids
    return out


def _first_of_each_pair(
    device: Device, src: HostArray, dst: HostArray, undirected: bool, count: int
) -> HostArray:
    """`count` is of the nodes that `dst` is among."""
    if undirected:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    offsets, order = device.group(device.upload(dst), count)
    order = take(device, order, device.sort_rows(offsets, take(device, device.upload(src), order)))
    src, order = device.download(take(device, device.upload(src), order)), device.download(order)
    is_first, is_kept = np.ones(len(order) + 1, bool), np.zeros(len(order), bool)
    is_first[1:-1], is_first[device.download(offsets)] = src[1:] != src[:-1], True
    for piece in pieces(len(order)):
        is_kept[order[piece]] = is_first[piece]
    return np.flatnonzero(is_kept)


def _member_offsets(lists: EdgeLists, num_nodes: int) -> HostArray | None:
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
    return offsets


def _node_table(device: Device, lists: EdgeLists, node_type: str, count: int) -> Table:
    keys = Vocabulary(lists.keys[node_type]) if node_type in lists.keys else None
    if keys:
        keys.check(lists.label("keys", node_type), count)
    name, columns = lists.label("node_data", node_type), lists.node_data.get(node_type, {})
    return _table(device, name, columns, count, "nodes")._replace(keys=keys)


def build_graph(
    device: Device, lists: EdgeLists, id_dtype: np.dtype[Any] | None = None
) -> Snapshot:
    if not lists.edges:
        raise InvalidInput("A graph needs at least one edge type, even if it has no edges.")
    check_declared(lists.reverse_of)
    counts = count_nodes(lists)
    id_dtype = id_dtype or index_dtype(max(counts.values()) + 1)
    tables: dict[Owner, Table] = {t: _node_table(device, lists, t, n) for t, n in counts.items()}

    edges: dict[EdgeType, EdgeSchema] = {}
    ways = directions_of(lists.edges, lists.foreign_keys, lists.undirected, lists.add_reverse)
    into, to_reverse = defaultdict(list), {}
    for edge_type, (src, dst) in lists.edges.items():
        src_name, dst_name, name = (lists.label(n, edge_type) for n in ("src", "dst", "edge_data"))
        src = _as(check_ids(src_name, src, counts[edge_type.src]), id_dtype)
        dst = _as(check_ids(dst_name, dst, counts[edge_type.dst]), id_dtype)
        check_same_length(**{src_name: src, dst_name: dst})
        is_key = edge_type in lists.foreign_keys
        undirected = edge_type in ways.undirected
        kept = None
        if lists.coalesce:
            kept = _first_of_each_pair(device, src, dst, undirected, counts[edge_type.dst])
        columns = lists.edge_data.get(edge_type, {})
        tables[edge_type] = _table(device, name, columns, len(src), "edges", kept)
        src, dst = (device.upload(ids if kept is None else ids[kept]) for ids in (src, dst))
        into[edge_type.dst].append(EdgeList(len(edges), dst, src, undirected))
        edges[edge_type] = EdgeSchema(len(edges), len(src), undirected, foreign_key=is_key)
        if edge_type in ways.reverses:
            to_reverse[edge_type] = src, dst
    for forward, (src, dst) in to_reverse.items():
        backward = EdgeType(*ways.reverses[forward])
        into[backward.dst].append(EdgeList(len(edges), src, dst))
        edges[backward] = EdgeSchema(len(edges), len(src), made_from=forward)

    offsets, members = None if lists.typed else _member_offsets(lists, counts[NODE]), None
    if offsets is not None:
        members = len(offsets) - 1
        tables[MEMBERS] = _table(device, "member_data", lists.member_data, members, "members")
    given: dict[Any, Columns] = {**lists.node_data, **lists.edge_data, MEMBERS: lists.member_data}
    dates = frozenset((owner, name) for owner in given for name in _datetimes(given[owner]))
    schema = Schema(counts, edges, lists.typed, id_dtype, members, lists.reverse_of, dates)
    incoming = {t: group_edges(device, own, range(counts[t])) for t, own in into.items()}
    return commit(None, Load(schema, Topology(device, counts, edges, incoming, offsets), tables))
