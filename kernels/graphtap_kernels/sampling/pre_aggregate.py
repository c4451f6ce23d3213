"""Reducing each node's sampled neighbours on the server, so that the last hop never travels."""

from collections.abc import Mapping

import numpy as np

from graphtap_kernels.arrays.checks import offsets_of
from graphtap_kernels.arrays.gather import Pending
from graphtap_kernels.arrays.ragged import Ragged, interleave
from graphtap_kernels.graph.snapshot import EdgeType
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.segments.reduce import Reduction, reduce_segments


def neighbor_data(
    sample: Sample,
    edge_type: EdgeType,
    reductions: Mapping[str, Reduction],
) -> dict[str, Pending]:
    """A row for each node of the edge type's destination: what a first layer would aggregate."""
    device, nodes = sample.device, sample.keys[edge_type.dst]
    inner = sample.draws[edge_type] if sample.plan.expand == "new" else []
    hops = [(draw.frontier, draw.picks) for draw in inner] + sample.outermost.get(edge_type, [])
    counts = np.zeros(len(nodes.values), np.int64)
    fetched = device.fetch([picks.row_offsets for _, picks in hops])
    for (frontier, _), row_offsets in zip(hops, fetched, strict=True):
        shifts = nodes.offsets[:-1] + frontier.first_position - frontier.offsets[:-1]
        rows = np.arange(len(frontier.keys)) + np.repeat(shifts, np.diff(frontier.offsets))
        counts[rows] = np.diff(row_offsets)
    parts = [Ragged(picks.neighbors, picks.batch_offsets) for _, picks in hops]
    neighbors = interleave(device, parts)[0].values if parts else device.empty(0, np.int32)
    data, offsets = sample.graph.nodes[edge_type.src].data, offsets_of(counts)
    return {
        name: reduce_segments(
            device, data[name], offsets, reduce, neighbors, dtype=sample.plan.dtypes.get(name)
        )
        for name, reduce in reductions.items()
        if name in data
    }
