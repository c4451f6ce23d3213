"""Reducing each node's sampled neighbours on the server, so that the last hop never travels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from graphtap.protocol.options import Reduction
from graphtap_kernels.arrays.ragged import offsets_of, pack, spans
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.runtime.offsets import interleave
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Pending, Ragged
from graphtap_kernels.sampling.discovery import Draw
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.segments.reduce import reduce_column


def _by_type(sample: Sample, draw: Draw) -> Iterator[tuple[HostArray, HostArray, Ragged]]:
    """Each type's rows among the sample's nodes, how many each drew, and their neighbours."""
    device, (group, frontier, picks, *_) = sample.device, draw
    row_offsets, segments = device.fetch([picks.row_offsets, picks.segments])
    counts, width = np.diff(row_offsets), len(group.numbers)
    shifts = (
        sample.keys[group.node_type].offsets[:-1] + frontier.first_position - frontier.offsets[:-1]
    )
    if width == 1:
        nodes = np.arange(len(counts)) + np.repeat(shifts, np.diff(segments))
        yield nodes, counts, Ragged(picks.neighbors, picks.offsets)
        return
    places = device.download(picks.places)
    for slot, sizes in enumerate(draw.sizes.T):
        rows, cuts = spans(segments, own := np.arange(slot, len(segments) - 1, width))
        offsets = offsets_of(sizes)
        where = device.upload(picks.offsets[own]), device.upload(offsets), int(offsets[-1])
        neighbors = Ragged(pack(device, picks.neighbors, *where), offsets)
        yield places[rows] + np.repeat(shifts, np.diff(cuts)), counts[rows], neighbors


def neighbor_data(
    sample: Sample, reductions: Mapping[str, Reduction]
) -> dict[EdgeType, dict[str, Pending]]:
    """A row for each node of each edge type's destination: what a first layer would aggregate."""
    graph, device, hops, result = sample.graph, sample.device, defaultdict(list), {}
    for draw in (sample.draws if sample.plan.options["expand"] == "new" else []) + sample.outermost:
        for number, own in zip(draw.group.numbers, _by_type(sample, draw), strict=True):
            hops[number].append(own)
    for number, edge_type in enumerate(graph.schema.edges):
        counts = np.zeros(len(sample.keys[edge_type.dst].values), np.int64)
        for nodes, drawn, _ in hops[number]:
            counts[nodes] = drawn
        parts = [neighbors for *_, neighbors in hops[number]]
        index = interleave(device, parts)[0].values if parts else device.empty(0, np.int32)
        columns, offsets = graph.columns[edge_type.src].data, offsets_of(counts)
        result[edge_type] = {
            name: reduce_column(columns[name], index, offsets, how, sample.plan.dtypes.get(name))
            for name, how in reductions.items()
            if name in columns
        }
    return result
