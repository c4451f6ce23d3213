"""A binary search in each of many rows."""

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
) -> None:
    """A tile's searches advance in step, so that their cache misses overlap."""
    for tile in range(start + first_row() * tile_rows(), stop, row_step() * tile_rows()):
        end = min(tile + tile_rows(), stop)
        for row in range(tile, end):
            begins[u64(row)] = firsts[u64(row)]
            counts[u64(row)] = sizes[u64(row)]
            prefetch(values, begins[u64(row)] + (counts[u64(row)] >> 1))
        left = 1
        while left:
            left = 0
            for row in range(tile, end):
                count = i64(counts[u64(row)])
                half = count >> 1
                # A finished search reads item 0, since a branch here would be mispredicted.
                probe = (begins[u64(row)] + half) * i64(count > 0)
                low = begins[u64(row)] + (count - half) * i64(
                    values[u64(probe)] < targets[u64(row)]
                )
                begins[u64(row)] = low
                counts[u64(row)] = half
                prefetch(values, low + (half >> 1))
                left |= half


def search_rows(
    device: Device, values: Array, targets: Array, begins: Array, sizes: Array
) -> Array:
    """In each sorted row, the position of the first value that is not below its target."""
    found, counts = (device.empty(len(begins), begins.dtype) for _ in range(2))
    values = values if len(values) else device.zeros(1, values.dtype)
    device.launch(bisect_tiles, len(begins), values, targets, begins, sizes, found, counts, cost=12)
    return found
