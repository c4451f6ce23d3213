"""One shard: the edges of its nodes, and its rows of each column. Host arrays in and out."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from graphtap_kernels.changes import steps
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.placement import SplitColumn, place_column
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import HoldOut, RecentViews, Snapshot, commit
from graphtap_kernels.graph.topology import HeldOut, Topology
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.memory import charging
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.picks import Hop
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import EdgeBudget, Picks
from graphtap_kernels.shards.own_edges import ShardTopology
from graphtap_kernels.shards.partition import is_shared_out, row_cuts
from graphtap_kernels.shards.process import ShardProcess

Read = Callable[[], dict[parts.Place, HostArray]]  # Maps the stored graph's files.
ViewName = tuple[str, HeldOut | None] | None  # The edges come only once a shard has asked.


class ViewMissing:
    """The reply of a shard that has restarted, or has dropped the view."""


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
                column = process.hold((contents[place], span), copy_rows, own)
                self._columns[place] = span.start, column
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
