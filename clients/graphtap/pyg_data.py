"""A batch as the `Data` or `HeteroData` that PyG's own loaders give."""

from collections.abc import Mapping
from typing import Any

from graphtap.layers import SUBGRAPH_TYPES, LayerFormat, Layering, parts_of
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.batches import has_links
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import split_edge_type
from graphtap.pyg_layers import LayeredData, LayeredHeteroData, give_layers
from graphtap.seed_rows import by_seed_row
from graphtap.tensors import as_tensor, moving_to

NODE_FIELDS = ("n_id", "batch", "ptr", "num_sampled_nodes", "batch_size", "node_mask", "seed_mask")
EDGE_FIELDS = ("edge_index", "e_id", "num_sampled_edges", "edge_mask")
LINK_FIELDS = ("edge_label_index", "edge_label", "edge_label_time", "edge_label_mask")


def _put(store: Any, fields: dict[str, Any], names: Any, prefix: str = "") -> None:
    for name in names:
        if (value := fields.get(name)) is not None:
            if prefix + name in store:
                raise InvalidRequest(
                    f"PyG has one attribute {prefix + name!r}, but the batch has two."
                )
            store[prefix + name] = as_tensor(value)


def batch_vector(
    part: Mapping[str, Any], top: Mapping[str, Any], layering: Layering
) -> AnyArray | None:
    """PyG counts a negative's subgraph to the link that it goes with. It has no induced ones,
    which SEAL pools one by one.
    """
    owners, links = part.get("batch"), top.get("num_positives")
    return owners % links if links and owners is not None and layering != "induced" else owners


def _put_nodes(store: Any, part: dict[str, Any], top: dict[str, Any], layering: Layering) -> None:
    _put(store, part | {"batch": batch_vector(part, top, layering)}, NODE_FIELDS)
    store.num_nodes = len(part["n_id"])
    if (keys := part.get("keys")) is not None:  # In PyG, `keys` is a method.
        _put(store, {"n_key": keys.tolist() if keys.dtype == object else keys}, ["n_key"])
    _put(store, part["node_data"], part["node_data"])
    _put(store, part.get("member_data", {}), part.get("member_data", ()))
    if "seed_index" in part:
        _put(store, part["seed_data"], part["seed_data"].keys() - part["node_data"].keys())
        own = by_seed_row(part, top)
        _put(store, own, own)
        _put(store, part, ["seed_index"])
        _put(store, top, ["found"])


def _put_edges(store: Any, part: dict[str, Any]) -> None:
    _put(store, part, EDGE_FIELDS)
    _put(store, part["edge_data"], part["edge_data"])
    _put(store, part.get("neighbor_data", {}), part.get("neighbor_data", ()), "neighbor_")


def to_pyg(
    top: Message, layering: Layering, device: Any = None, layers: LayerFormat | None = None
) -> Any:
    """From a batch's `to_dict()`. With a format of `layers`, it makes them now."""
    src = link = dst = data = LayeredHeteroData() if "nodes" in top else LayeredData()
    if "nodes" in top:
        for node_type, part in top["nodes"].items():
            _put_nodes(data[node_type], part, top, layering)
        for edge_type, part in top["edges"].items():
            _put_edges(data[split_edge_type(edge_type)], part)
        if kind := top.get("edge_type"):
            src, link, dst = data[kind[0]], data[kind], data[kind[2]]
    else:
        _put_nodes(data, top, top, layering)
        _put_edges(data, top)
    if has_links(top) or "ptr" in top:
        _put(link, top, [*LINK_FIELDS, "edge_label_type", "input_id", "is_padding"])
        _put(src, top, ["src_index", "seed_time"])
        _put(dst, top, ["dst_pos_index", "dst_neg_index", *["seed_time"] * (dst is not src)])
        _put(dst, top, ["shared_neg_index", "shared_neg_mask"])
    elif not any("seed_index" in part for part in parts_of(top)[0].values()):
        _put(data, top, ["input_id", "is_padding"])
    for store in data.edge_stores if layering in SUBGRAPH_TYPES else ():
        del store["num_sampled_edges"]  # As in PyG, so that no model trims by it.
    columns = {kind: list(part["edge_data"]) for kind, part in parts_of(top)[1].items()}
    with moving_to(device) as move:
        if device is not None:
            data.apply(move)
        give_layers(data, layering, columns, layers, move)
    return data
