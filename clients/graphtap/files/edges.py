"""Edges from a table, a matrix or arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphtap.files import headers
from graphtap.files.options import Edges, ReadOptions, fault
from graphtap.files.table import Table, explained, suffix_of
from graphtap.files.values import columns_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.uploads import matrix_edges

ARRAY_SUFFIXES = ("npy", "npz", "mtx")


def read_arrays(path: Path) -> Any:
    """An array, a SciPy matrix, or arrays by name. Nothing is ever unpickled."""
    import scipy.io
    import scipy.sparse

    with explained(path):
        try:
            if suffix_of(path) == "mtx":
                return scipy.io.mmread(path, spmatrix=False)
            loaded = np.load(path, mmap_mode="r")
            if isinstance(loaded, np.ndarray):
                return loaded
            return scipy.sparse.load_npz(path) if "format" in loaded else dict(loaded)
        except Exception as error:  # Zip, zlib and header parsers each have their own.
            raise fault(path, f"it cannot be read as .{suffix_of(path)}: {error}") from None


def read_edges(paths: Sequence[Path], options: ReadOptions, one_type: bool) -> Edges:
    if suffix_of(paths[0]) not in ARRAY_SUFFIXES:
        return _from_table(paths, options, one_type)
    if len(paths) > 1:
        raise InvalidRequest("Only tables can be joined from several files.")
    path, loaded = paths[0], read_arrays(paths[0])
    if isinstance(loaded, dict):
        return _from_named_arrays(path, loaded, options)
    if isinstance(loaded, np.ndarray):
        return Edges(*_two_ends(path, loaded), {})
    first = int(suffix_of(path) == "mtx")
    src, dst, data = matrix_edges(loaded)
    rows, columns = (range(first, first + size) for size in loaded.shape)
    options.notes.append(f"{path.name}: rows are sources, and columns targets")
    return Edges(src + np.int64(first), dst + np.int64(first), data, declared=(rows, columns))


def _two_ends(path: Path, array: Any, by_rows: bool = False) -> tuple[Any, Any]:
    is_ambiguous = array.shape == (2, 2) and not by_rows
    if array.ndim != 2 or 2 not in array.shape or array.dtype.kind not in "iu" or is_ambiguous:
        raise fault(
            path,
            f"edges must be integers of shape [2, E] or [E, 2], and clearly one of the two; got "
            f"{array.dtype} {list(array.shape)}. An .npz with arrays src and dst is never in "
            "doubt.",
        )
    src, dst = array if len(array) == 2 else array.T
    return src, dst


def _from_named_arrays(path: Path, arrays: dict[str, Any], options: ReadOptions) -> Edges:
    roles = {headers.role(name): name for name in arrays}
    names = options.source or roles.get("source"), options.target or roles.get("target")
    if names[0] in arrays and names[1] in arrays:
        src, dst = _two_ends(
            path, np.stack([arrays.pop(str(name)) for name in names]), by_rows=True
        )
    elif "edge_index" in arrays or len(arrays) == 1:
        by_rows = "edge_index" in arrays
        src, dst = _two_ends(
            path, arrays.pop("edge_index" if by_rows else next(iter(arrays))), by_rows
        )
    else:
        raise fault(path, f"the arrays are {list(arrays)}. Name the ends with source= and target=.")
    nodes = range(int(arrays.pop("num_nodes"))) if "num_nodes" in arrays else None
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    on_edges = {name: array for name, array in arrays.items() if len(array) == len(src)}
    unclear = [name for name in on_edges if not name.startswith("edge_")]
    if unclear and len(src) == (len(nodes) if nodes else max(src.max(), dst.max()) + 1):
        raise fault(
            path,
            f"{unclear} could be node data or edge data. Start edge arrays' names with edge_, and "
            "give node arrays with features=.",
        )
    on_nodes = {name: array for name, array in arrays.items() if name not in on_edges}
    return Edges(
        src, dst, on_edges, declared=(nodes and (nodes, nodes)) or None, node_data=on_nodes
    )


def _from_table(paths: Sequence[Path], options: ReadOptions, one_type: bool) -> Edges:
    def is_header(cells: list[str]) -> bool:
        named = {headers.plain_name(cell).lower() for cell in cells}
        roles = set(map(headers.role, cells))
        return all(
            wanted in roles
            if given is None or options.columns
            else headers.plain_name(given).lower() in named
            for wanted, given in (("source", options.source), ("target", options.target))
        )

    table = Table(paths, options, is_header, options.header, options.columns)
    path, names = table.path, table.names
    source, target = table.find("source", options.source), table.find("target", options.target)
    if len(names) == 2:
        source = 1 - target if source is None and target is not None else source or 0
        target = 1 - source if target is None else target
    if source is None or target is None or source == target:
        first = [str(cell) for cell in table.row("FROM t LIMIT 1") or ()]
        if len(names) < 2:
            raise fault(
                path,
                f"there is only one column, starting with {first}. If it has a separator, give it "
                "with delimiter=.",
            )
        if table.has_header or options.columns:
            raise fault(path, f"the columns are {names}. Name the ends with source= and target=.")
        raise fault(
            path,
            f"there is no header, and the first row is {first}. Name its columns with columns=, "
            "such as source,target,weight or head,relation,tail.",
        )
    if table.unsure and not options.columns:
        cells = table.row(f"SELECT c{source}, c{target} FROM t LIMIT 1")
        again = (
            f"FROM t WHERE rowid > 0 AND (c{source} IN ($1, $2) OR c{target} IN ($1, $2)) LIMIT 1"
        )
        if not table.row(again, *cells):
            raise fault(
                path,
                f"the first row, {list(cells)}, could be a header or an edge. Say which with "
                "header=.",
            )
    relation = table.find("relation", options.relation)
    used = f"{path.name}: source {names[source]!r}, target {names[target]!r}"
    options.notes.append(used + ("" if relation is None else f", relation {names[relation]!r}"))
    relations = None if relation is None else table.coded(relation)[0]
    if relations and (relations.codes < 0).any():
        raise fault(path, f"row {relations.codes.argmin() + 1} of the data has no relation.")
    src, dst = table.ids(source, target, one_space=one_type)
    return Edges(src, dst, columns_of(table, {source, target, relation}), relations)
