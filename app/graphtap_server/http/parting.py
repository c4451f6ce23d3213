"""Cutting a reply of many batches into the frames that each would have had alone.

`graphtap.protocol.batches` says what each field has a row for.
"""

from itertools import accumulate, pairwise
from typing import Any

from graphtap.protocol import text
from graphtap.protocol.batches import PAIRS, ROWS
from graphtap.protocol.frames import Layout, Message, header_for
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.portable import HostArray

Spans = dict[str, list[slice]]  # By what there is a row for: each batch's rows.
_COUNTS = {"num_seeds": "seeds", "num_links": "links", "num_shared": "shared", "num_given": "given"}


class _Parts:
    """An array for each batch. It passes for the first, so that one `Layout` names them all."""

    def __init__(self, arrays: list[HostArray]) -> None:
        self.arrays, self.shape, self.dtype = arrays, arrays[0].shape, arrays[0].dtype


def _spans(counts: HostArray) -> list[slice]:
    """From counts that have a row for each batch."""
    sizes = counts.reshape(len(counts), -1).sum(1).tolist()
    return [slice(*each) for each in pairwise(accumulate(sizes, initial=0))]


def _with_spans_of(part: Message, spans: Spans) -> Spans:
    own = {rows: _spans(part[name]) for name, rows in _COUNTS.items() if name in part}
    if (counts := part.get("num_sampled_nodes")) is not None:
        own |= {"nodes": _spans(counts), "distinct seeds": _spans(counts[:, 0])}
    if (counts := part.get("num_sampled_edges")) is not None:
        own["edges"] = _spans(counts)
    return spans | own


def _rows(value: Any, spans: list[slice]) -> Any:
    """Of an array, or of each of a dict of them."""
    if isinstance(value, dict):
        return {name: _rows(each, spans) for name, each in value.items()}
    return _Parts([value[span] for span in spans])


def _field(name: str, value: Any, spans: Spans) -> Any:
    if isinstance(value, str):
        return value
    if name == "keys" and isinstance(value, dict):
        keys = text.to_array(value).tolist()
        return {"json": _Parts([text.pack(keys[span])["json"] for span in spans[ROWS[name]]])}
    if name in PAIRS:
        return _Parts([value[2 * span.start : 2 * span.stop] for span in spans[PAIRS[name]]])
    return _rows(value, spans[ROWS.get(name, "batches")])


def _cut(part: Message, spans: Spans, **ready: Any) -> Message:
    """Some fields may be `ready`, cut already."""
    cut = {name: ready[name] if name in ready else _field(name, part[name], spans) for name in part}
    if "edge_index" in cut and "types" not in cut:  # One batch of one type has it as [2, E].
        cut["edge_index"] = _Parts([each.reshape(2, -1) for each in cut["edge_index"].arrays])
    return cut


def _cut_edges(edges: Message, spans: Spans, node_spans: dict[str, Spans]) -> Message:
    def at_destination(edge_type: str) -> Spans:
        return node_spans[edge_type.rpartition(":")[2]]

    def for_all(array: HostArray) -> _Parts:
        return _Parts([array] * len(spans["batches"]))

    if "types" not in edges:
        return {t: _cut(own, _with_spans_of(own, at_destination(t))) for t, own in edges.items()}
    counts, reduced = edges["num_sampled_edges"], edges.get("neighbor_data", {})
    columns = [
        each | {"types": for_all(types), "rows": _rows(each["rows"], _spans(counts[:, types]))}
        for each in edges["edge_data"]
        for types in [each["types"]]
    ]
    return _cut(
        edges,
        _with_spans_of(edges, spans),
        types={"json": for_all(edges["types"]["json"])},
        edge_data=columns,
        neighbor_data={t: _rows(own, at_destination(t)["nodes"]) for t, own in reduced.items()},
    )


def frames_in(reply: Message) -> list[bytes]:
    """Its arrays are contiguous, and on the host."""
    count, typed = len(reply["num_seeds"]), {}
    spans = _with_spans_of(reply, {"batches": [slice(i, i + 1) for i in range(count)]})
    if "nodes" in reply:
        node_spans = {name: _with_spans_of(own, spans) for name, own in reply["nodes"].items()}
        typed["nodes"] = {name: _cut(own, node_spans[name]) for name, own in reply["nodes"].items()}
        typed["edges"] = _cut_edges(reply["edges"], spans, node_spans)
    layout, frames = Layout(_cut(reply, spans, **typed)), []
    names = [entry.name for entry, _ in layout.arrays]
    for arrays in zip(*(parts.arrays for _, parts in layout.arrays), strict=True):
        stopping.check()
        header, _ = header_for(layout.fields, list(zip(names, arrays, strict=True)))
        frames.append(b"".join((header, *arrays)))
    return frames
