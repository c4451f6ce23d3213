"""A graph as Parquet tables, with the `graph.toml` that loads them as the same graph."""

import math
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from graphtap.ingest import manifest
from graphtap.ingest.declared import Edges, Members, Nodes
from graphtap.ingest.faults import explained, fault
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.schema import Column, GraphInfo, TypeSchema
from graphtap.protocol.times import seconds_of
from graphtap.protocol.versions import Logged

GROUP_BYTES, GROUP_ROWS = 32 << 20, 1 << 20
NOT_IN_PARQUET = "bfloat16", "complex64", "complex128"
# On Windows these name devices, whatever suffix follows.
DEVICES = "aux", "con", "nul", "prn", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))


class Exportable(Protocol):
    """What an export reads of a `Graph`."""

    info: GraphInfo

    def nodes(self, *, type: str) -> AnyArray: ...
    def edges(self, *, edge_type: str) -> AnyArray: ...
    def edge_ends(self, ids: AnyArray, *, edge_type: str) -> tuple[AnyArray, AnyArray]: ...
    def take(self, name: str, ids: AnyArray, *, on: Any = ..., type: str) -> AnyArray: ...
    def keys(self, ids: AnyArray, *, type: str) -> list[Any]: ...
    def categories(self, name: str, *, on: Any = ..., type: str = ...) -> list[str]: ...
    def members(self, ids: AnyArray, *, member_data: list[str] = ...) -> Any: ...


def _dates(seconds: AnyArray, unit: str) -> AnyArray:
    if seconds.dtype.kind != "f":
        return seconds.astype("M8[s]")
    whole, ticks = np.floor(np.nan_to_num(seconds)), 10**9 if unit == "ns" else 10**6
    fraction = np.rint(np.nan_to_num(seconds - whole) * ticks).astype(np.int64)
    times = (whole.astype(np.int64) * ticks + fraction).view(f"M8[{unit}]")
    return np.where(np.isnan(seconds), np.datetime64("NaT", "s"), times)


def _unit(pieces: Iterator[AnyArray]) -> str:
    """Microseconds reach further back and ahead, so they serve wherever they lose nothing."""
    exact = (np.array_equal(seconds_of(_dates(p, "us")), p, equal_nan=True) for p in pieces)
    return "us" if all(exact) else "ns"


def _as_arrow(rows: AnyArray, column: Column, texts: Any, unit: str) -> Any:
    if column.categorical:
        return texts.take(pa.array(rows, mask=rows < 0))
    if rows.dtype.kind == "c":
        rows = np.stack([rows.real, rows.imag], -1)
    rows = rows.astype(np.float32) if rows.dtype.name == "bfloat16" else rows
    found = pa.array((_dates(rows, unit) if column.datetime else rows).ravel())
    found = found.cast(pa.timestamp(found.type.unit, "UTC")) if column.datetime else found
    for axis in range(rows.ndim - 1, 0, -1):
        if size := rows.shape[axis]:
            found = pa.FixedSizeListArray.from_arrays(found, size)
        else:
            found = pa.ListArray.from_arrays(
                np.zeros(math.prod(rows.shape[:axis]) + 1, np.int32), found
            )
    return found


def _unused(name: str, schema: TypeSchema) -> str:
    while name in map(str.lower, schema.columns):
        name += "_"
    return name


class _Export:
    def __init__(self, graph: Exportable, whole: Exportable, folder: Path) -> None:
        self._whole = whole
        self._graph, self._folder, self._files = graph, folder, set(DEVICES)
        self._keys: dict[str, Any] = {}
        # By node type and column, or for the edge types, which share their codes, by column.
        self._listed: list[tuple[tuple[str, str], list[str]]] = []
        self._used: dict[tuple[str, str], set[str]] = defaultdict(set)

    def _write(
        self,
        title: str,
        schema: TypeSchema,
        ids: AnyArray,
        structure: Callable[[AnyArray], dict[str, Any]],
        take: Callable[[str, AnyArray], AnyArray],
        categories: Callable[[str], list[str]],
        always_list: bool = False,
        scope: str = "",
    ) -> dict[str, Any]:
        """Returns the options that read the file back."""
        file = re.sub(r"[^\w-]+", "-", title).strip("_-")[:100] or "table"
        while file.lower() in self._files:
            file += "_"
        self._files.add(file.lower())
        # A table could not say which edges a derived column came from.
        columns = {name: own for name, own in schema.columns.items() if not own.derived}
        texts = {name: categories(name) for name, own in columns.items() if own.categorical}
        spelled = {name: pa.array(own, pa.string()) for name, own in texts.items()}
        used = {name: np.zeros(len(own) + 1, bool) for name, own in texts.items()}
        width = sum([2, *(math.prod(c.shape) for c in columns.values())])
        step = min(GROUP_BYTES // width // 4 + 1, GROUP_ROWS)

        pieces = [ids[at : at + step] for at in range(0, max(len(ids), 1), step)]
        fractional = [n for n, c in columns.items() if c.datetime and c.dtype == "float64"]
        units = {n: _unit(take(n, own) for own in pieces) for n in fractional}

        def groups() -> Iterator[Any]:
            for own in pieces:
                data = {name: take(name, own) for name in columns}
                for name, flags in used.items():
                    flags[data[name]] = True
                table = structure(own)
                for n, rows in data.items():
                    table[n] = _as_arrow(rows, columns[n], spelled.get(n), units.get(n, "s"))
                yield pa.table(table)

        first = next(rest := groups())
        with pyarrow.parquet.ParquetWriter(
            self._folder / f"{file}.parquet", first.schema, write_page_checksum=True
        ) as writer:
            for group in chain([first], rest):
                writer.write_table(group)
        for name, own in texts.items():
            self._used[scope, name].update(compress(own, used[name]))
        texts = {name: [text for text in own if text is not None] for name, own in texts.items()}
        implied = [n for n, own in texts.items() if own == sorted(own) and used[n][:-1].all()]
        orders = {n: own for n, own in texts.items() if always_list or n not in implied}
        self._listed += [((scope, name), own) for name, own in orders.items()]
        dtypes = {name: own.dtype for name, own in columns.items() if own.dtype in NOT_IN_PARQUET}
        options = {"categories": orders, "dtypes": dtypes, "allow_empty": not len(ids)}
        return {"table": f"{file}.parquet"} | {name: own for name, own in options.items() if own}

    def nodes(self, node_type: str, schema: TypeSchema) -> Nodes:
        graph, key = self._graph, _unused("id", schema)
        ids = self._whole.nodes(type=node_type) if schema.removed else np.arange(schema.count)
        keys = ids
        if schema.has_keys and len(ids):
            groups = np.array_split(ids, len(ids) // GROUP_ROWS + 1)
            pieces, kind = [graph.keys(own, type=node_type) for own in groups], pa.large_string()
            if not isinstance(pieces[0][0], str):
                kind = pa.uint64() if max(map(max, pieces)) >= 2**63 else pa.int64()
            keys = pa.concat_arrays([pa.array(piece, kind) for piece in pieces])
        keys = pa.array(keys)
        self._keys[node_type] = key_of = (
            (lambda own: keys.take(ids.searchsorted(own))) if schema.removed else keys.take
        )
        options = self._write(
            node_type if graph.info.typed else "nodes",
            schema,
            ids,
            lambda own: {key: key_of(own)},
            partial(graph.take, type=node_type),
            partial(graph.categories, type=node_type),
            scope=node_type,
        )
        if keys.type == pa.large_string():
            options["dtypes"] = options.get("dtypes", {}) | {key: "text"}
        return Nodes(**options, key=key, keep_order=schema.has_keys or None)

    def edges(self, name: str, schema: TypeSchema) -> Edges:
        graph, names = self._graph, (_unused("source", schema), _unused("target", schema))
        keys = self._keys[name.partition(":")[0]], self._keys[name.rpartition(":")[2]]

        def ends(ids: AnyArray) -> dict[str, Any]:
            found = zip(names, keys, graph.edge_ends(ids, edge_type=name), strict=True)
            return {column: own(nodes) for column, own, nodes in found}

        options = self._write(
            name if graph.info.typed else "edges",
            schema,
            graph.edges(edge_type=name),
            ends,
            partial(graph.take, on="edges", type=name),
            partial(graph.categories, on="edges", type=name),
            always_list=len(graph.info.edges) > 1,
        )
        foreign_key = schema.foreign_key or None
        return Edges(
            **options, source=names[0], target=names[1], relation=False, foreign_key=foreign_key
        )

    def members(self, schema: TypeSchema) -> Members:
        graph, size = self._graph, _unused("size", schema)

        def take(name: str, ids: AnyArray) -> Any:
            return graph.members(ids, member_data=[name]).member_data[name]

        def sizes(ids: AnyArray) -> dict[str, Any]:
            return {size: np.diff(graph.members(ids).ptr)}

        categories = partial(graph.categories, on="members")
        options = self._write("members", schema, np.arange(schema.count), sizes, take, categories)
        return Members(**options, size=size)

    def run(self) -> None:
        info = self._graph.info
        nodes: Any = {name: self.nodes(name, schema) for name, schema in info.nodes.items()}
        edges: Any = {t: self.edges(t, own) for t, own in info.edges.items() if not own.is_made}
        if Logged.of(info.version) or any(t.removed for t in (info.nodes | info.edges).values()):
            for column, texts in self._listed:  # The rest were removed or overwritten.
                texts[:] = filter(self._used[column].__contains__, texts)
        if not info.typed:
            (nodes,), (edges,) = nodes.values(), edges.values()
        made = [info.edges[str(own.reverse_of)] for own in info.edges.values() if own.is_made]
        options = {
            "undirected": any(own.undirected for own in info.edges.values()) or None,
            "add_reverse": any(not own.foreign_key for own in made) or None,
            "reverse_of": info.declared_reverses or None,
            "nodes": nodes,
            "members": info.members and self.members(info.members),
        }
        (self._folder / manifest.NAME).write_text(manifest.write(edges, options), "utf-8")


def export(graph: Exportable, whole: Exportable, folder: Path) -> Path:
    """Nothing is overwritten, and a failure leaves no half of an export.

    `whole` is the graph under no view, since a view exports every node.
    """
    with explained(folder):
        if folder.exists() and any(folder.iterdir()):
            raise fault(folder, "this folder is not empty. Export to a new one.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".graphtap-", dir=folder) as work:
            _Export(graph, whole, Path(work)).run()
            for file in sorted(Path(work).iterdir(), key=lambda file: file.name == manifest.NAME):
                shutil.move(file, folder)
    return folder / manifest.NAME
