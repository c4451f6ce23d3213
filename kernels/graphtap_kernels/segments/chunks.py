"""Cutting long segments into chunks, so that a few huge ones still fill a device."""

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.runtime.portable import HostArray

CHUNK_ROWS = 256  # Also bounds the rounding error of a float32 running sum.


def cut(offsets: HostArray, rows: int = CHUNK_ROWS) -> tuple[HostArray, HostArray] | None:
    """The chunks' offsets in rows and the segments' offsets in chunks; None if no cut is needed."""
    sizes = np.diff(offsets)
    if sizes.max(initial=0) <= rows:
        return None
    counts = -(-sizes // rows)
    groups = offsets_of(counts)
    starts = np.repeat(offsets[:-1] - groups[:-1] * rows, counts) + np.arange(groups[-1]) * rows
    return np.append(starts, offsets[-1]), groups


def mean_size(offsets: HostArray) -> int:
    return int(offsets[-1] - offsets[0]) // max(len(offsets) - 1, 1) + 1
