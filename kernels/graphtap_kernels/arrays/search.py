"""A binary search in each of many rows."""

import numpy as np

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, tile_rows, u64
from graphtap_kernels.runtime.portable import Array, kernel


@kernel
def bisect_tiles(
    start: int,
    stop: int,
    values: Array,
    targets: Array,
    firsts: Array,
    sizes: Array,
    begins: Array,
    counts: Array,
    unfinished: Array,
) -> None:
    """A tile's searches advance in step, so that their cache misses overlap. A list of those that
    are unfinished spares a branch, which would be mispredicted.
    """
    for tile in range(start + first_row() * tile_rows(), stop, row_step() * tile_rows()):
        listed = i64(tile)
        for row in range(tile, min(tile + tile_rows(), stop)):
            begins[u64(row)] = firsts[u64(row)]
            counts[u64(row)] = sizes[u64(row)]
            prefetch(values, firsts[u64(row)] + (sizes[u64(row)] >> 1))
            unfinished[u64(listed)] = row
            listed += i64(sizes[u64(row)] > 0)
        while listed > tile:
            end = listed
            listed = i64(tile)
            for i in range(tile, end):
                own = u64(unfinished[u64(i)])
                count = i64(counts[own])
                half = count >> 1
                low = i64(begins[own])
                low += (count - half) * i64(values[u64(low + half)] < targets[own])
                begins[own] = low
                counts[own] = half
                prefetch(values, low + (half >> 1))
                unfinished[u64(listed)] = i64(own)
                listed += i64(half > 0)


def search_rows(
    device: Device, values: Array, targets: Array, begins: Array, sizes: Array
) -> Array:
    """In each sorted row, the position of the first value that is not below its target."""
    found, counts = (device.empty(len(begins), begins.dtype) for _ in range(2))
    written = found, counts, device.empty(len(begins), np.int64)
    device.launch(bisect_tiles, len(begins), values, targets, begins, sizes, *written, cost=24)
    return found
