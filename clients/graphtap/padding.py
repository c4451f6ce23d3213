"""Giving every array of a batch a fixed shape, for compilers that trace a model once a shape.

Each run of nodes (all of a type's, or each hop's) ends in padding, and a padding edge joins two
such nodes. So no message passes between padding and a real node.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphtap.layers import Index, parts_of
from graphtap.protocol.batches import has_links
from graphtap.protocol.errors import InvalidRequest, TooLarge
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import ORDINARY, ByType, Triple, some_of, type_name

Size: TypeAlias = int | Sequence[int]  # In all, or for each hop.
PadTo: TypeAlias = tuple[Size | ByType[Size], Size | ByType[Size]]

PER_INPUT = ("input_id", "is_padding", "seed_time", "found")
_BLANKS = {"is_padding": True}  # What fills a field, if not zeros.


class _Runs:
    """Where rows go when each run of them is given more room."""

    def __init__(self, counts: Sequence[int], sizes: Sequence[int]) -> None:
        self.sizes, self.total = list(sizes), sum(sizes)
        self.lasts = [end - 1 for end in accumulate(sizes)]
        self.spares = [size - count for count, size in zip(counts, sizes, strict=True)]
        starts = zip(
            accumulate(counts, initial=0), accumulate(sizes, initial=0), counts, strict=False
        )
        self._spans = [(slice(old, old + n), slice(new, new + n)) for old, new, n in starts]
        self.mask = self.spread(np.ones(sum(counts), bool))
        self._places = np.flatnonzero(self.mask)

    def spread(self, rows: Any, blank: Any = None) -> Any:
        if not isinstance(rows, np.ndarray):  # Already on the trainer's device.
            from graphtap.tensors import spread

            return spread(rows, self.total, self._spans)
        out = np.zeros((self.total, *rows.shape[1:]), rows.dtype)
        if blank is not None or rows.dtype == object:
            out[...] = "" if blank is None else blank
        for source, place in self._spans:
            out[place] = rows[source]
        return out

    def spread_each(self, columns: Message) -> Message:
        return {name: self.spread(rows) for name, rows in columns.items()}

    def moved(self, rows: Index) -> Index:
        return rows if len(self.sizes) == 1 else self._places[rows]


def extended(name: str, rows: Any, size: int) -> Any:
    """A field with `size` rows: its own, and then padding."""
    return _Runs([len(rows)], [size]).spread(rows, _BLANKS.get(name))


def _checked(size: Any) -> int | list[int]:
    is_list = isinstance(size, Sequence) or np.ndim(size) == 1
    numbers = list(size) if is_list else [size]
    if not all(isinstance(each, int | np.integer) and each >= 0 for each in numbers):
        raise InvalidRequest(
            f"A size in pad_to is a count, or a list of counts for each hop; got {size!r}."
        )
    return [int(each) for each in numbers] if is_list else int(size)


def _by_type(given: Mapping[str, Any], names: Mapping[Any, Iterable[str]], what: str) -> Message:
    """`names` has each type's names, of which the first is its own."""
    chosen = {}
    for name in given.keys() - {"*"}:
        if len(types := [kind for kind, own in names.items() if name in own]) != 1:
            raise InvalidRequest(
                f"pad_to: {name!r} does not name exactly one {what} type. "
                f"The types are: {some_of(list(map(type_name, names)))}."
            )
        chosen[types[0]] = given[name]
    if "*" not in given and (missing := [type_name(t) for t in names if t not in chosen]):
        raise InvalidRequest(
            f'pad_to has no size for the {what} types {some_of(missing)}. "*" stands for the rest.'
        )
    return {kind: chosen.get(kind, given.get("*")) for kind in names}


class Wanted(NamedTuple):
    """`pad_to` as given, and the other option that a batch's shapes follow from."""

    sizes: Any
    negatives: float


class Padding:
    def __init__(self, wanted: Wanted, batch_size: int) -> None:
        if not isinstance(wanted.sizes, tuple | list) or len(wanted.sizes) != 2:
            raise InvalidRequest(f"pad_to must be (nodes, edges), got {wanted.sizes!r}.")
        self._nodes, self._edges = (
            {type_name(kind): _checked(size) for kind, size in by_type.items()}
            for side in wanted.sizes
            for by_type in [side if isinstance(side, Mapping) else {"*": side}]
        )
        forms = {isinstance(size, list) for size in (*self._nodes.values(), *self._edges.values())}
        if len(forms) != 1:
            raise InvalidRequest("pad_to takes totals, or lists for each hop, but not a mixture.")
        self.is_by_hop = forms.pop()
        self._batch_size, self._negatives = batch_size, wanted.negatives

    def padded(self, fields: Message) -> Message:
        """From a batch's `to_dict()`, which it takes over."""
        nodes, edges = parts_of(fields)
        has_owners = any("batch" in part for part in nodes.values())
        inputs = self._batch_size + has_owners  # The spare one owns the padding.
        if "ptr" in fields and self.is_by_hop:
            raise InvalidRequest("Members have no hops: give pad_to two totals.")
        node_runs, edge_runs = self._runs(nodes, edges, inputs, "nodes" in fields)
        owners = self._pad_links(fields, node_runs, inputs) if has_links(fields) else None
        for name in fields.keys() & PER_INPUT:
            fields[name] = extended(name, fields[name], inputs)
        for node_type, part in nodes.items():
            if "batch" in part:
                own = part["batch"] if owners is None else owners[part["batch"]]
                part["batch"] = node_runs[node_type].spread(own, inputs - 1)
            _pad_inputs(part, node_runs[node_type], fields["is_padding"])
            _pad_nodes(part, node_runs[node_type])
        for kind, part in edges.items():
            _pad_edges(part, node_runs[kind[0]], edge_runs[kind], node_runs[kind[2]])
        return fields

    def _runs(
        self, nodes: dict[str, Message], edges: dict[Triple, Message], inputs: int, is_typed: bool
    ) -> tuple[dict[str, _Runs], dict[Triple, _Runs]]:
        counts: dict[Any, list[int]] = {t: own["num_sampled_nodes"] for t, own in nodes.items()}
        counts |= {kind: own["num_sampled_edges"] for kind, own in edges.items()}
        sizes: dict[Any, Any] = _by_type(self._nodes, {t: [t] for t in nodes}, "node")
        sizes |= _by_type(self._edges, {t: [type_name(t), t[1]] for t in edges}, "edge")
        if not self.is_by_hop:
            counts = {kind: [sum(own)] for kind, own in counts.items()}
            sizes = {kind: [size] for kind, size in sizes.items()}
        faults = []
        for kind, own in counts.items():
            what = "nodes" if kind in nodes else "edges"
            what += f" of {type_name(kind)!r}" if is_typed else ""
            if len(sizes[kind]) != len(own):
                raise InvalidRequest(
                    f"pad_to has {len(sizes[kind])} sizes for the {what}, but needs {len(own)}: "
                    "one for each of num_sampled_nodes, and of num_sampled_edges."
                )
            needs = [count + (kind in nodes) for count in own]
            if "seed_index" in nodes.get(kind, ()):
                needs[0] = max(needs[0], inputs)
            if any(need > size for need, size in zip(needs, sizes[kind], strict=True)):
                has, need, size = (
                    each if self.is_by_hop else each[0] for each in (own, needs, sizes[kind])
                )
                faults.append(f"it has {has} {what} and needs room for {need}, not {size}")
        if faults:
            raise TooLarge(
                f"A batch does not fit pad_to: {'; '.join(faults)}. Pad to more, or draw less: "
                "max_nodes caps a batch."
            )
        runs = {kind: _Runs(own, sizes[kind]) for kind, own in counts.items()}
        return {t: runs[t] for t in nodes}, {kind: runs[kind] for kind in edges}

    def _pad_links(self, fields: Message, runs: dict[str, _Runs], inputs: int) -> Index | None:
        """Returns where each link and negative went, if they are the subgraphs' owners."""
        ends = _LinkEnds(fields, runs)
        if "edge_label_index" not in fields:
            _pad_triplets(fields, ends, _Runs([len(fields["src_index"])], [inputs]))
            return None
        # Link i's negatives stay at i plus multiples of `num_positives`.
        pairs, positives = fields["edge_label_index"], max(fields["num_positives"], 1)
        total = inputs + math.ceil(round(inputs * self._negatives, 6))
        starts = range(0, total, inputs)
        links = _Runs(
            [
                min(max(pairs.shape[1] - turn * positives, 0), positives)
                for turn in range(len(starts))
            ],
            [min(total - start, inputs) for start in starts],
        )
        fields["edge_label_index"] = np.stack([ends.padded(links, i, pairs[i]) for i in range(2)])
        fields |= ends.padded_types(links)
        for name in fields.keys() & {"edge_label", "edge_label_time"}:
            fields[name] = links.spread(fields[name])
        is_padding = np.resize(extended("is_padding", fields["is_padding"], inputs), total)
        fields |= {"num_positives": inputs, "edge_label_mask": links.mask & ~is_padding}
        return np.flatnonzero(links.mask)


class _LinkEnds:
    """Where the ends of links go. Among many types, a padding link has the first link's."""

    def __init__(self, fields: Message, runs: dict[str, _Runs]) -> None:
        self._runs, self._types = runs, fields.get("edge_label_type")
        if self._types is None or "nodes" not in fields:
            kinds = [fields["edge_type"] if "nodes" in fields else ORDINARY]
            self._ends = np.array(kinds)[:, ::2]
        else:
            self._ends = np.array(list(parts_of(fields)[1]))[self._types, ::2]

    def first(self, side: int) -> _Runs:
        return self._runs[self._ends[0, side]]

    def padded(self, links: _Runs, side: int, rows: Index) -> Any:
        moved = np.empty_like(rows)
        for node_type, nodes in self._runs.items():
            own = np.broadcast_to(self._ends[:, side] == node_type, len(rows))
            moved[own] = nodes.moved(rows[own])
        return links.spread(moved, self.first(side).lasts[0])

    def padded_types(self, links: _Runs) -> Message:
        types = self._types
        return {} if types is None else {"edge_label_type": links.spread(types, types[0])}


def _pad_triplets(fields: Message, ends: _LinkEnds, links: _Runs) -> None:
    for name in fields.keys() & {"src_index", "dst_pos_index", "dst_neg_index"}:
        fields[name] = ends.padded(links, int(name != "src_index"), fields[name])
    fields |= ends.padded_types(links)
    if "shared_neg_index" in fields:
        fields["shared_neg_index"] = ends.first(1).moved(fields["shared_neg_index"])
        fields["shared_neg_mask"] = links.spread(fields["shared_neg_mask"])


def _pad_inputs(part: Message, nodes: _Runs, is_padding: Any) -> None:
    inputs = len(is_padding)
    if "seed_index" in part:
        given, distinct = (
            _Runs([n], [inputs]) for n in (len(part["seed_index"]), part["batch_size"])
        )
        # If an input is padding, the last row of `seed_data` is too.
        part["seed_index"] = given.spread(part["seed_index"], inputs - 1)
        part["seed_data"] = distinct.spread_each(part["seed_data"])
        part |= {"batch_size": inputs, "seed_mask": np.zeros(inputs, bool)}
        part["seed_mask"][part["seed_index"][~is_padding]] = True
    if "ptr" in part:
        ptr = part["ptr"]
        part["member_data"] = _Runs([len(ptr) - 1], [inputs]).spread_each(part["member_data"])
        part["ptr"] = np.append(np.pad(ptr, (0, inputs - len(ptr)), "edge"), nodes.total)


def _counts_with_padding(counts: list[int], runs: _Runs) -> list[int]:
    """Padding to a total counts to the last hop, which is the first that a model trims."""
    if len(counts) == len(runs.sizes):
        return list(runs.sizes)
    return [*counts[:-1], runs.total - sum(counts[:-1])] if counts else []


def _pad_nodes(part: Message, nodes: _Runs) -> None:
    for name in part.keys() & {"n_id", "keys"}:
        part[name] = nodes.spread(part[name])
    part["node_data"] = nodes.spread_each(part["node_data"])
    part["num_sampled_nodes"] = _counts_with_padding(part["num_sampled_nodes"], nodes)
    part["node_mask"] = nodes.mask.copy()


def _padding_edges(src: _Runs, edges: _Runs, dst: _Runs) -> Index:
    """From a run's last node to its other spare ones, evenly and in CSR's order.

    On one node, or in a loop, their sums would overflow float16 and put NaN in the gradients.
    """
    pairs = [np.empty((2, 0), np.int64)]
    for run, count in enumerate(edges.spares):
        first, room = dst.lasts[run] + 1 - dst.spares[run], dst.spares[run] - 1
        destinations = first + np.arange(count) * room // max(count, 1)
        pairs.append(np.stack([np.full(count, src.lasts[run]), destinations]))
    return np.concatenate(pairs, 1)


def _pad_edges(part: Message, src: _Runs, edges: _Runs, dst: _Runs) -> None:
    ends = zip((src, dst), part["edge_index"], strict=True)
    part["edge_index"] = np.stack([edges.spread(nodes.moved(rows)) for nodes, rows in ends])
    part["edge_index"][:, ~edges.mask] = _padding_edges(src, edges, dst)
    if "e_id" in part:
        part["e_id"] = edges.spread(part["e_id"])
    part["edge_data"] = edges.spread_each(part["edge_data"])
    if "neighbor_data" in part:
        part["neighbor_data"] = dst.spread_each(part["neighbor_data"])
    part["num_sampled_edges"] = _counts_with_padding(part["num_sampled_edges"], edges)
    part["edge_mask"] = edges.mask
