"""Cutting a reply of many batches into the replies that each would have had alone.

The parts keep the form that they travel in, which `graphtap.protocol.batches` describes.
"""

from itertools import accumulate, pairwise
from typing import Any

from graphtap.protocol import text
from graphtap.protocol.batches import PAIRS, ROWS
from graphtap.protocol.frames import Message
from graphtap_kernels.runtime.portable import HostArray

Spans = dict[str, list[slice]]  # By what there is a row for: each batch's rows.
_COUNTS = {"num_seeds": "seeds", "num_links": "links", "num_given": "given"}


def _spans(counts: HostArray) -> list[slice]:
    """From counts that have a row for each batch."""
    sizes = counts.reshape(len(counts), -1).sum(1).tolist()
    return [slice(*each) for each in pairwise(accumulate(sizes, initial=0))]


def _by_batch(columns: dict[str, list[Any]], count: int) -> list[Message]:
    rows = zip(*columns.values(), strict=True) if columns else [()] * count
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _rows(value: Any, spans: list[slice]) -> list[Any]:
    """Of an array, or of each of a dict of them."""
    if isinstance(value, dict):
        return _by_batch({name: _rows(each, spans) for name, each in value.items()}, len(spans))
    return [value[span] for span in spans]


def _field(name: str, value: Any, spans: Spans) -> list[Any]:
    if isinstance(value, str):
        return [value] * len(spans["batches"])
    if name == "keys":
        return list(map(text.to_message, _rows(text.to_array(value), spans[ROWS[name]])))
    if name in PAIRS:
        return [value[2 * span.start : 2 * span.stop] for span in spans[PAIRS[name]]]
    return _rows(value, spans[ROWS.get(name, "batches")])


def _with_spans_of(part: Message, spans: Spans) -> Spans:
    own = {rows: _spans(part[name]) for name, rows in _COUNTS.items() if name in part}
    if (counts := part.get("num_sampled_nodes")) is not None:
        own |= {"nodes": _spans(counts), "distinct seeds": _spans(counts[:, 0])}
    if (counts := part.get("num_sampled_edges")) is not None:
        own["edges"] = _spans(counts)
    return spans | own


def _parts(part: Message, spans: Spans, **ready: list[Any]) -> list[Message]:
    """Some fields may be `ready`, cut already."""
    columns = {name: ready.get(name) or _field(name, each, spans) for name, each in part.items()}
    if "edge_index" in part and "types" not in part:
        columns["edge_index"] = [each.reshape(2, -1) for each in columns["edge_index"]]
    return _by_batch(columns, len(spans["batches"]))


def _edges(edges: Message, spans: Spans, node_spans: dict[str, Spans]) -> list[Message]:
    def at_destination(edge_type: str) -> Spans:
        return node_spans[edge_type.rpartition(":")[2]]

    count = len(spans["batches"])
    if "types" not in edges:
        by_type = {
            name: _parts(own, _with_spans_of(own, at_destination(name)))
            for name, own in edges.items()
        }
        return _by_batch(by_type, count)
    counts, reduced = edges["num_sampled_edges"], edges.get("neighbor_data", {})
    columns = [
        [each | {"rows": own} for own in _rows(each["rows"], _spans(counts[:, each["types"]]))]
        for each in edges["edge_data"]
    ]
    by_type = {name: _rows(own, at_destination(name)["nodes"]) for name, own in reduced.items()}
    return _parts(
        edges,
        _with_spans_of(edges, spans),
        types=[edges["types"]] * count,
        edge_data=[[column[batch] for column in columns] for batch in range(count)],
        neighbor_data=_by_batch(by_type, count),
    )


def replies_in(reply: Message) -> list[Message]:
    """Its arrays are on the host."""
    count = len(reply["num_seeds"])
    spans = _with_spans_of(reply, {"batches": [slice(i, i + 1) for i in range(count)]})
    if "nodes" not in reply:
        return _parts(reply, spans)
    node_spans = {name: _with_spans_of(own, spans) for name, own in reply["nodes"].items()}
    nodes = {name: _parts(own, node_spans[name]) for name, own in reply["nodes"].items()}
    edges = _edges(reply["edges"], spans, node_spans)
    return _parts(reply, spans, nodes=_by_batch(nodes, count), edges=edges)
