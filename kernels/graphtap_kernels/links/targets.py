"""The links that a request is for."""

from typing import NamedTuple

import numpy as np

from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links.link_types import LinkTypes, traits_of
from graphtap_kernels.links.negatives import Streams
from graphtap_kernels.runtime.hashing import ENDS, below, branch
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel


class Targets(NamedTuple):
    """The positive links, checked and on the host."""

    types: LinkTypes
    numbers: HostArray  # Each one's edge type.
    src: HostArray
    dst: HostArray
    offsets: HostArray
    are_edges: bool = False  # Given by id, and not as pairs.
    labels: HostArray | None = None
    time_column: str | None = None
    times: HostArray | None = None  # What each sees up to.
    own_times: HostArray | None = None  # Its edge's time, where it sees up to another.


@kernel
def toss_coins(start: int, stop: int, random_seeds: Array, places: Array, heads: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        heads[i] = below(branch(branch(random_seeds[i], ENDS), places[i]), 2)


def either_way(graph: Snapshot, targets: Targets, random_seeds: HostArray) -> Targets:
    """An undirected edge has no first end, and a fixed order would tell it from a negative."""
    device, undirected = graph.device, traits_of(graph.schema).undirected[targets.numbers]
    if not (targets.are_edges and undirected.any()):
        return targets
    heads = device.empty(len(undirected), np.int8)
    streams = Streams.of(random_seeds, targets.offsets)
    device.launch(toss_coins, len(heads), *map(device.upload, streams), heads)
    ends = np.stack([targets.src, targets.dst])
    src, dst = np.where(device.download(heads) & undirected, ends[::-1], ends)
    return targets._replace(src=src, dst=dst)
