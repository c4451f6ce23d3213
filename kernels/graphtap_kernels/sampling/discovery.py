"""The order in which a hop discovers nodes: by edge type, then frontier position, then draw."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.graph.schema import Schema
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.offsets import place
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Ragged
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.plan import Group
from graphtap_kernels.sampling.rows import Picks


class Draw(NamedTuple):
    """The edges that one group drew in one hop."""

    group: Group
    frontier: Frontier
    picks: Picks
    positions: Array = None  # Each neighbour's position among its batch's nodes.
    starts: Array = None  # On the host: where each of the picks' segments starts in `positions`.

    @property
    def sizes(self) -> HostArray:
        """[batches, the group's types]"""
        offsets = self.picks.offsets
        sizes: HostArray = offsets[1:] - offsets[:-1]
        return sizes.reshape(-1, len(self.group.numbers))


def types_from(schema: Schema) -> dict[str, HostArray]:
    """The numbers of the edge types whose neighbours are of each node type."""

    def collect() -> dict[str, HostArray]:
        found = defaultdict(list)
        for number, edge_type in enumerate(schema.edges):
            found[edge_type.src].append(number)
        return {node_type: np.array(numbers) for node_type, numbers in found.items()}

    return schema.remember("types from", collect)


def in_order(
    device: Device, schema: Schema, draws: list[Draw], keys: list[Array]
) -> tuple[dict[str, Ragged], list[HostArray]]:
    """The draws' keys by node type, cut into batches. Also where each draw's segments start, if
    the node types are laid end to end.
    """
    if len(draws) == len(draws[0].group.sources) == 1:
        (source,), offsets = draws[0].group.sources, draws[0].picks.offsets
        width = len(draws[0].group.numbers)
        by_batch = offsets if width == 1 else offsets[::width].copy()
        return {source: Ragged(keys[0], by_batch)}, [offsets[:-1]]
    sources = {node_type for draw in draws for node_type in draw.group.sources}
    sizes = np.zeros((len(draws[0].sizes), len(schema.edges)), np.int64)
    for draw in draws:
        sizes[:, draw.group.columns] = draw.sizes
    first = np.empty_like(sizes)
    joined, found, base = device.empty(sum(map(len, keys)), keys[0].dtype), {}, 0
    for node_type in sorted(sources):
        numbers = types_from(schema)[node_type]
        offsets = offsets_of(sizes[:, numbers].ravel())
        first[:, numbers] = (base + offsets[:-1]).reshape(len(sizes), -1)
        end = base + int(offsets[-1])
        found[node_type], base = Ragged(joined[base:end], offsets[:: len(numbers)].copy()), end
    starts = [first[:, draw.group.columns].ravel() for draw in draws]
    for draw, own, start in zip(draws, keys, starts, strict=True):
        place(device, Ragged(own, draw.picks.offsets), start, joined)
    return found, starts
