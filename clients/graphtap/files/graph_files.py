"""A whole graph from its files, as the arguments of `create_graph`."""

import dataclasses
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from graphtap.batch import split_edge_type
from graphtap.files.edges import read_edges
from graphtap.files.folders import read_folder
from graphtap.files.nodes import Nodes, read_nodes
from graphtap.files.options import Edges, ReadOptions, fault
from graphtap.inputs import as_mapping, type_name
from graphtap.protocol import frames
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.text import Coded
from graphtap.uploads import upload_message

EdgeType = tuple[str, str, str]
ORDINARY = "node", "edge", "node"


def _paths(given: Any) -> list[Path]:
    paths = [
        Path(each).expanduser()
        for each in ([given] if isinstance(given, str | PathLike) else given or [])
    ]
    for path in paths:
        if not path.exists():
            raise fault(path, "there is no such file.")
    return paths


def _read_nodes(
    node_type: str, edges: dict[EdgeType, Edges], typed: bool, options: ReadOptions
) -> Nodes:
    tables, features = options.nodes, options.features
    if typed:
        tables = as_mapping("nodes", tables, "{type: file}").get(node_type)
        features = as_mapping("features", features, "{type: {'x': file}}").get(node_type)
    files = {
        name: _paths(path)[0]
        for name, path in as_mapping("features", features, "{'x': file}").items()
    }
    sides = [
        (each, side)
        for kind, each in edges.items()
        for side in range(2)
        if kind[2 * side] == node_type
    ]
    declared = {each.declared[side] for each, side in sides if each.declared}
    if len(declared) > 1:
        raise InvalidRequest(
            "A matrix that is not square, or matrices of unequal size, need node types of their "
            "own: give each file an edge type."
        )
    by_row = {} if typed else edges[ORDINARY].node_data or {}
    ends = [each.dst if side else each.src for each, side in sides]
    return read_nodes(ends, next(iter(declared), None), _paths(tables), files, by_row, options)


def _by_relation(kind: EdgeType, edges: Edges, ends: list[Any]) -> dict[EdgeType, tuple[Any, Any]]:
    """The ends and the data of each edge type that one table holds."""
    if edges.relation is None:
        return {kind: (ends, edges.data)}
    order = np.argsort(edges.relation.codes, kind="stable")
    groups = np.split(order, np.bincount(edges.relation.codes).cumsum()[:-1])

    def rows(values: Any, chosen: Any) -> Any:
        return (
            Coded(values.codes[chosen], values.texts)
            if isinstance(values, Coded)
            else values[chosen]
        )

    return {
        (kind[0], relation, kind[2]): (
            [end[chosen] for end in ends],
            {name: rows(values, chosen) for name, values in edges.data.items()},
        )
        for relation, chosen in zip(edges.relation.texts, groups, strict=False)
    }


def _read_files(path: Any, options: ReadOptions) -> dict[str, Any]:
    typed = isinstance(path, Mapping)
    files = (
        {split_edge_type(type_name(t)): p for t, p in path.items()} if typed else {ORDINARY: path}
    )
    edges = {
        kind: read_edges(_paths(each), options, kind[0] == kind[2]) for kind, each in files.items()
    }
    node_types = dict.fromkeys(name for kind in edges for name in kind[::2])
    for name in (
        {*(options.nodes or ()), *(options.features or ())} - node_types.keys() if typed else ()
    ):
        raise InvalidRequest(f"No edge type has the node type {name!r}.")
    nodes = {name: _read_nodes(name, edges, typed, options) for name in node_types}
    parts: dict[EdgeType, tuple[Any, Any]] = {}
    for kind, each in edges.items():
        parts |= _by_relation(kind, each, [nodes[name].ends.pop(0) for name in kind[::2]])
    if not typed and edges[ORDINARY].relation is None:
        ((src, dst), data), only = parts[ORDINARY], nodes["node"]
        return {
            "src": src,
            "dst": dst,
            "edge_data": data,
            "num_nodes": only.count,
            "keys": only.keys,
            "node_data": only.data,
        }
    return {
        "edges": {kind: ends for kind, (ends, _) in parts.items()},
        "edge_data": {kind: data for kind, (_, data) in parts.items()},
        "num_nodes": {name: each.count for name, each in nodes.items()},
        "keys": {name: each.keys for name, each in nodes.items() if each.keys is not None},
        "node_data": {name: each.data for name, each in nodes.items()},
    }


def read_graph(path: Any, **given: Any) -> tuple[dict[str, Any], list[str]]:
    """Also returns notes on what was read."""
    known = [field.name for field in dataclasses.fields(ReadOptions) if field.init]
    for name in given.keys() - set(known):
        raise InvalidRequest(f"{name}: there is no such option. Options: {', '.join(known)}.")
    options = ReadOptions(**given)
    if not path or options.decimal not in (None, ".", ","):
        raise InvalidRequest("Give at least one file, and for decimal= either '.' or ','.")
    if not isinstance(path, Mapping) and (folder := _paths(path)[0]).is_dir():
        if options.nodes or options.features or len(_paths(path)) > 1:
            raise fault(folder, "a dataset folder is read alone; add columns with with_node_data.")
        arrays = read_folder(folder, options)
    else:
        arrays = _read_files(path, options)
    flags = {
        name: getattr(options, name)
        for name in ("undirected", "coalesce", "add_reverse", "reverse_of")
    }
    return arrays | flags, options.notes


def read_message(path: str, **given: Any) -> frames.Message:
    """The upload that `load_graph` would send, as the server would receive it."""
    layout = frames.Layout(upload_message(**read_graph(path, **given)[0]))
    reader = frames.Reader(layout.size, "")
    for piece in layout:
        reader.feed(bytes(piece))
    return reader.finish()
