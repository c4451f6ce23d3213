"""Dataset folders in the TU and OGB raw layouts, as the arguments of `create_graph`."""

from pathlib import Path
from typing import Any

import numpy as np

from graphtap.ingest import values
from graphtap.ingest.columns import Opened, about_column
from graphtap.ingest.declared import Declared, LoadOptions
from graphtap.ingest.faults import fault
from graphtap.ingest.layout import Expected
from graphtap.ingest.sources import open_parts
from graphtap.ingest.table import Table
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.streamed import Streamed
from graphtap.protocol.text import Coded

TU, OGB = "*_A.txt*", "edge.csv*"
OGB_NAMES = {"node-feat": "x", "node-label": "y", "edge-feat": "edge_attr", "graph-label": "y"}


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def edge_file(folder: Path) -> Path | None:
    """Of a folder in one of these layouts."""
    for place in (folder, folder / "raw"):
        is_ogb = place.name == "raw" or any(place.glob("num-node-list.csv*"))
        if found := next(place.glob(TU), None) or (next(place.glob(OGB), None) if is_ogb else None):
            return found
    return None


class _Folder:
    def __init__(self, workspace: Workspace, edges: Path) -> None:
        self._workspace, self._edges, self._folder = workspace, edges, edges.parent
        self.unread = {path for path in self._folder.iterdir() if path.is_file()}

    def _numbers(self, path: Path) -> Streamed:
        """A file of comma-separated numbers. One column gives a flat array."""
        self.unread.discard(path)
        declared = Declared(path, delimiter=",", decimal=".", header=False)
        table = Table(open_parts(self._workspace, path, declared, Expected(lambda _: False)))
        opened, columns = Opened(self._workspace, table, declared, LoadOptions()), []
        for name in table.names:
            with about_column(path, name):
                column = opened.convert(name)
                if not isinstance(column, values.Column) or column.are_dates:
                    raise fault(path, "it must hold only numbers.")
            columns.append(column.rows)
        dtype = np.result_type(*(rows.dtype for rows in columns))
        columns = [rows.map(np.asarray, dtype) for rows in columns]
        found = columns[0] if len(columns) == 1 else values.stacked(self._workspace, columns, dtype)
        # Times and ids that a narrow float would merge stay wide.
        is_small = all(np.nanmax(np.abs(piece), initial=0) < 2**24 for piece in found.pieces())
        return found.map(np.asarray, np.float32) if dtype.kind == "f" and is_small else found

    def _ends(self) -> AnyArray:
        edges = self._numbers(self._edges)
        if edges.shape[1:] != (2,) or edges.dtype.kind != "i":
            raise fault(self._edges, "it must hold two integers a line.")
        return edges.whole().T

    def _present(self, folder: Path | None = None, **patterns: str) -> dict[str, Streamed]:
        found = {
            name: next((folder or self._folder).glob(each), None) for name, each in patterns.items()
        }
        return {name: self._numbers(path) for name, path in found.items() if path}

    def tu(self) -> dict[str, Any]:
        indicator = self._edges.with_name(self._edges.name.replace("_A.", "_graph_indicator."))
        member_of = self._numbers(indicator).whole()
        if member_of.dtype.kind != "i" or member_of.min() < 1 or (np.diff(member_of) < 0).any():
            raise fault(indicator, "it must count up from 1, in order.")
        src, dst = self._ends() - 1
        return {
            "src": src,
            "dst": dst,
            "keys": np.arange(1, len(member_of) + 1),
            "member_offsets": np.bincount(member_of).cumsum(),
            "node_data": self._present(label="*_node_labels.txt*", x="*_node_attributes.txt*"),
            "edge_data": self._present(
                label="*_edge_labels.txt*", edge_attr="*_edge_attributes.txt*"
            ),
            "member_data": self._present(y="*_graph_labels.txt*", x="*_graph_attributes.txt*"),
        }

    def _ogb_columns(self, kind: str) -> dict[str, Any]:
        paths = sorted(self._folder.glob(f"{kind}[-_]*.csv*"))
        return {OGB_NAMES.get(_stem(p), _stem(p)[len(kind) + 1 :]): self._numbers(p) for p in paths}

    def ogb(self) -> dict[str, Any]:
        counts = self._present(nodes="num-node-list.csv*", edges="num-edge-list.csv*")
        sizes, edges = [each.whole() for each in counts.values()], self._ends()
        if len(sizes) < 2 or len(sizes[0]) != len(sizes[1]) or sizes[1].sum() != edges.shape[1]:
            problem = f"num-node-list and num-edge-list must describe the {edges.shape[1]} edges."
            raise fault(self._folder, problem)
        offsets = np.append(0, sizes[0].cumsum())
        edges += offsets[:-1].repeat(sizes[1])
        graph: dict[str, Any] = {"src": edges[0], "dst": edges[1], "num_nodes": int(offsets[-1])}
        graph |= {"node_data": self._ogb_columns("node"), "edge_data": self._ogb_columns("edge")}
        labelled, rows = graph["node_data"], offsets[-1]
        if len(offsets) > 2:
            labelled, rows = self._ogb_columns("graph"), len(offsets) - 1
            graph |= {"member_offsets": offsets, "member_data": labelled}
        schemes = sorted(self._folder.parent.glob("split/*/"))
        for scheme in schemes:
            self.unread.update(scheme.iterdir())
            if sets := self._present(
                scheme, test="test.csv*", train="train.csv*", valid="valid.csv*"
            ):
                split = Coded(np.full(rows, -1), list(sets))
                for code, ids in enumerate(each.whole() for each in sets.values()):
                    if ids.dtype.kind != "i" or ids.min() < 0 or ids.max() >= rows:
                        raise fault(scheme, f"the split must list numbers from 0 to {rows - 1}.")
                    split.codes[ids] = code
                labelled["split" if len(schemes) == 1 else f"split_{scheme.name}"] = split
        return graph


def read_folder(workspace: Workspace, edges: Path) -> dict[str, Any]:
    folder, is_tu = _Folder(workspace, edges), edges.match(TU)
    workspace.notes.append(f"{edges.parent}: a folder in the {'TU' if is_tu else 'OGB'} layout")
    graph = folder.tu() if is_tu else folder.ogb()
    if unread := sorted(path.name for path in folder.unread):
        workspace.notes.append(f"Not read: {', '.join(unread)}")
    return graph
