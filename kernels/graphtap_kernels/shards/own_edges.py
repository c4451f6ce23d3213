"""The topology within a shard: the edges into its own nodes."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Self

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.graph.adjacency import Adjacency, runs_of
from graphtap_kernels.graph.grouping import EdgeList
from graphtap_kernels.graph.schema import EdgeType, Owner, Schema
from graphtap_kernels.graph.topology import EdgeEdit, Topology
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.shards.partition import node_cuts, row_cuts
from graphtap_kernels.shards.process import ShardProcess


def _copy_rows(device: Device, whole: Adjacency, nodes: range) -> Adjacency:
    def rebased(offsets: HostArray, span: slice) -> tuple[Array, slice]:
        own = offsets[span.start : span.stop + 1]
        return device.upload(own - own[0]), slice(own[0], own[-1])

    rows, runs = slice(whole.first_row_of(nodes.start), whole.first_row_of(nodes.stop)), None
    if whole.runs:
        starts = rebased(whole.runs.bounds, slice(nodes.start, nodes.stop))[0]
        runs = runs_of(device, starts, device.upload(whole.runs.arrays["types"][rows].copy()))
    offsets, span = rebased(whole.offsets, rows)
    neighbors, ids = (
        device.upload(each[span].copy()) for each in (whole.neighbors, whole.edge_ids)
    )
    return Adjacency.of(device, whole.numbers, offsets, neighbors, ids, runs, nodes.start)


class ShardTopology(Topology):
    """Adjacencies have rows for the shard's own nodes only. Ids stay those of the whole graph."""

    def __init__(self, process: ShardProcess, stored: Topology, source: Topology) -> None:
        self._process, self._stored = process, stored
        self._added: tuple[EdgeEdit, ...] = ()  # Since it was stored.
        self._spans = {
            t: process.span(node_cuts(source.incoming.get(t), count, process.shards))
            for t, count in stored.nodes.items()
        }
        own = {t: _copy_rows(process.device, a, self._spans[t]) for t, a in source.incoming.items()}
        super().__init__(process.device, stored.nodes, stored.edges, own, None, stored.all_removed)

    def span(self, node_type: str) -> range:
        """New nodes go to the last shard, until the graph is stored again."""
        own, is_last = self._spans[node_type], self._process.number == self._process.shards - 1
        return range(own.start, self.nodes[node_type]) if is_last else own

    def changed(self, schema: Schema, edit: EdgeEdit, removed: Mapping[Owner, IdSet]) -> Self:
        made = super().changed(schema, edit, removed)
        if edit.action == "add" and edit.edges:
            made._added += (edit,)
        return made

    def _scan(self, edge_type: EdgeType, is_own: Callable[..., HostArray]) -> list[HostArray]:
        """The sources, destinations and ids of some edges that lie all over the files, by id."""
        found, is_directed = [], not self.edges[edge_type].undirected
        stored = (
            (s, d, i, (s <= d) | is_directed) for _, d, s, i in self._stored.entries(edge_type)
        )
        added = ((*each.edges[edge_type], True) for each in self._added if edge_type in each.edges)
        for src, dst, ids, is_first in chain(stored, added):
            own = is_own(src, dst, ids) & is_first
            found.append([src[own], dst[own], ids[own]])
        src, dst, ids = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(ids)
        order = order[~self.removed(edge_type).has(ids[order])]
        return [src[order], dst[order], ids[order]]

    def _by_source(self, edge_type: EdgeType, both_ways: bool) -> EdgeList:
        span = self.span(edge_type.src)

        def is_own(src: HostArray, dst: HostArray, _: HostArray) -> HostArray:
            return _within(src, span) | (both_ways & _within(dst, span))

        src, dst, ids = map(self.device.upload, self._scan(edge_type, is_own))
        return EdgeList(self.edges[edge_type].number, src, dst, both_ways, ids)

    def ends_of(self, edge_type: EdgeType, ids: HostArray) -> list[HostArray]:
        """For this shard's share of the edge ids."""
        span = self._process.span(row_cuts(self.edges[edge_type].size, self._process.shards))

        def collect() -> list[HostArray]:
            *ends, own = self._scan(edge_type, lambda src, dst, found: _within(found, span))
            return [*ends, own if len(own) < len(span) else own[:0]]  # The ids, if they have gaps.

        *ends, sparse = self.index(("ends", edge_type), collect)
        return [
            each[sparse.searchsorted(ids) if len(sparse) else ids - span.start] for each in ends
        ]


def _within(values: HostArray, span: range) -> HostArray:
    return (values >= span.start) & (values < span.stop)
