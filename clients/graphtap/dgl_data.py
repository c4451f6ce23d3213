"""A batch as what DGL's own loaders give."""

from typing import Any

import dgl
import numpy as np

from graphtap.layers import SUBGRAPH_TYPES, Layering, TypedLayer, cut_layers, parts_of
from graphtap.padding import extended
from graphtap.protocol.batches import has_links
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import NODE, ORDINARY, Triple
from graphtap.seed_rows import by_seed_row
from graphtap.tensors import Move, as_tensor, csr_offsets, moving_to

_UNTYPED = "_N", "_E", "_N"  # DGL's names in an ordinary graph.


class _Converter:
    def __init__(self, top: Message, move: Move) -> None:
        self._top, self._move, self._is_typed = top, move, "nodes" in top
        nodes, edges = parts_of(top)
        if not self._is_typed:
            nodes, edges = {_UNTYPED[0]: nodes[NODE]}, {_UNTYPED: edges[ORDINARY]}
        self._nodes, self._edges = nodes, edges
        self._ids = {node_type: self._tensor(part["n_id"]) for node_type, part in nodes.items()}
        self._seeds = {t: ids[: nodes[t]["num_sampled_nodes"][0]] for t, ids in self._ids.items()}

    def _tensor(self, rows: Any) -> Any:
        return self._move(as_tensor(rows))

    def _put(self, frame: Any, columns: Message) -> None:
        for name, rows in columns.items():
            if name in frame:
                raise InvalidRequest(f"DGL has one feature {name!r}, but the batch has two.")
            if rows is not None:
                frame[name] = self._tensor(rows)

    def _put_nodes(self, frame: Any, node_type: str) -> None:
        part = self._nodes[node_type]
        self._put(frame, part["node_data"])
        keys = part.get("keys")
        if keys is not None and keys.dtype == object:
            raise InvalidRequest('DGL holds only tensors, so text keys need output="batch".')
        self._put(frame, {"n_key": keys} if keys is not None else {})

    def graph(self) -> Any:
        """The whole batch."""
        ends = {kind: tuple(self._tensor(own["edge_index"])) for kind, own in self._edges.items()}
        graph = dgl.heterograph(ends, {t: len(ids) for t, ids in self._ids.items()})
        for node_type, ids in self._ids.items():
            self._put(graph.nodes[node_type].data, {dgl.NID: ids})
            self._put_nodes(graph.nodes[node_type].data, node_type)
        for kind, part in self._edges.items():
            self._put(graph.edges[kind].data, {dgl.EID: part.get("e_id")} | part["edge_data"])
        return graph

    def members(self) -> tuple[Any, Message]:
        graph, top = self.graph(), self._top
        sizes = np.diff(top["ptr"])
        edge_counts = np.bincount(top["batch"][top["edge_index"][1]], minlength=len(sizes))
        graph.set_batch_num_nodes(self._tensor(sizes))
        graph.set_batch_num_edges(self._tensor(edge_counts))
        columns: Message = {}
        self._put(columns, top["member_data"])
        self._put(columns, self._of_inputs())
        return graph, columns

    def _of_inputs(self, *more: str) -> Message:
        return {n: self._top[n] for n in ("input_id", "is_padding", *more) if n in self._top}

    def _of_seeds(self, part: Message) -> Message:
        if "seed_index" not in part:
            return {}
        own = {n: rows for n, rows in part["seed_data"].items() if n not in part["node_data"]}
        if twice := own.keys() & (inputs := by_seed_row(part, self._top)).keys():
            raise InvalidRequest(f"DGL has one feature {min(twice)!r}, but the batch has two.")
        return own | inputs

    def _subgraph(self) -> Any:
        """The seeds are its first nodes, and what only they have is padded."""
        graph = self.graph()
        for node_type, part in self._nodes.items():
            frame, count = graph.nodes[node_type].data, len(part["n_id"])
            self._put(frame, {"batch": part["batch"]} if "batch" in part else {})
            self._put(
                frame, {n: extended(n, own, count) for n, own in self._of_seeds(part).items()}
            )
        return graph

    def _block(self, layer: TypedLayer) -> Any:
        ends = {}
        for kind, own in layer.items():
            sources, destinations = own.edge_index
            offsets = self._move(csr_offsets(destinations, own.num_dst))
            # With no ids, DGL numbers the edges in this order.
            ends[kind] = "csc", (offsets, sources, sources.new_empty(0))
        block = dgl.create_block(ends, layer.num_src, layer.num_dst)
        for node_type, ids in self._ids.items():
            block.srcnodes[node_type].data[dgl.NID] = ids[: layer.num_src[node_type]]
            block.dstnodes[node_type].data[dgl.NID] = ids[: layer.num_dst[node_type]]
        for kind, own in layer.items():
            self._put(block.edges[kind].data, {dgl.EID: own.e_id} | own.edge_data)
        return block

    def _blocks(self, layering: Layering) -> list[Any]:
        counts = {node_type: part["num_sampled_nodes"] for node_type, part in self._nodes.items()}
        edges: dict[Triple, Message] = {}
        for kind, part in self._edges.items():
            moved = {name: self._tensor(part.get(name)) for name in ("edge_index", "e_id")}
            columns = {name: self._tensor(rows) for name, rows in part["edge_data"].items()}
            edges[kind] = part | moved | {"edge_data": columns}
        blocks = list(map(self._block, cut_layers(counts, edges, layering)))
        if not blocks:
            raise InvalidRequest("DGL's blocks need a batch with at least one hop.")
        for node_type, part in self._nodes.items():
            first, last = blocks[0].srcnodes[node_type].data, blocks[-1].dstnodes[node_type].data
            self._put_nodes(first, node_type)
            self._put(last, {n: first[n][: counts[node_type][0]] for n in part["node_data"]})
            self._put(first, {"batch": part["batch"]} if "batch" in part else {})
            self._put(last, self._of_seeds(part))
        for (_, relation, dst), part in self._edges.items():
            prefix = f"{relation}_neighbor_" if self._is_typed else "neighbor_"
            reduced = {prefix + name: rows for name, rows in part.get("neighbor_data", {}).items()}
            self._put(blocks[0].srcnodes[dst].data, reduced)
        return blocks

    def _pair_graph(self, pairs: Any, types: Any, columns: Message) -> Any:
        """Links between the seeds."""
        chosen: dict[Triple, Any]
        if not self._is_typed:
            chosen, columns = {_UNTYPED: slice(None)}, columns | {"edge_label_type": types}
        elif types is None:
            chosen = {self._top["edge_type"]: slice(None)}
        else:
            kinds = list(self._edges)
            chosen = {kinds[number]: types == number for number in np.unique(types).tolist()}
        ends = dict.fromkeys(self._edges, tuple(self._tensor(np.empty((2, 0), np.int64))))
        for kind, own in chosen.items():
            ends[kind] = tuple(self._tensor(np.ascontiguousarray(pairs[:, own])))
        graph = dgl.heterograph(ends, {t: len(ids) for t, ids in self._seeds.items()})
        for node_type, ids in self._seeds.items():
            graph.nodes[node_type].data[dgl.NID] = ids
        for kind, own in chosen.items():
            parts = {name: rows[own] for name, rows in columns.items() if rows is not None}
            self._put(graph.edges[kind].data, parts)
        return graph

    def _pair_graphs(self) -> list[Any]:
        top, types = self._top, self._top.get("edge_label_type")
        if "src_index" in top:
            count = len(top["src_index"])
            if "shared_neg_index" in top:
                links, members = np.nonzero(top["shared_neg_mask"])
                others = top["shared_neg_index"][members]
            else:
                others = top["dst_neg_index"]
                links = np.arange(count).repeat(others.size // max(count, 1))
            links = np.append(np.arange(count), links)
            pairs = np.stack([top["src_index"][links], np.append(top["dst_pos_index"], others)])
            types = None if types is None else types[links]
        else:
            pairs, count = top["edge_label_index"], top["num_positives"]
        labels: Message = {n: top[n] for n in ("edge_label", "edge_label_time") if n in top}

        def graph_of(own: slice, more: Message) -> Any:
            columns = {name: rows[own] for name, rows in labels.items()} | more
            return self._pair_graph(pairs[:, own], None if types is None else types[own], columns)

        graphs = [graph_of(slice(count), self._of_inputs("seed_time"))]
        if pairs.shape[1] > count or "shared_neg_index" in top:
            graphs.append(graph_of(slice(count, None), {}))
        return graphs

    def sampled(self, layering: Layering) -> tuple[Any, ...]:
        blocks = self._subgraph() if layering in SUBGRAPH_TYPES else self._blocks(layering)
        inputs = self._ids if self._is_typed else self._ids[_UNTYPED[0]]
        if has_links(self._top):
            return inputs, *self._pair_graphs(), blocks
        return inputs, self._seeds if self._is_typed else self._seeds[_UNTYPED[0]], blocks


def to_dgl(top: Message, layering: Layering, device: Any = None) -> Any:
    """From a batch's `to_dict()`."""
    with moving_to(device) as move:
        converter = _Converter(top, move)
        if "ptr" in top:
            return converter.members()
        return converter.graph() if layering == "whole" else converter.sampled(layering)
