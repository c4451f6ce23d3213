"""Dataset folders in the TU and OGB raw layouts, as the arguments of `create_graph`."""

from pathlib import Path
from typing import Any

import numpy as np

from graphtap.files.options import ReadOptions, fault
from graphtap.files.table import Table
from graphtap.files.values import column
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.text import Coded


def _numbers(path: Path) -> AnyArray:
    """A file of comma-separated numbers. One column gives a flat array."""
    table = Table([path], ReadOptions(delimiter=",", decimal="."), lambda _: False, header=False)
    columns = [column(table, c) for c in range(len(table.names))]
    if any(isinstance(each, Coded) or each.dtype.kind == "M" for each in columns):
        raise fault(path, "it must hold only numbers.")
    array = columns[0] if len(columns) == 1 else np.column_stack(columns)
    return np.asarray(array, np.float32 if array.dtype.kind == "f" else array.dtype)


def _ends(path: Path) -> AnyArray:
    edges = _numbers(path)
    if edges.shape[1:] != (2,) or edges.dtype.kind != "i":
        raise fault(path, "it must hold two integers a line.")
    return edges


def _present(folder: Path, **patterns: str) -> dict[str, Any]:
    found = {name: next(folder.glob(pattern), None) for name, pattern in patterns.items()}
    return {name: _numbers(path) for name, path in found.items() if path}


def _tu(folder: Path, edge_file: Path) -> dict[str, Any]:
    member_of = _numbers(edge_file.with_name(edge_file.name.replace("_A.", "_graph_indicator.")))
    if member_of.dtype.kind != "i" or member_of.min() < 1 or (np.diff(member_of) < 0).any():
        raise fault(folder, "the graph indicator must count up from 1, in order.")
    src, dst = _ends(edge_file).T - 1
    return {
        "src": src,
        "dst": dst,
        "keys": np.arange(1, len(member_of) + 1),
        "member_offsets": np.bincount(member_of).cumsum(),
        "node_data": _present(folder, label="*_node_labels.txt", x="*_node_attributes.txt"),
        "edge_data": _present(folder, label="*_edge_labels.txt", edge_attr="*_edge_attributes.txt"),
        "member_data": _present(folder, y="*_graph_labels.txt", x="*_graph_attributes.txt"),
    }


def _ogb(raw: Path, edge_file: Path) -> dict[str, Any]:
    counts = _present(raw, nodes="num-node-list.csv*", edges="num-edge-list.csv*")
    edges = _ends(edge_file)
    if (
        len(counts) < 2
        or len(counts["nodes"]) != len(counts["edges"])
        or counts["edges"].sum() != len(edges)
    ):
        raise fault(raw, f"num-node-list and num-edge-list must describe the {len(edges)} edges.")
    offsets = np.append(0, counts["nodes"].cumsum())
    src, dst = edges.T + offsets[:-1].repeat(counts["edges"])
    graph: dict[str, Any] = {"src": src, "dst": dst, "num_nodes": int(offsets[-1])}
    graph["node_data"] = _present(
        raw, x="node-feat.csv*", y="node-label.csv*", year="node_year.csv*"
    )
    graph["edge_data"] = _present(raw, edge_attr="edge-feat.csv*")
    labelled, rows = graph["node_data"], offsets[-1]
    if len(offsets) > 2:
        labelled, rows = _present(raw, y="graph-label.csv*"), len(offsets) - 1
        graph |= {"member_offsets": offsets, "member_data": labelled}
    schemes = sorted(raw.parent.glob("split/*/"))
    for scheme in schemes:
        if sets := _present(scheme, test="test.csv*", train="train.csv*", valid="valid.csv*"):
            split = Coded(np.full(rows, -1), list(sets))
            for code, ids in enumerate(sets.values()):
                if ids.dtype.kind != "i" or ids.min() < 0 or ids.max() >= rows:
                    raise fault(scheme, f"the split must list numbers from 0 to {rows - 1}.")
                split.codes[ids] = code
            labelled["split" if len(schemes) == 1 else f"split_{scheme.name}"] = split
    return graph


def read_folder(folder: Path, options: ReadOptions) -> dict[str, Any]:
    for place in (folder, folder / "raw"):
        for layout, pattern, read in (("TU", "*_A.txt", _tu), ("OGB", "edge.csv*", _ogb)):
            if edge_file := next(place.glob(pattern), None):
                options.notes.append(f"{folder.name}: a folder in the {layout} layout")
                return read(place, edge_file)
    raise fault(folder, "this folder has neither TU's *_A.txt nor OGB's raw/edge.csv.gz.")
