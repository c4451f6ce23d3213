"""Other libraries' graphs, as the arguments of `create_graph`."""

from typing import Any

import numpy as np

from graphtap.protocol.errors import InvalidRequest


def from_pyg(data: Any) -> dict[str, Any]:
    def columns(store: Any, belongs: Any) -> dict[str, Any]:
        return {key: store[key] for key in store.keys() if key != "edge_index" and belongs(key)}  # noqa: SIM118

    if not hasattr(data, "edge_types"):
        if data.edge_index is None:
            raise InvalidRequest("The Data object has no edge_index.")
        return {
            "src": data.edge_index[0],
            "dst": data.edge_index[1],
            "num_nodes": data.num_nodes,
            "node_data": columns(data, data.is_node_attr),
            "edge_data": columns(data, data.is_edge_attr),
        }
    nodes, edges = dict(data.node_items()), dict(data.edge_items())
    return {
        "edges": {kind: store.edge_index for kind, store in edges.items()},
        "num_nodes": {kind: s.num_nodes for kind, s in nodes.items() if s.num_nodes is not None},
        "node_data": {kind: columns(store, store.is_node_attr) for kind, store in nodes.items()},
        "edge_data": {kind: columns(store, store.is_edge_attr) for kind, store in edges.items()},
    }


def _attributes(rows: list[dict[Any, Any]]) -> dict[str, list[Any]]:
    """A missing number is NaN, and missing text is None."""
    columns = {}
    for name, sample in {key: value for row in rows for key, value in row.items()}.items():
        columns[str(name)] = [
            row.get(name, None if isinstance(sample, str) else np.nan) for row in rows
        ]
    return columns


def from_networkx(graph: Any) -> dict[str, Any]:
    nodes, edges = list(graph), list(graph.edges(data=True))
    ids = {node: number for number, node in enumerate(nodes)}
    is_integer = all(isinstance(node, int | np.integer) for node in nodes)
    keys: list[Any] = nodes if is_integer else list(map(str, nodes))
    return {
        "src": [ids[edge[0]] for edge in edges],
        "dst": [ids[edge[1]] for edge in edges],
        "num_nodes": len(nodes),
        "keys": None if keys == list(range(len(nodes))) else keys,
        "undirected": not graph.is_directed(),
        "node_data": _attributes([graph.nodes[node] for node in nodes]),
        "edge_data": _attributes([edge[2] for edge in edges]),
    }
