"""Holding each batch to a number of nodes. Edges to the nodes that are turned away go too."""

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import flagged, offsets_of, pack
from graphtap_kernels.graph.schema import Schema
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.offsets import segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Ragged
from graphtap_kernels.sampling.discovery import Draw, types_from
from graphtap_kernels.sampling.rows import keep_picks
from graphtap_kernels.segments.reduce import reduce_segments


@kernel
def flag_admitted(
    start: int, stop: int, positions: Array, offsets: Array, caps: Array, flags: Array
) -> None:
    segment = 0
    for i in range(start + first_row(), stop, row_step()):
        segment = segment_of(offsets, i, segment)
        flags[i] = positions[i] < caps[segment]


def _with_own_positions(device: Device, draw: Draw) -> Draw:
    offsets, count = draw.picks.offsets, len(draw.picks.neighbors)
    if count == len(draw.positions) and np.array_equal(draw.starts, offsets[:-1]):
        return draw
    own = pack(device, draw.positions, device.upload(draw.starts), device.upload(offsets), count)
    return draw._replace(positions=own, starts=offsets[:-1])


def _share_out(
    device: Device, schema: Schema, draws: list[Draw], known: dict[str, HostArray], room: HostArray
) -> dict[str, HostArray]:
    """Each node type's cap in each batch. Edge types take the room in their order."""
    if len(known) == 1:
        return {node_type: sizes + room for node_type, sizes in known.items()}
    reached, new = np.zeros((2, len(room), len(schema.edges)), np.int64)
    for draw in draws:
        highest = device.compute(reduce_segments(device, draw.positions, draw.picks.offsets, "max"))
        ends = device.download(highest).reshape(draw.sizes.shape) + 1
        reached[:, draw.group.numbers] = ends * (draw.sizes > 0)
    numbers = types_from(schema)
    for t, sizes in known.items():
        running = np.maximum.accumulate(np.column_stack([sizes, reached[:, numbers[t]]]), 1)
        new[:, numbers[t]] = np.diff(running)
    admitted = np.diff(np.minimum(new.cumsum(1), room[:, None]), prepend=0)
    return {t: sizes + admitted[:, numbers[t]].sum(1) for t, sizes in known.items()}


def apply_cap(
    device: Device,
    schema: Schema,
    draws: list[Draw],
    keys: dict[str, Ragged],
    known: dict[str, HostArray],
    room: HostArray,
) -> tuple[dict[str, Ragged], list[Draw]]:
    """The keys and the draws, with only `room` more nodes in each batch than the `known` ones."""
    draws = [_with_own_positions(device, draw) for draw in draws]
    admitted, by_type = {}, np.zeros((len(room), len(schema.edges)), np.int64)
    for node_type, caps in _share_out(device, schema, draws, known, room).items():
        own, by_type[:, types_from(schema)[node_type]] = keys[node_type], caps[:, None]
        offsets = offsets_of(np.minimum(own.sizes, caps))
        places = device.upload(own.offsets), device.upload(offsets)
        admitted[node_type] = Ragged(pack(device, own.values, *places, int(offsets[-1])), offsets)

    def cut(draw: Draw) -> Draw:
        flags = device.empty(len(draw.positions), np.int8)
        limits = map(device.upload, (draw.picks.offsets, by_type[:, draw.group.numbers].ravel()))
        device.launch(flag_admitted, len(flags), draw.positions, *limits, flags)
        kept, ranks = flagged(device, flags)
        picks, positions = (
            keep_picks(device, draw.picks, kept, ranks),
            take(device, draw.positions, kept),
        )
        return draw._replace(picks=picks, positions=positions, starts=picks.offsets[:-1])

    return admitted, list(map(cut, draws))
