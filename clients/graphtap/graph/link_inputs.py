"""Turning the links and the candidates for negatives that a user gives into a request's fields."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from graphtap.graph.handle import Handle
from graphtap.protocol import inputs
from graphtap.protocol.calls import Call
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import Ids, split_edge_type
from graphtap.protocol.link_requests import are_many
from graphtap.protocol.row_labels import labels_of
from graphtap.protocol.selection import Selection

Links: TypeAlias = Ids | inputs.ByType[Ids]


class LinkInputs(Handle):
    def _links_of(self, edges: Links, fields: Message) -> Call[tuple[Message, Selection]]:
        named, pairs = fields.get("edge_type"), fields.pop("pairs", None)
        if named is None and isinstance(edges, Mapping):
            named = list(edges)
        kinds = self._link_types(named)
        fields["edge_type"] = "*" if named == "*" else kinds if are_many(named) else kinds[0]
        fields |= yield from self._candidates(fields, kinds)
        if "shared_negatives" in fields and "pad_to" in fields and fields.get("mode") != "triplet":
            raise InvalidRequest(
                "In binary mode shared_negatives give each link its own number of pairs, which "
                "pad_to cannot lay out. Pass mode='triplet'."
            )
        if pairs is not None:
            if edges is not None or len(pairs) != 2:
                raise InvalidRequest("Give edge ids, or pairs of shape [2, N], but not both.")
            src, dst = (inputs.as_array("pairs", pairs[side]) for side in range(2))
            chosen = Selection(src, labels=labels_of(pairs[0]))
            return chosen.align(fields) | {"src": src, "dst": dst}, chosen
        if not are_many(named):
            if isinstance(edges, Mapping):
                raise InvalidRequest(
                    "For links by type, give edge_type as a list, or leave it out."
                )
            chosen = yield from self._edges_of(kinds[0], edges)
        elif edges is None or isinstance(edges, Mapping):
            if "edge_label_type" in fields:
                raise InvalidRequest("edge_label_type goes with one array of edge ids, or pairs.")
            by_type = dict.fromkeys(kinds) if edges is None else edges
            chosen, fields["edge_label_type"] = yield from self._edges_by_type(by_type)
        else:
            chosen = Selection(inputs.as_array("edges", edges), labels=labels_of(edges))
        return chosen.align(fields) | {"edges": chosen.ids}, chosen

    def _link_types(self, named: Any) -> list[str]:
        if named == "*":
            return [name for name, own in self.info.edges.items() if not own.is_made]
        if not (kinds := named if isinstance(named, list) else [named]):
            raise InvalidRequest("The links need at least one edge type.")
        return list(dict.fromkeys(self.full_type("edges", kind) for kind in kinds))

    def _edges_of(self, kind: str, edges: Ids) -> Call[Selection]:
        if edges is None and self._view is not None:
            visible = yield from self._values("edges", edge_type=kind)
            return Selection(visible, self._count("edges", kind))
        return (yield from self._select("edges", edges, "edges", kind))

    def _edges_by_type(self, given: inputs.ByType[Ids]) -> Call[tuple[Selection, Any]]:
        """End to end, with the number of each one's type."""
        numbers, parts = [], [np.zeros(0, np.int64)]
        for name, edges in given.items():
            ids = (yield from self._edges_of(kind := self.full_type("edges", name), edges)).ids
            if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
                raise InvalidRequest(
                    f"edges[{name!r}] must be a flat array of integers, got {ids.dtype} with "
                    f"shape {ids.shape}."
                )
            numbers.append(self._edge_types.numbers[kind])
            parts.append(ids.astype(np.int64, copy=False))
        types = np.array(numbers, np.int64).repeat(list(map(len, parts[1:])))
        return Selection(np.concatenate(parts)), types

    def _candidates(self, fields: Message, kinds: list[str]) -> Call[Message]:
        """By node type, distinct and rising, which spares the server a sort for each request."""
        if (given := fields.get("negative_candidates")) is None:
            return {}
        if not isinstance(given, Mapping):
            if len(node_types := {split_edge_type(kind)[2] for kind in kinds}) > 1:
                raise InvalidRequest(
                    f"The links lead to {inputs.some_of(sorted(node_types))}: give "
                    "negative_candidates as a dict by node type."
                )
            given = {node_types.pop(): given}
        found = {}
        for node_type, nodes in given.items():
            ids = (yield from self._select("negative_candidates", nodes, "nodes", node_type)).ids
            found[node_type] = np.unique(ids) if ids.ndim == 1 else ids
        return {"negative_candidates": found}
