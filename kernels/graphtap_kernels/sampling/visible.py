"""The edges that one group's rows may see: its node type chooses the adjacency, and time and
hiding narrow each row.
"""

from collections.abc import Iterable

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import Lazy
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling import bands, labor, temporal, trees, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.hiding import Holes, with_neighbor_order
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import Picks, Rows, look_up
from graphtap_kernels.sampling.runs import rows_of_types


def _indexed(
    graph: Snapshot,
    node_type: str,
    direction: Direction,
    weight_attrs: tuple[str | None, str | None] | None,
    clock: tuple[str, bool] | None,  # A start reads it from a file, as a plain tuple.
    further: frozenset[str],
) -> Adjacency | Lazy:
    """The rows that a group draws from, with the `further` arrays that its strategy reads."""
    adjacency = graph.topology.adjacency(node_type, direction)
    if weight_attrs:
        weights = weighted.columns_of(graph, node_type, direction, *weight_attrs)
        adjacency = weighted.positive_part(adjacency, weights)
    if clock:
        columns = temporal.columns_of(graph, node_type, direction, clock[0])
        adjacency = temporal.by_time(graph, adjacency, direction, temporal.Clock(*clock), columns)
    if "weights" in further:
        adjacency = weighted.with_weights(adjacency, weights)
    if "order" in further:
        return with_neighbor_order(adjacency)
    if "bands" in further:
        return bands.with_bands(adjacency, weights)
    if "sums" in further:
        return weighted.with_sums(adjacency, weights)
    return Lazy.of(adjacency, "names", labor.name_entries) if "names" in further else adjacency


class Visible:
    """`timely` is what time leaves of the `whole` rows. `rows` are as much shorter again as they
    have `holes`. `segments` and `places` are those of `Picks`.
    """

    def __init__(
        self, graph: Snapshot, plan: Plan, group: Group, frontier: Frontier, further: Iterable[str]
    ) -> None:
        self._plan, self.group, options = plan, group, plan.options
        device, time = graph.device, plan.time if group.is_timed else None
        side, names, self.weights = (group.node_type, options["direction"]), None, None
        if group.is_weighted:
            names = options["weight_attr"], options["node_weight_attr"]
            self.weights = weighted.columns_of(graph, *side, *names)
            self.weights.check(group.numbers)
        if time:
            temporal.columns_of(graph, *side, time.column).check(group.numbers)
        arrays = frozenset([*further, "order"] if group.hidden else further)
        adjacency = graph.using(_indexed, *side, names, time and time.clock, arrays)
        if isinstance(adjacency, Lazy):
            adjacency = adjacency.at(group.numbers.tolist(), frontier.keys)

        if adjacency.runs and len(group.numbers) > 1:
            found = rows_of_types(frontier, adjacency, adjacency.runs, group.numbers)
            (whole, self.segments, self.places), self.salt = found, 0
            if frontier.limits is not None:
                whole.frontier.limits = take(device, frontier.limits, self.places)
        else:
            self.salt = int(group.numbers[0])
            whole = Rows(device, frontier, adjacency, *adjacency.find(self.salt, frontier.keys))
            self.segments, self.places = frontier.batches, device.or_empty(None)
        self.whole, self.holes = whole, None
        self.rows = self.timely = time.narrow(whole, group.are_own_links) if time else whole
        if group.hidden:
            hidden = plan.hidden[group.hidden]
            self.holes = Holes(hidden, whole, self.timely, self.segments, group.numbers)
            self.rows = self.timely._replace(degrees=self.holes.visible)

    def settle(self) -> None:
        """For a frontier that is settled already: wait to drop the padding of its rows."""
        if len(self.places):
            self.rows.frontier.settle(self.rows.device.download(self.rows.frontier.batches))
        self.whole, self.timely, self.rows = map(Rows.settled, (self.whole, self.timely, self.rows))
        self.places = self.places[: len(self.rows.begins)]

    def picks(self, rows: Rows, offsets: Array, cuts: HostArray, entries: Array) -> Picks:
        """From entries of `rows`, which are its own, settled."""
        found, limits = look_up(rows, entries, self._plan.edge_ids), None
        if rows.frontier.limits is not None and (time := self._plan.time):
            times = rows.adjacency.rows.arrays["times"] if self.group.is_timed else None
            shows_ties = time.clock.is_inclusive or self.group.are_own_links
            limits = trees.limits_after(rows, offsets, entries, times, shows_ties)
        return Picks(offsets, cuts, *found, self.segments, self.places[: len(rows.begins)], limits)
