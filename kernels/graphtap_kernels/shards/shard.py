"""One shard: the edges of its nodes, and its rows of each column. Host arrays in and out."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.changes import steps
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.adjacency import Adjacency, runs_of
from graphtap_kernels.graph.grouping import EdgeList
from graphtap_kernels.graph.placement import SplitColumn, place_column
from graphtap_kernels.graph.schema import EdgeType, Owner, Schema
from graphtap_kernels.graph.snapshot import HoldOut, RecentViews, Snapshot, commit
from graphtap_kernels.graph.topology import EdgeEdit, HeldOut, Topology
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.memory import charging
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.picks import Hop
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import EdgeBudget, Picks
from graphtap_kernels.shards.partition import is_shared_out, node_cuts, row_cuts

Read = Callable[[], dict[parts.Place, HostArray]]  # Maps the stored graph's files.
ViewName = tuple[str, HeldOut | None] | None  # The edges come only once a shard has asked.
Part = TypeVar("Part")


class ViewMissing:
    """The reply of a shard that has restarted, or has dropped the view."""


class ShardProcess(NamedTuple):
    """What a process's shards have in common, from one graph or version to the next."""

    number: int
    shards: int
    device: Device
    cpu: Device
    held: MutableMapping[Hashable, Any]  # Weak references, by content.

    def span(self, cuts: HostArray) -> range:
        return range(*cuts[self.number : self.number + 2].tolist())

    def hold(self, content: Hashable, make: Callable[..., Part], *arguments: Any) -> Part:
        return cast(Part, self.held.get(content) or self.held.setdefault(content, make(*arguments)))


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
        made._added += (edit,) * (edit.action == "add" and bool(edit.edges))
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
            return [*ends, own[: len(own) * (len(own) < len(span))]]

        *ends, sparse = self.index(("ends", edge_type), collect)
        return [
            each[sparse.searchsorted(ids) if len(sparse) else ids - span.start] for each in ends
        ]


def _within(values: HostArray, span: range) -> HostArray:
    return (values >= span.start) & (values < span.stop)


def _if_scalars(rows: HostArray) -> HostArray:
    """Of whole columns, a shard reads only those that could be weights or times."""
    return rows if math.prod(rows.shape[1:]) == 1 else np.empty((len(rows), 0), rows.dtype)


def _for_shard(step: steps.Step) -> steps.Step:
    match step:
        case steps.AddNodes() | steps.AddEdges():
            step = step._replace(data={name: _if_scalars(own) for name, own in step.data.items()})
            return step._replace(keys=None) if isinstance(step, steps.AddNodes) else step
        case steps.SetRows():
            return step._replace(rows=_if_scalars(step.rows))
        case steps.DeclareColumn():
            return step._replace(like=_if_scalars(step.like))
    return step


class Shard:
    """`contents` names each array's content, and under None the topology's."""

    def __init__(
        self,
        process: ShardProcess,
        outline: parts.Outline,
        contents: Mapping[parts.Place | None, Hashable],
        read: Read,
    ) -> None:
        # What is copied has a mapping of its own, so that its pages leave the process with it.
        source, kept, device, host = read(), read(), process.device, process.cpu
        schema, self._device = parts.schema_of(outline), device
        stored = (parts.topology_of(host, outline, arrays) for arrays in (kept, source))
        topology = process.hold(contents[None], ShardTopology, process, *stored)

        def copy_rows(rows: HostArray) -> Any:
            return place_column(device, host, rows.copy(), device.room())

        self._columns, tables = {}, parts.TableParts()
        for place, rows in kept.items():
            if place[2] == "data" and is_shared_out(place):
                span = process.span(row_cuts(len(rows), process.shards))
                own = source[place][span.start : span.stop]
                self._columns[place] = (
                    span.start,
                    process.hold((contents[place], span), copy_rows, own),
                )
                # Weights and times go with the adjacency's entries, whichever shard has their rows.
                tables[place] = process.hold(
                    contents[place], SplitColumn, device, host, _if_scalars(rows)
                )
            elif place[2] == "categories":
                tables[place] = Vocabulary(rows)
        self._whole = parts.put_together(schema, topology, tables)
        self._views = RecentViews()

    def after(self, taken: Iterable[steps.Step]) -> "Shard":
        """Its rows of each column stay as they were stored. The server has those that changed."""
        made = copy.copy(self)
        with charging(self._device.index_memory):
            made._whole, made._views = commit(self._whole, *map(_for_shard, taken)), RecentViews()
        return made

    def call(self, method: str, view: ViewName, *arguments: Any) -> Any:
        graph = self._whole
        if view:
            name, edges = view
            if not (found := self._views.get(name)) and edges is None:
                return ViewMissing()
            graph = self._views.keep(name, found or commit(graph, HoldOut(edges or {})))
        return getattr(self, method)(graph, *arguments)

    def _upload(self, array: HostArray) -> Array:
        # A copy, since messages are read-only and Numba would compile for that type apart.
        return self._device.upload(np.array(array))

    def _deliver(self, pending: Pending) -> HostArray:
        out = np.empty(pending.shape, pending.dtype)
        self._device.deliver(pending, out)
        self._device.finish()
        return out

    def draw(
        self,
        graph: Snapshot,
        plan: Plan,
        groups: list[Group],
        frontiers: dict[str, Frontier],
        budget: EdgeBudget,
    ) -> list[Picks | None]:
        def on_host(picks: Picks) -> Picks:
            on_device = {
                n: a for n, a in picks._asdict().items() if n != "offsets" and a is not None
            }
            return picks._replace(**{n: self._device.download(a) for n, a in on_device.items()})

        own = {node_type: each.moved(self._upload) for node_type, each in frontiers.items()}
        hop = Hop(graph, plan.moved(self._upload), groups, own, budget)
        return [picks and on_host(picks) for picks in hop.draw_here()]

    def by_node(
        self, graph: Snapshot, inputs: list[HostArray], ask: Callable[..., Pending], *options: Any
    ) -> HostArray:
        return self._deliver(ask(graph.topology, *map(self._upload, inputs), *options))

    def by_part(self, graph: Snapshot, ask: Callable[[Topology], Any]) -> Any:
        return ask(graph.topology)

    def ends(self, graph: Snapshot, inputs: list[HostArray], edge_type: EdgeType) -> HostArray:
        return np.column_stack(graph.topology.whole.ends_of(edge_type, inputs[0]))

    def take(
        self, graph: Snapshot, inputs: list[HostArray], place: parts.Place, dtype: np.dtype[Any]
    ) -> HostArray:
        first, column = self._columns[place]
        return self._deliver(column.take(self._upload(inputs[0] - first), dtype))
