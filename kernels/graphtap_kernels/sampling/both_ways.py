"""`subgraph_type="bidirectional"`: each drawn edge also runs back, in its type's reverse."""

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import flagged, offsets_of
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import next_run, place, segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Pending, Ragged
from graphtap_kernels.sampling.assemble import SampledEdges
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.sampling.plan import way_back

END_BITS = 32  # A pair is its destination's position, above its source's.
END_MASK = (1 << END_BITS) - 1


@kernel
def list_pairs(
    start: int, stop: int, edge_index: Array, offsets: Array, places: Array, pairs: Array
) -> None:
    """`places` has two rows: where each segment goes as it is, and where backwards."""
    segment, at = -1, start + first_row()
    while at < stop:
        segment, end = next_run(offsets, at, stop, segment)
        for i in range(at, end):
            src = i64(edge_index[u64(offsets[segment] + i)])
            dst = i64(edge_index[u64(offsets[segment + 1] + i)])
            pairs[u64(places[0, segment] + i - offsets[segment])] = (dst << END_BITS) | src
            pairs[u64(places[1, segment] + i - offsets[segment])] = (src << END_BITS) | dst
        at = end - 1 + row_step()


@kernel
def flag_distinct(start: int, stop: int, pairs: Array, offsets: Array, flags: Array) -> None:
    segment = 0
    for i in range(start + first_row(), stop, row_step()):
        segment = segment_of(offsets, i, segment)
        flags[i] = i == offsets[segment] or pairs[max(i - 1, 0)] != pairs[i]


@kernel
def write_pairs(start: int, stop: int, pairs: Array, offsets: Array, out: Array) -> None:
    segment, at = -1, start + first_row()
    while at < stop:
        segment, end = next_run(offsets, at, stop, segment)
        for i in range(at, end):
            out[u64(offsets[segment] + i)] = pairs[u64(i)] & END_MASK
            out[u64(offsets[segment + 1] + i)] = pairs[u64(i)] >> END_BITS
        at = end - 1 + row_step()


def _numbers_back(graph: Snapshot) -> HostArray:
    """A type that nothing runs back in is never drawn from."""
    edges = graph.schema.edges
    return np.array([edges[way_back(graph, t) or t].number for t in edges])


class BothWays(SampledEdges):
    """As in PyG, a pair of nodes has one edge each way, and they are in order of destination. It
    has the id of the first that was drawn that way, or else the other.
    """

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        device, drawn, offsets = self._device, self.sizes, offsets_of(self.sizes.ravel())
        sample.budget.check(self.total)
        back = sample.graph.schema.remember("numbers back", _numbers_back, sample.graph)
        # Each type's own edges, and then those of the types that run back in it.
        order = np.argsort(np.append(np.arange(len(back)), back), kind="stable")
        laid = offsets_of(np.tile(drawn, 2)[:, order].ravel())
        places = laid[:-1].reshape(len(drawn), -1)[:, order.argsort()]
        places = np.stack([each.ravel() for each in np.split(places, 2, 1)])
        cuts = np.append(places[0], laid[-1])

        pairs, edge_index = device.empty(2 * self.total, np.int64), super().edge_index()
        arguments = device.compute(edge_index), device.upload(offsets), device.upload(places)
        device.launch(list_pairs, self.total, *arguments, pairs, cost=3)
        order = device.sort_rows(segments := device.upload(cuts), pairs)
        pairs, flags = take(device, pairs, order), device.empty(len(pairs), np.int8)
        device.launch(flag_distinct, len(flags), pairs, segments, flags)
        kept, ranks = flagged(device, flags)
        self._pairs = take(device, pairs, kept)
        if self.ids is not None:
            ids = device.empty(len(pairs), self.ids.dtype)
            for own in places:
                place(device, Ragged(self.ids, offsets), own, ids)
            self.ids = take(device, ids, take(device, order, kept))
        self._lay_out(np.diff(device.read(ranks, cuts)).reshape(*drawn.shape, 1))

    def edge_index(self) -> Pending:
        def fill(out: Array) -> None:
            offsets = self._device.upload(offsets_of(self.sizes.ravel()))
            self._device.launch(write_pairs, self.total, self._pairs, offsets, out)

        return Pending((2 * self.total,), np.dtype(np.int64), fill)


def edges_of(sample: Sample) -> SampledEdges:
    is_both_ways = sample.plan.options["subgraph_type"] == "bidirectional"
    return BothWays(sample) if is_both_ways else SampledEdges(sample)
