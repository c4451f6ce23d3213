"""Holding each batch to a number of nodes. Edges to the nodes that are turned away go too."""

import numpy as np

from graphtap_kernels.arrays.checks import offsets_of
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import Ragged, flagged, pack, segment_of
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.rows import Picks, keep_picks


@kernel
def flag_admitted(
    start: int, stop: int, positions: Array, offsets: Array, caps: Array, flags: Array
) -> None:
    batch = 0
    for i in range(start + first_row(), stop, row_step()):
        batch = segment_of(offsets, i, batch)
        flags[i] = positions[i] < caps[batch]


def apply_cap(
    device: Device, caps: HostArray, keys: Ragged, picks: Picks, positions: Array
) -> tuple[Ragged, Picks, Array]:
    offsets = offsets_of(np.minimum(keys.sizes, caps))
    places = device.upload(keys.offsets), device.upload(offsets)
    admitted = Ragged(pack(device, keys.values, *places, int(offsets[-1])), offsets)
    flags = device.empty(len(positions), np.int8)
    limits = device.upload(picks.batch_offsets), device.upload(caps)
    device.launch(flag_admitted, len(flags), positions, *limits, flags)
    kept, ranks = flagged(device, flags)
    return admitted, keep_picks(device, picks, kept, ranks), take(device, positions, kept)
