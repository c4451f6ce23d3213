"""Cutting a reply into its batches. On the wire each field holds batch after batch."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.frames import Message

Keep = Callable[[AnyArray], AnyArray]

# What each field has a row for. Any other array has one row a batch.
ROWS = {
    "n_id": "nodes",
    "batch": "nodes",
    "node_data": "nodes",
    "neighbor_data": "nodes",
    "e_id": "edges",
    "edge_data": "edges",
    "seed_data": "distinct seeds",
    "seed_index": "seeds",
    "member_data": "seeds",
    "seed_time": "seeds",
    "src_index": "seeds",
    "dst_pos_index": "seeds",
    "dst_neg_index": "seeds",
    "edge_label": "links",
    "edge_label_time": "links",
    "ptr": "seeds and one",
}
PAIRS = {"edge_index": "edges", "edge_label_index": "links"}  # A [2, rows] block for each batch.


def split(reply: Message, keep: Keep = lambda array: array) -> list[Message]:
    """One message for each batch, with its arrays passed through `keep`."""
    num_seeds = reply.pop("num_seeds").tolist()
    sizes = {"seeds": num_seeds}
    if "num_links" in reply:
        sizes["links"] = reply.pop("num_links").tolist()
    if "ptr" in reply:
        sizes["seeds and one"] = [count + 1 for count in num_seeds]
    if "nodes" not in reply:
        return _split_part(reply, sizes, keep)

    nodes, edges = reply.pop("nodes"), reply.pop("edges")
    node_sizes = {name: sizes.copy() for name in nodes}
    by_type = {
        "nodes": {name: _split_part(part, node_sizes[name], keep) for name, part in nodes.items()},
        # An edge type's `neighbor_data` has rows for the nodes that it leads to.
        "edges": {
            name: _split_part(part, node_sizes[name.rpartition(":")[2]].copy(), keep)
            for name, part in edges.items()
        },
    }
    return [
        own
        | {kind: {name: each[i] for name, each in parts.items()} for kind, parts in by_type.items()}
        for i, own in enumerate(_split_part(reply, sizes, keep))
    ]


def _split_part(part: Message, sizes: dict[str, list[int]], keep: Keep) -> list[Message]:
    """Also adds the part's own row counts to `sizes`."""
    fields: dict[str, list[Any]] = {}
    if "num_sampled_nodes" in part:
        counts = fields["num_sampled_nodes"] = part.pop("num_sampled_nodes").tolist()
        sizes["nodes"] = list(map(sum, counts))
        if "seed_index" in part:
            sizes["distinct seeds"] = fields["batch_size"] = [hops[0] for hops in counts]
    if "num_sampled_edges" in part:
        counts = fields["num_sampled_edges"] = part.pop("num_sampled_edges").tolist()
        sizes["edges"] = list(map(sum, counts))
    spans = {rows: list(pairwise(accumulate(each, initial=0))) for rows, each in sizes.items()}

    def cut(array: AnyArray, rows: str) -> list[AnyArray]:
        return [keep(array[begin:end]) for begin, end in spans[rows]]

    def by_batch(columns: dict[str, list[Any]]) -> list[Message]:
        rows = zip(*columns.values(), strict=True) if columns else [()] * len(sizes["seeds"])
        return [dict(zip(columns, row, strict=True)) for row in rows]

    for name, value in part.items():
        if name in PAIRS:
            flat = value.reshape(-1)
            fields[name] = [
                keep(flat[2 * a : 2 * b].reshape(2, b - a)) for a, b in spans[PAIRS[name]]
            ]
        elif isinstance(value, str):
            fields[name] = [value] * len(sizes["seeds"])
        elif isinstance(value, dict):
            fields[name] = by_batch({key: cut(array, ROWS[name]) for key, array in value.items()})
        else:
            fields[name] = cut(value, ROWS[name]) if name in ROWS else value.tolist()
    return by_batch(fields)
