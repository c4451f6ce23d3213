"""Files that hold arrays or matrices: edges, or a row of features for each node."""

import json
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphtap.ingest import roles
from graphtap.ingest.declared import Edges
from graphtap.ingest.faults import explained, fault
from graphtap.ingest.keys import KeyColumn
from graphtap.ingest.sources import suffix_of, unpacked
from graphtap.ingest.uploads import matrix_edges
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.streamed import Streamed

SUFFIXES = ".npy", ".npz", ".mtx"


class EdgeArrays(NamedTuple):
    src: Any
    dst: Any
    data: dict[str, Any]
    spans: tuple[range, range] | None = None  # The ids of all sources and targets, if it says.
    node_data: dict[str, Any] | None = None  # By row.


def _read(workspace: Workspace, path: Path) -> Any:
    """An array, a SciPy matrix, or arrays by name. Nothing is ever unpickled."""
    import scipy.io
    import scipy.sparse

    suffix, plain = suffix_of(path), unpacked(workspace, path)
    try:
        if suffix == ".mtx":
            return scipy.io.mmread(plain, spmatrix=False)
        # Windows could not remove the unpacked copy while it is mapped.
        loaded = np.load(
            plain, mmap_mode=None if plain != path and sys.platform == "win32" else "r"
        )
        if isinstance(loaded, np.ndarray):
            return loaded
        return scipy.sparse.load_npz(plain) if "format" in loaded else dict(loaded)
    except Exception as error:  # Zip, zlib and header parsers each have their own.
        raise fault(path, f"it cannot be read as {suffix}: {error}") from None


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


def _from_named(path: Path, arrays: dict[str, Any], declared: Edges) -> EdgeArrays:
    usual = roles.usual_ends(list(arrays))
    names = declared.source or usual[0], declared.target or usual[1]
    if names[0] in arrays and names[1] in arrays:
        src, dst = _two_ends(path, np.stack([arrays.pop(str(n)) for n in names]), by_rows=True)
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
    if unclear and len(src) == (
        len(nodes) if nodes else int(max(src.max(initial=0), dst.max(initial=0))) + 1
    ):
        raise fault(
            path,
            f"{unclear} could be node data or edge data. Start edge arrays' names with edge_, and "
            "give node arrays with features=.",
        )
    on_nodes = {name: array for name, array in arrays.items() if name not in on_edges}
    return EdgeArrays(src, dst, on_edges, (nodes, nodes) if nodes else None, on_nodes)


def read_edges(workspace: Workspace, path: Path, declared: Edges) -> EdgeArrays:
    loaded = _read(workspace, path)
    if isinstance(loaded, dict):
        found = _from_named(path, loaded, declared)
    elif isinstance(loaded, np.ndarray):
        found = EdgeArrays(*_two_ends(path, loaded), {})
    else:
        first, (src, dst, data) = int(suffix_of(path) == ".mtx"), matrix_edges(loaded, str(path))
        rows, columns = (range(first, first + size) for size in loaded.shape)
        workspace.notes.append(f"{path.name}: rows are sources, and columns targets")
        src, dst = (np.add(ends, first, dtype=np.int64) for ends in (src, dst))
        found = EdgeArrays(src, dst, data, (rows, columns))
    if not len(found.src) and not declared.allow_empty:
        raise fault(path, "there are no edges. If that is meant, pass allow_empty=True.")
    return found


def read_features(workspace: Workspace, paths: Sequence[Path], name: str) -> Any:
    """The files' rows in turn."""
    parts: list[Any] = []
    for path in paths:
        loaded = _read(workspace, path)
        if isinstance(loaded, dict):
            if name not in loaded and len(loaded) != 1:
                raise fault(path, f"it holds {list(loaded)}. Give the feature one of those names.")
            loaded = loaded[name] if name in loaded else next(iter(loaded.values()))
        if not loaded.shape:
            raise fault(path, "it holds a single number, not a row for each node.")
        if parts and loaded.shape[1:] != parts[0].shape[1:]:
            raise fault(
                path, f"its rows have the shape {loaded.shape[1:]}, unlike the first file's."
            )
        parts.append(loaded)
    if len(parts) == 1:
        return parts[0]
    streams = [Streamed.of(part) for part in parts]
    shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
    dtype = np.result_type(*(part.dtype for part in parts))
    return Streamed(shape, dtype, lambda: chain.from_iterable(each.pieces() for each in streams))


def read_index_lists(workspace: Workspace, path: Path) -> tuple[KeyColumn, Streamed]:
    """JSON that maps each key to the positions of its ones."""
    import scipy.sparse

    with explained(path):
        text = unpacked(workspace, path).read_text("utf-8-sig")
    try:
        lists = json.loads(text)
        ones = np.array([(row, c) for row, each in enumerate(lists.values()) for c in set(each)])
        shape = len(lists), ones[:, 1].max() + 1
        if ones.dtype.kind != "i":
            raise TypeError
        matrix = scipy.sparse.csr_array((np.ones(len(ones), np.float32), tuple(ones.T)), shape)
    except (AttributeError, IndexError, TypeError, ValueError):
        raise fault(
            path, "a JSON feature file must map each id to a list of feature numbers."
        ) from None
    return KeyColumn.of_array(path, list(lists)), Streamed.of(matrix)
