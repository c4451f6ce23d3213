"""NetworkX's graphs, and the formats that it reads, as the arguments of `create_graph`."""

import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from graphtap.ingest.faults import fault, optional
from graphtap.protocol.errors import InvalidRequest

SUFFIXES = ".graphml", ".gexf", ".gml", ".net"


def _attributes(rows: list[dict[Any, Any]], defaults: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A missing number is NaN, and any other missing value None."""
    columns = {}
    for name, sample in {
        key: value for row in [defaults, *rows] for key, value in row.items()
    }.items():
        missing = defaults.get(name, np.nan if isinstance(sample, float) else None)
        columns[str(name)] = [row.get(name, missing) for row in rows]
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
        "node_data": _attributes(
            [graph.nodes[n] for n in nodes], graph.graph.get("node_default", {})
        ),
        "edge_data": _attributes([edge[2] for edge in edges], graph.graph.get("edge_default", {})),
    }


def _pajek(networkx: Any, label: Path, text: str) -> Any:
    """NetworkX reads every line after the first list of edges as one of its own."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and line[0] != "%"]
    cuts = [n for n, line in enumerate(lines) if line[0] == "*"]
    sections = [lines[begin:end] for begin, end in pairwise([*cuts, len(lines)])]
    vertices = [own for own in sections if own[0].lower().startswith("*vertices")]
    links = [own for own in sections if own[1:] and own not in vertices]
    are_known = all(re.fullmatch(r"(?i)\*(arcs|edges|matrix)", own[0]) for own in links)
    if len(vertices) != 1 or len(links) > 1 or not are_known:
        found = [own[0] for own in sections]
        raise fault(
            label,
            f"it needs *Vertices, then either *Arcs or *Edges, but has {found}. "
            "Write the edges as a table.",
        )
    (title, *listed), count = vertices[0], int(vertices[0][0].split()[1])
    listed = listed or [f"{n} {n}" for n in range(1, count + 1)]
    graph = networkx.parse_pajek(
        [" ".join(title.split()[:2]), *listed, *(line for own in links for line in own)]
    )
    if len(graph) != count:
        raise fault(label, f"it declares {count} vertices, but names {len(graph)}.")
    return graph


def _check_whole(label: Path, path: Path, graph: Any) -> None:
    """NetworkX merges parallel edges that share an id, and reads only a file's first graph."""
    count = sum(tag.tag.rpartition("}")[2] == "edge" for _, tag in ElementTree.iterparse(path))
    if count > graph.number_of_edges():
        raise fault(
            label,
            f"it lists {count:,} edges, but only {graph.number_of_edges():,} can be read. Give "
            "each edge an id of its own, and each graph a file.",
        )


def read_graph_file(label: Path, path: Path, suffix: str) -> dict[str, Any]:
    networkx = optional("networkx", label)
    try:
        if suffix == ".net":
            graph = _pajek(networkx, label, path.read_text("utf-8-sig"))
        elif suffix == ".gml":
            graph = networkx.parse_gml(path.read_text("utf-8-sig"), label="id")
            names = dict(graph.nodes(data="label"))
            if None not in names.values() and len(set(names.values())) == len(names):
                graph = networkx.relabel_nodes(
                    graph, {n: graph.nodes[n].pop("label") for n in names}
                )
        else:
            graph = getattr(networkx, f"read_{suffix[1:]}")(path)
            _check_whole(label, path, graph)
    except InvalidRequest:
        raise
    except Exception as error:  # Each of its parsers has its own.
        raise fault(label, f"it cannot be read as {suffix}: {error}") from None
    if not graph.number_of_edges():
        raise fault(label, "there are no edges.")
    return from_networkx(graph)
