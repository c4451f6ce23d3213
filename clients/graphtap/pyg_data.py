"""A batch as the `Data` or `HeteroData` that PyG's own loaders give."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from graphtap.protocol.arrays import AnyArray, code_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import split_edge_type

NODE_FIELDS = ("n_id", "batch", "ptr", "num_sampled_nodes", "batch_size")
EDGE_FIELDS = ("edge_index", "e_id", "num_sampled_edges")
LINK_FIELDS = ("edge_label_index", "edge_label", "edge_label_time", "input_id", "is_padding")


def tensor(array: AnyArray) -> Any:
    """Shares the array's memory."""
    if code_of(array.dtype) == "BF16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _put(store: Any, fields: dict[str, Any], names: Any, prefix: str = "") -> None:
    for name in names:
        if (value := fields.get(name)) is not None:
            if prefix + name in store:
                raise InvalidRequest(
                    f"PyG has one attribute {prefix + name!r}, but the batch has two."
                )
            store[prefix + name] = tensor(value) if isinstance(value, np.ndarray) else value


def batch_vector(part: Mapping[str, Any], top: Mapping[str, Any]) -> AnyArray | None:
    """PyG counts a negative's subgraph to the link that it goes with."""
    owners, links = part.get("batch"), top.get("num_positives")
    return owners % links if links and owners is not None else owners


def _put_nodes(store: Any, part: dict[str, Any], top: dict[str, Any]) -> None:
    _put(store, part | {"batch": batch_vector(part, top)}, NODE_FIELDS)
    store.num_nodes = len(part["n_id"])
    if (keys := part.get("keys")) is not None:  # In PyG, `keys` is a method.
        _put(store, {"n_key": keys.tolist() if keys.dtype == object else keys}, ["n_key"])
    _put(store, part["node_data"], part["node_data"])
    _put(store, part.get("member_data", {}), part.get("member_data", ()))
    if "seed_index" in part:
        _put(store, part["seed_data"], part["seed_data"].keys() - part["node_data"].keys())
        # A repeated seed has one row, so what is per seed is cut to each one's first appearance.
        first = np.unique(part["seed_index"], return_index=True)[1]
        names = [name for name in ("input_id", "is_padding", "seed_time") if name in top]
        _put(store, {name: top[name][first] for name in names}, names)
        _put(store, part, ["seed_index"])
        _put(store, top, ["found"])


def _put_edges(store: Any, part: dict[str, Any]) -> None:
    _put(store, part, EDGE_FIELDS)
    _put(store, part["edge_data"], part["edge_data"])
    _put(store, part.get("neighbor_data", {}), part.get("neighbor_data", ()), "neighbor_")


def to_pyg(top: Message, device: Any = None) -> Any:
    """From a batch's `to_dict()`."""
    src = link = dst = data = HeteroData() if "nodes" in top else Data()
    if "nodes" in top:
        for node_type, part in top["nodes"].items():
            _put_nodes(data[node_type], part, top)
        for edge_type, part in top["edges"].items():
            _put_edges(data[split_edge_type(edge_type)], part)
        if kind := top.get("edge_type"):
            src, link, dst = data[kind[0]], data[kind], data[kind[2]]
    else:
        _put_nodes(data, top, top)
        _put_edges(data, top)
    if "edge_type" in top or "ptr" in top:
        _put(link, top, LINK_FIELDS)
        _put(src, top, ["src_index", "seed_time"])
        _put(dst, top, ["dst_pos_index", "dst_neg_index", *["seed_time"] * (dst is not src)])
    return data if device is None else _moved(data, torch.device(device))


@cache
def _copy_stream(device: Any) -> Any:
    return torch.cuda.Stream(device)


def _moved(data: Any, device: Any) -> Any:
    """To a GPU through pinned memory, on a stream of its own, so that training does not wait."""
    if device.type != "cuda":
        return data.to(device)
    stream, consumer = _copy_stream(device), torch.cuda.current_stream(device)

    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        moved = value.pin_memory().to(device, non_blocking=True)
        moved.record_stream(consumer)
        return moved

    with torch.cuda.stream(stream):
        data = data.apply(move)
    stream.synchronize()
    return data


def resolve_device(device: Any) -> Any:
    """`cuda` means the calling thread's GPU, which a prefetching thread would not know."""
    chosen = torch.device(device)
    is_open = chosen.type == "cuda" and chosen.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_open else chosen
