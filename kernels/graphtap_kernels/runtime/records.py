"""The records that devices take and give: results still to be computed, and ragged arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.runtime.portable import Array, HostArray

KEY_BITS = 39  # A key may keep more above the number that finds its row: its owner.


class Pending(NamedTuple):
    """A result of known size that is yet to be written, into a buffer that the caller gives."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Callable[[Array], None]
    direct: Callable[[HostArray], None] | None = None  # A shorter way into host memory.


class Ragged(NamedTuple):
    values: Array
    offsets: HostArray  # int64 [segments + 1]; segment s is values[offsets[s]:offsets[s + 1]]

    @property
    def sizes(self) -> HostArray:
        sizes: HostArray = self.offsets[1:] - self.offsets[:-1]
        return sizes


class Padded(NamedTuple):
    """A ragged array whose sizes only the device knows so far. Junk may follow its values."""

    values: Array
    offsets: Array

    def settled(self, offsets: HostArray) -> Ragged:
        return Ragged(self.values[: offsets.item(-1)], offsets)
