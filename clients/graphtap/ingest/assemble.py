"""Opened tables, read and joined into the arguments of `create_graph`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtap.ingest import arrays, roles, values
from graphtap.ingest.columns import TIME, Opened, with_codes
from graphtap.ingest.declared import LoadOptions
from graphtap.ingest.faults import fault, for_each, run_all
from graphtap.ingest.keys import KeyColumn, streamed_names
from graphtap.ingest.layout import SAY_HEADER
from graphtap.ingest.nodes import Keyed, NodeType, NumberedNodes, number_nodes
from graphtap.ingest.numbering import side_by_side
from graphtap.ingest.sources import suffix_of
from graphtap.ingest.tables import EdgeTable, NodeTable, Tables
from graphtap.ingest.values import Column
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import NODE, ORDINARY, Triple
from graphtap.protocol.streamed import Streamed


@dataclass
class _Edges:
    """Each end is a place in its node type's `ends`, or with `is_link` the source's in `tables`."""

    label: str
    kind: Triple
    ends: tuple[int, int]
    data: dict[str, Any]
    relation: Column | None = None
    is_link: bool = False
    is_foreign_key: bool = False


def _rows_with(column: KeyColumn, texts: list[str]) -> AnyArray:
    found, row, wanted = [np.empty(0, np.int64)], 0, pa.array(texts)
    for piece in column.unpadded().as_type(pa.string()):
        found.append(np.asarray(pc.indices_nonzero(pc.is_in(piece, wanted)), np.int64) + row)
        row += len(piece)
    return np.concatenate(found)


def _check_header(opened: Opened, ends: list[KeyColumn]) -> None:
    """A first row that looked like a header, or like an edge, must not prove to be the other."""
    table, declared = opened.table, opened.declared
    names, first = [declared.source, declared.target], table.first
    if first.delimiter is None or first.header == "none":
        return
    if first.header == "unlikely":
        cells = [first.first_row[table.names.index(name)] for name in names]
        starts = np.cumsum([0, *(part.content[0] for part in table.parts)])
        is_shared = any(part.first_row == first.first_row for part in table.parts[1:])
        recurs = any(len(np.setdiff1d(_rows_with(end, cells), starts)) for end in ends)
        if is_shared or not (recurs or declared.columns):
            problem = f"the first row, {first.first_row}, could be a header or an edge."
            raise fault(table.label, f"{problem} {SAY_HEADER}")
        return
    rows = side_by_side(lambda side: _rows_with(ends[side], names), range(2))
    if not any(map(len, rows)):
        return
    again = np.intersect1d(_rows_with(ends[0], names[:1]), _rows_with(ends[1], names[1:]))
    if len(again):
        raise table.fault_at(int(again[0]), "repeats the header.")
    if first.header == "likely" and not roles.is_plain_header(names):
        problem = f"the first row, {names}, looks like a header, but its names are also ids."
        raise fault(table.label, f"{problem} {SAY_HEADER}")


class Assembly:
    def __init__(self, workspace: Workspace, options: LoadOptions) -> None:
        self._workspace, self._options = workspace, options
        self.nodes: dict[str, NodeType] = defaultdict(NodeType)
        self.edges: list[_Edges] = []

    def _end(self, node_type: str, column: KeyColumn) -> int:
        self.nodes[node_type].ends.append(column)
        return len(self.nodes[node_type].ends) - 1

    def _relation(self, opened: Opened) -> Column | None:
        if not (name := opened.declared.relation):
            return None
        return values.coded(self._workspace, [values.texts_of(opened.keys(name).pieces)])[0]

    def add_edges(self, table: EdgeTable) -> None:
        content, kind, relation = table.content, table.kind, None
        if isinstance(content, Opened):
            label, data, relation = content.table.label, content.data(), self._relation(content)
            names = content.declared.source, content.declared.target
            ends = [content.keys(name, self._options.on_missing == "skip") for name in names]
            _check_header(content, ends)
        else:
            label, data = str(table.declared.table), content.data
            ends = [KeyColumn.of_array(label, ids) for ids in content[:2]]
            for node_type, span in zip(kind[::2], content.spans or (), strict=False):
                self.nodes[node_type].spans.add(span)
            if content.node_data and kind[0] != kind[2]:
                raise fault(label, f"{list(content.node_data)} are not edge data. Use features=.")
            self.nodes[kind[0]].by_row |= content.node_data or {}
        places = self._end(kind[0], ends[0]), self._end(kind[2], ends[1])
        is_key = bool(table.declared.foreign_key)
        self.edges.append(_Edges(label, kind, places, data, relation, is_foreign_key=is_key))

    def add_nodes(self, table: NodeTable) -> None:
        opened, own = table.opened, self.nodes[table.node_type]
        declared, label = opened.declared, opened.table.label
        if table.feature:
            data = {table.feature: opened.matrix(table.feature, opened.free())}
        else:
            (data,) = with_codes(self._workspace, [(label, opened.data())])
        for name, to in (declared.links or {}).items():
            places = len(own.tables), self._end(to, opened.keys(name, may_be_null=True))
            kind, dated = (table.node_type, name, to), {TIME: data[TIME]} if declared.time else {}
            self.edges.append(_Edges(label, kind, places, dated, is_link=True, is_foreign_key=True))
        keys = opened.keys(declared.key)
        own.tables.append(Keyed(label, keys, data, bool(declared.keep_order), bool(declared.time)))

    def add_features(self, node_type: str, name: str, paths: list[Any]) -> None:
        own = self.nodes[node_type]
        if all(suffix_of(path) != ".json" for path in paths):
            own.by_row[name] = arrays.read_features(self._workspace, paths, name)
        elif len(paths) > 1:
            raise fault(paths[0], "features in JSON must be in one file.")
        else:
            keys, rows = arrays.read_index_lists(self._workspace, paths[0])
            own.tables.append(Keyed(str(paths[0]), keys, {name: Column(rows)}, fill=0))

    def by_type(
        self, edges: _Edges, nodes: dict[str, NumberedNodes]
    ) -> Iterator[tuple[Triple, list[Streamed], dict[str, Any]]]:
        """The ends and the data of each edge type that one table holds."""
        (one, _, other), workspace, relation = edges.kind, self._workspace, edges.relation
        src = (nodes[one].rows if edges.is_link else nodes[one].ends)[edges.ends[0]]
        dst = nodes[other].ends[edges.ends[1]]
        if not (relation or edges.is_link or self._options.on_missing == "skip"):
            data = {
                n: c.message(workspace) if isinstance(c, Column) else c
                for n, c in edges.data.items()
            }
            yield edges.kind, [src, dst], data
            return

        def group_pieces() -> Iterator[AnyArray]:
            read_dst, read_relation = dst.reader(), relation and relation.rows.reader()
            for piece in src.pieces():
                own = read_relation(len(piece)) if read_relation else np.int32(0)
                yield np.where((piece < 0) | (read_dst(len(piece)) < 0), -1, own)

        names = relation.categories.to_pylist() if relation else [edges.kind[1]]
        groups = workspace.stream(group_pieces(), np.int32)
        columns = {
            n: c if isinstance(c, Column) else Column(Streamed.of(c)) for n, c in edges.data.items()
        }
        rows = [src, dst, *(column.rows for column in columns.values())]
        parts = list(
            zip(*(workspace.split(each, groups, len(names)) for each in rows), strict=True)
        )
        if left_out := src.shape[0] - sum(part[0].shape[0] for part in parts):
            workspace.notes.append(
                f"{edges.label}: {left_out:,} rows make no edge of {':'.join(edges.kind)}"
            )
        for name, ends in zip(names, parts, strict=True):
            own = zip(columns.items(), ends[2:], strict=True)
            data = {n: c.with_rows(r).message(workspace) for (n, c), r in own}
            yield (one, name, other), list(ends[:2]), data


def _members(workspace: Workspace, opened: Opened) -> dict[str, Any]:
    sizes = opened.convert(opened.declared.size)
    if not isinstance(sizes, Column) or sizes.rows.dtype.kind not in "iu":
        raise fault(
            opened.table.label, f"column {opened.declared.size!r} must count each member's nodes."
        )
    (data,) = with_codes(workspace, [(opened.table.label, opened.data())])
    return {
        "member_offsets": np.append(0, sizes.rows.whole().cumsum()),
        "member_data": {name: column.message(workspace) for name, column in data.items()},
    }


def converted(workspace: Workspace, tables: Tables, options: LoadOptions) -> Assembly:
    """With every value read, and no key numbered yet."""
    workspace.begin(
        "Reading", sum(part.size for each in tables.opened for part in each.table.parts)
    )
    for_each(Opened.check_has_rows, tables.opened)
    workspace.begin(
        "Converting", sum(each.table.rows * len(each.table.names) for each in tables.opened)
    )
    assembly = Assembly(workspace, options)
    steps = [partial(assembly.add_edges, table) for table in tables.edges]
    steps += [partial(assembly.add_nodes, table) for table in tables.nodes]
    steps += [partial(assembly.add_features, *key, paths) for key, paths in tables.files.items()]
    run_all(steps)
    coded = with_codes(workspace, [(edges.label, edges.data) for edges in assembly.edges])
    for edges, data in zip(assembly.edges, coded, strict=True):
        edges.data |= data
    return assembly


def assemble(workspace: Workspace, tables: Tables, options: LoadOptions) -> dict[str, Any]:
    if not (assembly := converted(workspace, tables, options)).edges:
        raise InvalidRequest(
            "There are no edges. Give a table of them, or node tables with links=."
        )
    numbered = for_each(lambda own: number_nodes(workspace, own, options), assembly.nodes.values())
    nodes = dict(zip(assembly.nodes, numbered, strict=True))

    graph: dict[str, Any] = {"edges": {}, "edge_data": {}, "foreign_keys": []}
    for edges in assembly.edges:
        for kind, ends, data in assembly.by_type(edges, nodes):
            if kind in graph["edges"]:
                raise fault(
                    edges.label, f"another table also gives the edge type {':'.join(kind)}."
                )
            graph["edges"][kind], graph["edge_data"][kind] = ends, data
            graph["foreign_keys"] += [kind] * edges.is_foreign_key
    graph["num_nodes"] = {name: own.size for name, own in nodes.items()}
    graph["node_data"] = {name: own.data for name, own in nodes.items()}
    graph["keys"] = {
        n: streamed_names(workspace, own.keys) for n, own in nodes.items() if own.keys is not None
    }
    if not (tables.typed or assembly.edges[0].relation):
        (src, dst), edge_data = graph["edges"][ORDINARY], graph["edge_data"][ORDINARY]
        graph = {name: graph[name].get(NODE) for name in ("num_nodes", "node_data", "keys")}
        graph |= {"src": src, "dst": dst, "edge_data": edge_data}
    return graph | (_members(workspace, tables.members) if tables.members else {})
