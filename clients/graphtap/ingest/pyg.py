"""PyG's graphs, as the arguments of `create_graph`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch_geometric.data import Batch, TemporalData

from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import as_array
from graphtap.protocol.methods import warn_caller

STRUCTURE = {"edge_index", "adj_t", "adj", "num_nodes"}
LINK_LABELS = "edge_label", "pos_edge_label", "neg_edge_label"
USUAL = {"nodes": ("x", "pos", "z", "batch", "n_id"), "edges": ("e_id",)}
# The attributes that the user says are of nodes, edges or members.
Owners = Mapping[str, Sequence[str]]


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "coo") or getattr(value, "layout", torch.strided) != torch.strided


def _entries(matrix: Any) -> tuple[Any, Any, Any]:
    """Rows, columns and values, of torch's sparse tensors or torch-sparse's."""
    if hasattr(matrix, "coo"):
        return tuple(matrix.coo())
    entries = matrix.to_sparse_coo()
    entries = entries.coalesce() if matrix.layout == torch.sparse_coo else entries
    return *entries._indices(), entries._values()


def _rows(value: Any) -> Any:
    if not _is_sparse(value):
        return value
    rows, columns, values = (as_array("x", each) for each in _entries(value))
    return scipy.sparse.coo_array((values, (rows, columns)), tuple(value.shape))


def _edges(store: Any, label: str) -> tuple[tuple[Any, Any], dict[str, Any]]:
    """The ends, and a matrix's values unless they are all 1."""
    if "edge_index" in store:
        return tuple(store["edge_index"]), {}
    for name in (name for name in ("adj_t", "adj") if name in store):
        if not _is_sparse(matrix := store[name]):
            matrix = matrix.to_sparse(2)
        rows, columns, values = _entries(matrix)
        data = {}
        if values is not None and not (values == 1).all():
            data["edge_weight" if values.ndim == 1 else "edge_attr"] = values
        return (columns, rows) if name == "adj_t" else (rows, columns), data
    raise InvalidRequest(f"{label} has no edge_index and no adj_t.")


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def _owner(name: str, fitting: list[str], said: Owners) -> str | None:
    if found := [owner for owner, names in said.items() if name in names]:
        return found[0]
    if len(fitting) > 1:
        by_name = [o for o in fitting if o[:-1] in name.split("_") or name in USUAL.get(o, ())]
        is_target = name == "y" or name.endswith("_mask")
        fitting = by_name or [o for o in fitting if is_target and o != "edges"] or fitting
    if len(fitting) > 1:
        ways = " or ".join(f"{owner[:-1]}_attrs={[name]}" for owner in fitting)
        raise InvalidRequest(
            f"{name!r} has a row for each of the {' and '.join(fitting)}. Pass {ways}."
        )
    return next(iter(fitting), None)


def _columns(
    store: Any,
    counts: dict[str, int],
    said: Owners,
    left_out: list[str],
    skipped: Sequence[str] = (),
) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {owner: {} for owner in counts}
    for name, value in store.items():
        if name in STRUCTURE or name in skipped:
            continue
        fitting = [owner for owner, count in counts.items() if _length(value) == count]
        is_about_links = name.removesuffix("_index").removesuffix("_time") in LINK_LABELS and any(
            f"{label}_index" in store for label in LINK_LABELS
        )
        is_index = name.endswith("_index") and getattr(value, "ndim", 0) == 2
        if not (is_about_links or is_index) and (owner := _owner(name, fitting, said)) in found:
            found[str(owner)][name] = _rows(value)
        else:
            left_out.append(name)
    return found


def _ordinary(data: Any, said: Owners, left_out: list[str]) -> dict[str, Any]:
    is_temporal = isinstance(data, TemporalData)
    (src, dst), weights = (
        ((data.src, data.dst), {}) if is_temporal else _edges(data, "The Data object")
    )
    counts, graph, skipped = {"nodes": data.num_nodes, "edges": len(src)}, {}, []
    if is_temporal:
        said, skipped = {**said, "edges": [*said["edges"], "t", "msg", "y"]}, ["src", "dst"]
    elif isinstance(data, Batch):
        counts["members"], graph["member_offsets"] = data.num_graphs, data.ptr
        skipped = ["batch", "ptr"]
        # It knows how each was cut, which tells more than the totals do.
        sizes = {"nodes": data.ptr, "members": torch.arange(len(data.ptr))}
        sizes |= {"edges": data._slice_dict["edge_index"]} if "edge_index" in data else {}
        for name, cuts in data._slice_dict.items():
            fitting = [owner for owner, own in sizes.items() if np.array_equal(cuts, own)]
            is_clear = len(fitting) == 1 and name not in STRUCTURE
            if is_clear and _length(data[name]) == counts[fitting[0]]:
                said = {**said, fitting[0]: [*said[fitting[0]], name]}
    columns = _columns(data._store, counts, said, left_out, skipped)
    columns["edges"] |= weights
    graph |= {f"{owner[:-1]}_data": own for owner, own in columns.items()}
    return graph | {"src": src, "dst": dst, "num_nodes": counts["nodes"]}


def _typed(data: Any, said: Owners, left_out: list[str]) -> dict[str, Any]:
    if isinstance(data, Batch):
        raise InvalidRequest("A collection has no types, so it cannot be made of HeteroData.")
    graph: dict[str, Any] = {name: {} for name in ("edges", "num_nodes", "node_data", "edge_data")}
    left_out += [name for name in data._global_store if name not in STRUCTURE]
    for node_type, store in data.node_items():
        if (count := store.num_nodes) is not None:
            graph["num_nodes"][node_type] = count
        graph["node_data"][node_type] = _columns(store, {"nodes": count}, {}, left_out)["nodes"]
    for kind, store in data.edge_items():
        graph["edges"][kind], weights = _edges(store, ":".join(kind))
        counts = {"edges": len(graph["edges"][kind][0])}
        graph["edge_data"][kind] = _columns(store, counts, {}, left_out)["edges"] | weights
    return graph


def from_pyg(data: Any, said: Owners) -> dict[str, Any]:
    if isinstance(data, list | tuple | torch.utils.data.Dataset):
        if not len(data):
            raise InvalidRequest("There are no graphs.")
        data = Batch.from_data_list(list(data))
    left_out: list[str] = []
    graph = (_typed if hasattr(data, "edge_types") else _ordinary)(data, said, left_out)
    if names := sorted(set(left_out)):
        are_links = any(name.removesuffix("_index") in LINK_LABELS for name in names)
        warn_caller(
            f"{' and '.join(names)} were left out, as they are no columns of nodes or edges."
            + " Give labelled links to link_loader, as pairs= and labels=." * are_links,
        )
    return graph
