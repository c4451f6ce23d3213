"""A graph taken apart into a description and arrays, and put together again on any device.

This is the stored form, so any change but an optional key needs a new format version.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.snapshot import EdgeSet, EdgeType, Graph, Members, NodeSet
from graphtap_kernels.graph.vocabulary import Names
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array

Outline = dict[str, Any]
Place = tuple[str, str, str, str]  # nodes, edges or members; the type; the array's role; its name


def _sets(graph: Graph) -> Iterator[tuple[str, str, NodeSet | EdgeSet | Members]]:
    """Those that have columns of their own."""
    yield from (("nodes", name, nodes) for name, nodes in graph.nodes.items())
    yield from (("edges", str(t), edges) for t, edges in graph.edges.items() if not edges.made_from)
    if graph.members:
        yield "members", "", graph.members


def outline(graph: Graph) -> Outline:
    optional = {
        "reverse_of": [[list(t), of and list(of)] for t, of in sorted(graph.reverse_of.items())],
        "foreign_keys": [list(t) for t, edges in graph.edges.items() if edges.foreign_key],
        "datetimes": [
            [kind, name, key] for kind, name, own in _sets(graph) for key in sorted(own.datetimes)
        ],
    }
    return {
        "typed": graph.typed,
        "id_dtype": graph.id_dtype.name,
        "nodes": [[node_type, nodes.count] for node_type, nodes in graph.nodes.items()],
        "edges": [
            [
                list(edge_type),
                edges.count,
                edges.undirected,
                edges.made_from and list(edges.made_from),
            ]
            for edge_type, edges in graph.edges.items()
        ],
        "members": graph.members.count if graph.members else None,
    } | {key: entries for key, entries in optional.items() if entries}


def arrays(graph: Graph) -> dict[Place, Array]:
    found: dict[Place, Array] = {}
    for kind, name, items in _sets(graph):
        found.update({(kind, name, "data", key): values for key, values in items.data.items()})
        found.update({(kind, name, "categories", k): v.stored for k, v in items.categories.items()})
    for node_type, nodes in graph.nodes.items():
        if nodes.keys:
            found["nodes", node_type, "keys", ""] = nodes.keys.stored
    for edge_type, edges in graph.edges.items():
        for key, values in edges.incoming._asdict().items():
            found["edges", str(edge_type), "incoming", key] = values
    if graph.members:
        found["members", "", "offsets", ""] = graph.members.offsets
    return dict(sorted(found.items(), key=lambda item: item[0]))


def put_together(device: Device, shape: Outline, parts: dict[Place, Array]) -> Graph:
    """The topology and the columns are on `device` already."""
    roles: dict[tuple[str, str, str], dict[str, Array]] = {}
    for (kind, name, role, key), values in parts.items():
        roles.setdefault((kind, name, role), {})[key] = values

    def columns(kind: str, name: str) -> dict[str, Any]:
        names = {k: Names(v) for k, v in roles.get((kind, name, "categories"), {}).items()}
        dates = frozenset(key for *at, key in shape.get("datetimes", ()) if at == [kind, name])
        return {
            "data": roles.get((kind, name, "data"), {}),
            "categories": names,
            "datetimes": dates,
        }

    nodes, edges, members = {}, {}, None
    for name, count in shape["nodes"]:
        keys = roles.get(("nodes", name, "keys"))
        nodes[name] = NodeSet(
            count, keys=Names(keys[""]) if keys else None, **columns("nodes", name)
        )
    for number, (triple, count, undirected, forward) in enumerate(shape["edges"]):
        edge_type, made_from = EdgeType(*triple), forward and EdgeType(*forward)
        incoming = Adjacency(**roles["edges", str(edge_type), "incoming"])
        data = columns("edges", str(made_from or edge_type))
        edges[edge_type] = EdgeSet(
            number,
            count,
            incoming,
            undirected=undirected,
            made_from=made_from,
            foreign_key=list(triple) in shape.get("foreign_keys", ()),
            **data,
        )
    if shape["members"] is not None:
        offsets = roles["members", "", "offsets"][""]
        members = Members(shape["members"], offsets, **columns("members", ""))
    declared = {EdgeType(*t): of and EdgeType(*of) for t, of in shape.get("reverse_of", ())}
    return Graph(
        device, nodes, edges, shape["typed"], np.dtype(shape["id_dtype"]), members, declared
    )
