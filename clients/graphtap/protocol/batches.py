"""Cutting a reply into its batches. On the wire each field holds batch after batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from graphtap.protocol import text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import split_edge_type
from graphtap.protocol.wire import LARGE_REPLY

MAX_PINNED_RATIO = 32  # An array that is kept holds on to at most this many times its own size.

# What each field has a row for. Any other array has one row a batch.
ROWS = {
    "n_id": "nodes",
    "keys": "nodes",
    "batch": "nodes",
    "node_data": "nodes",
    "neighbor_data": "nodes",
    "e_id": "edges",
    "edge_data": "edges",
    "seed_data": "distinct seeds",
    "found": "given",
    "seed_index": "seeds",
    "member_data": "seeds",
    "seed_time": "seeds",
    "src_index": "seeds",
    "dst_pos_index": "seeds",
    "dst_neg_index": "seeds",
    "edge_label": "links",
    "edge_label_time": "links",
    "edge_label_type": "links",
    "shared_neg_index": "shared",
    "shared_neg_mask": "seeds",
    "ptr": "seeds and one",
}
PAIRS = {"edge_index": "edges", "edge_label_index": "links"}  # A [2, rows] block for each batch.
NARROW, INT64 = {"n_id", "batch", "edge_index", "e_id"}, np.dtype(np.int64)


def has_links(batch: Message) -> bool:
    return "edge_label_index" in batch or "src_index" in batch


def _keep(array: AnyArray, pinned: int) -> AnyArray:
    """Copy a small array out, so that keeping it does not keep `pinned` bytes."""
    if array.nbytes * MAX_PINNED_RATIO >= pinned:
        return array
    rows: Any = array  # The row cache may have made a tensor on a GPU.
    return array.copy() if isinstance(rows, np.ndarray) else rows.clone()


def _keep_ids(ids: AnyArray, pinned: int) -> AnyArray:
    """Ids that came narrow are widened, which is a copy already."""
    return _keep(ids, pinned) if ids.dtype == INT64 else ids.astype(INT64)


def _keeper(name: str) -> Callable[[AnyArray, int], AnyArray]:
    return _keep_ids if name in NARROW else _keep


def _cut(name: str, array: AnyArray, lengths: list[int], pinned: int) -> Iterator[AnyArray]:
    """A field's rows for each batch."""
    keep, spans = _keeper(name), pairwise(accumulate(lengths, initial=0))
    return (keep(array[begin:end], pinned) for begin, end in spans)


def _cut_pairs(name: str, flat: AnyArray, lengths: list[int], pinned: int) -> Iterator[AnyArray]:
    keep, spans = _keeper(name), pairwise(accumulate(lengths, initial=0))
    return (keep(flat[2 * a : 2 * b].reshape(2, b - a), pinned) for a, b in spans)


def has_large_batches(reply: Message, size: int) -> bool:
    """So large that a copy of each would take fresh pages, and so few that none is needed."""
    return len(reply["num_seeds"]) <= min(size // LARGE_REPLY, MAX_PINNED_RATIO)


def widen_ids(reply: Message, empty: Callable[[tuple[int, ...], np.dtype[Any]], AnyArray]) -> None:
    """Undo `narrow_ids` for a whole reply. A typed one must be packed."""
    for part in [*reply["nodes"].values(), reply["edges"]] if "nodes" in reply else [reply]:
        for name in part.keys() & NARROW:
            wide = empty(part[name].shape, INT64)
            wide[...], part[name] = part[name], wide


class EdgeTypes(NamedTuple):
    names: list[str]
    triples: list[tuple[str, str, str]]
    numbers: dict[str, int]  # By full name, and by relation where that is unique.


@lru_cache(16)
def edge_types(listed: bytes) -> EdgeTypes:
    names = from_json(listed)
    triples, numbers = list(map(split_edge_type, names)), {}
    for number, (name, triple) in enumerate(zip(names, triples, strict=True)):
        for key in (name, triple[1]):
            numbers[key] = -1 if key in numbers else number
    return EdgeTypes(names, triples, {key: n for key, n in numbers.items() if n >= 0})


@dataclass
class PackedEdges:
    """One batch's edges of all types. A type is cut out when it is read: most never are."""

    types: EdgeTypes
    counts: AnyArray  # [types, hops]
    edge_index: AnyArray
    e_id: AnyArray | None
    edge_data: list[tuple[str, AnyArray, AnyArray]]  # A name, the types that have it, their rows.
    neighbor_data: dict[str, Message]
    reply_bytes: int
    _begins: tuple[list[int], list[dict[int, int]]] | None = None

    def _find_begins(self) -> tuple[list[int], list[dict[int, int]]]:
        """Where each type's edges begin, and its rows in each column."""
        sizes, columns = self.counts.sum(1), []
        for _, own, _ in self.edge_data:
            begins = sizes[own].cumsum() - sizes[own]
            columns.append(dict(zip(own.tolist(), begins.tolist(), strict=True)))
        return [0, *sizes.cumsum().tolist()], columns

    def _cut(self, array: AnyArray, begin: int, size: int) -> AnyArray:
        pinned = array.nbytes if array.base is None else self.reply_bytes
        return _keep(array[begin : begin + size], pinned)

    def of_type(self, number: int) -> Message:
        offsets, columns = self._begins = self._begins or self._find_begins()
        begin, size = offsets[number], offsets[number + 1] - offsets[number]
        pairs = (
            self._cut(self.edge_index, 2 * begin, 2 * size).reshape(2, size)
            if size
            else np.empty((2, 0), np.int64)
        )
        part: Message = {
            "num_sampled_edges": self.counts[number].tolist(),
            "edge_index": pairs,
            "edge_data": {},
        }
        if self.e_id is not None:
            part["e_id"] = self._cut(self.e_id, begin, size)
        for (name, _, rows), begins in zip(self.edge_data, columns, strict=True):
            if number in begins:
                part["edge_data"][name] = self._cut(rows, begins[number], size)
        if self.neighbor_data:
            part["neighbor_data"] = self.neighbor_data[self.types.names[number]]
        return part


def with_every_type(batch: Message) -> Message:
    if edges := batch.get("edges"):
        batch["edges"] = {name: edges.of_type(n) for n, name in enumerate(edges.types.names)}
    return batch


def split(reply: Message, size: int = 0) -> list[Message]:
    return list(each_batch(reply, size))


def each_batch(reply: Message, size: int) -> Iterator[Message]:
    """One message for each batch, from a reply of `size` bytes. A typed one must be packed.

    Each is cut only when it is due. Its copies then reuse the memory of the batch before it, which
    is still in the cache, where a whole reply's copies would need fresh pages.
    """
    num_seeds = reply.pop("num_seeds").tolist()
    sizes = {"seeds": num_seeds}
    if "num_links" in reply:
        sizes["links"] = reply.pop("num_links").tolist()
    if "num_shared" in reply:
        sizes["shared"] = reply.pop("num_shared").tolist()
    if "num_given" in reply:
        sizes["given"] = reply.pop("num_given").tolist()
    if "ptr" in reply:
        sizes["seeds and one"] = [count + 1 for count in num_seeds]
    if "nodes" not in reply:
        return _split_part(reply, sizes, size)

    nodes, edges = reply.pop("nodes"), reply.pop("edges")
    node_sizes = {name: sizes.copy() for name in nodes}
    by_type = {name: _split_part(part, node_sizes[name], size) for name, part in nodes.items()}
    own, packed = _split_part(reply, sizes, size), _split_edges(edges, node_sizes, size)
    parts = zip(own, _by_batch(by_type, len(num_seeds)), packed, strict=True)
    return (own | {"nodes": nodes, "edges": packed} for own, nodes, packed in parts)


def _split_edges(edges: Message, node_sizes: dict[str, Any], size: int) -> list[PackedEdges]:
    counts, types = edges["num_sampled_edges"], edge_types(edges["types"]["json"].tobytes())
    sizes = counts.sum(2)

    def cut(name: str, array: AnyArray, lengths: AnyArray) -> list[AnyArray]:
        return list(_cut(name, array, lengths.sum(1).tolist(), size))

    blocks = cut("edge_index", edges["edge_index"], 2 * sizes)
    ids = cut("e_id", edges["e_id"], sizes) if "e_id" in edges else None
    columns = [(each["name"], np.array(each["types"]), each["rows"]) for each in edges["edge_data"]]
    data = [(name, own, cut("edge_data", rows, sizes[:, own])) for name, own, rows in columns]
    # An edge type's `neighbor_data` has rows for the nodes that it leads to.
    reduced = {
        name: _split_part({"neighbor_data": own}, node_sizes[name.rpartition(":")[2]], size)
        for name, own in edges.get("neighbor_data", {}).items()
    }
    return [
        PackedEdges(
            types,
            counts[i].copy(),
            blocks[i],
            ids[i] if ids else None,
            [(name, own, rows[i]) for name, own, rows in data],
            {name: next(each)["neighbor_data"] for name, each in reduced.items()},
            size,
        )
        for i in range(len(counts))
    ]


def _only_batch(part: Message, size: int) -> Message:
    """A reply of one batch needs no cutting."""
    batch: Message = {}
    for name, value in part.items():
        if name in PAIRS:
            batch[name] = _keeper(name)(value.reshape(2, value.size // 2), size)
        elif isinstance(value, str):
            batch[name] = value
        elif isinstance(value, dict):
            batch[name] = {key: _keep(array, size) for key, array in value.items()}
        else:
            batch[name] = _keeper(name)(value, size) if name in ROWS else value.tolist()[0]
    return batch


def _by_batch(columns: Mapping[str, Iterable[Any]], count: int) -> Iterator[Message]:
    """From values that have an item for each of `count` batches."""
    rows = zip(*columns.values(), strict=True) if columns else repeat((), count)
    return map(dict, map(zip, repeat(list(columns)), rows))


def _split_part(part: Message, sizes: dict[str, list[int]], size: int) -> Iterator[Message]:
    """Also adds the part's own row counts to `sizes`."""
    fields: dict[str, Iterable[Any]] = {}
    if "keys" in part:
        part["keys"] = text.to_array(part["keys"])
    if "num_sampled_nodes" in part:
        counts = fields["num_sampled_nodes"] = part.pop("num_sampled_nodes").tolist()
        sizes["nodes"] = list(map(sum, counts))
        if "seed_index" in part:
            sizes["distinct seeds"] = fields["batch_size"] = [hops[0] for hops in counts]
    if "num_sampled_edges" in part:
        counts = fields["num_sampled_edges"] = part.pop("num_sampled_edges").tolist()
        sizes["edges"] = list(map(sum, counts))
    if (count := len(sizes["seeds"])) == 1:
        return iter([{name: own for name, (own,) in fields.items()} | _only_batch(part, size)])
    for name, value in part.items():
        if name in PAIRS:
            fields[name] = _cut_pairs(name, value.reshape(-1), sizes[PAIRS[name]], size)
        elif isinstance(value, str):
            fields[name] = repeat(value, count)
        elif isinstance(value, dict):
            columns = {key: _cut(name, own, sizes[ROWS[name]], size) for key, own in value.items()}
            fields[name] = _by_batch(columns, count)
        elif name in ROWS:
            fields[name] = _cut(name, value, sizes[ROWS[name]], size)
        else:
            fields[name] = value.tolist()
    return _by_batch(fields, count)
