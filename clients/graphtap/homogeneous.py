"""A typed batch as an ordinary one, with each edge's type as a column, which an R-GCN takes."""

import numpy as np

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.batches import PackedEdges
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import some_of

RELATION = "edge_type"  # As PyG's `to_homogeneous` names it.


def check_homogeneous(fields: Message, node_types: list[str]) -> None:
    """Of a request's fields."""
    if len(node_types) > 1:
        raise InvalidRequest(
            f"homogeneous=True needs one node type, but the graph has {some_of(node_types)}. "
            "PyG joins several: batch.to_pyg().to_homogeneous()."
        )
    if fields.get("pre_aggregate"):
        raise InvalidRequest("pre_aggregate is by edge type, so it cannot be homogeneous.")


def _columns(edges: PackedEdges, relations: AnyArray) -> dict[str, AnyArray]:
    """Type after type. Types whose columns differ in dtype or width have come apart."""
    columns = {}
    for name in dict.fromkeys(name for name, *_ in edges.edge_data):
        parts = [(numbers, rows) for each, numbers, rows in edges.edge_data if each == name]
        forms = {(rows.dtype, rows.shape[1:]) for _, rows in parts}
        if len(forms) > 1 or sum(len(numbers) for numbers, _ in parts) < len(edges.counts):
            raise InvalidRequest(
                f"homogeneous=True needs {name!r} on every edge type, in one dtype and width."
            )
        ((dtype, shape),) = forms
        columns[name] = np.empty((len(relations), *shape), dtype)
        for numbers, rows in parts:
            columns[name][np.isin(relations, numbers)] = rows
    return columns


def _joined(edges: PackedEdges, nodes: int) -> tuple[Message, AnyArray]:
    """Hop after hop and then by destination, as layers need them. Also each one's type."""
    sizes, (types, hops) = edges.counts.sum(1), edges.counts.shape
    relations = np.arange(types).repeat(sizes)
    sources = np.arange(len(relations)) + (sizes.cumsum() - sizes).repeat(sizes)
    pairs = edges.edge_index[np.stack([sources, sources + sizes.repeat(sizes)])]
    in_hop = np.tile(np.arange(hops), types).repeat(edges.counts.ravel())
    order = np.argsort(in_hop * nodes + pairs[1], kind="stable")
    columns = _columns(edges, relations)
    fields = {
        "num_sampled_edges": edges.counts.sum(0).tolist(),
        "edge_index": pairs.take(order, 1),
        **({} if edges.e_id is None else {"e_id": edges.e_id[order]}),
        "edge_data": {name: rows[order] for name, rows in columns.items()},
    }
    return fields, relations[order]


def as_homogeneous(batch: Message) -> Message:
    """It takes over a batch's fields, as they are cut from a reply."""
    if "nodes" in batch:
        (nodes,) = batch.pop("nodes").values()
        edges, relations = _joined(batch.pop("edges"), len(nodes["n_id"]))
        batch |= nodes | edges
    else:
        relations = np.zeros(batch["edge_index"].shape[1], np.int64)
    if RELATION in batch["edge_data"]:
        raise InvalidRequest(f"homogeneous=True gives an edge column {RELATION!r} of its own.")
    batch["edge_data"][RELATION] = relations
    return batch
