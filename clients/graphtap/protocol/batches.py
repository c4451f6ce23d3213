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
    "e_id": "edges",
    "edge_data": "edges",
    "seed_data": "distinct seeds",
    "seed_index": "seeds",
}


def split(reply: Message, keep: Keep = lambda array: array) -> list[Message]:
    """One message for each batch, with its arrays passed through `keep`."""
    return _split_part(reply, reply.pop("num_seeds").tolist(), keep)


def _split_part(part: Message, num_seeds: list[int], keep: Keep) -> list[Message]:
    sizes, fields = {"seeds": num_seeds}, dict[str, list[Any]]()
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
        rows = zip(*columns.values(), strict=True) if columns else [()] * len(num_seeds)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    for name, value in part.items():
        if name == "edge_index":
            flat = value.reshape(-1)
            fields[name] = [keep(flat[2 * a : 2 * b].reshape(2, b - a)) for a, b in spans["edges"]]
        elif name in ("nodes", "edges"):
            fields[name] = by_batch({t: _split_part(p, num_seeds, keep) for t, p in value.items()})
        elif isinstance(value, dict):
            fields[name] = by_batch({key: cut(array, ROWS[name]) for key, array in value.items()})
        else:
            fields[name] = cut(value, ROWS[name]) if name in ROWS else value.tolist()
    return by_batch(fields)
