"""Finding the few of many keys that are in a set."""

import numpy as np

from graphtap_kernels.arrays.ragged import pieces
from graphtap_kernels.runtime.hashing import GOLDEN
from graphtap_kernels.runtime.portable import HostArray


class KeySet:
    """Of sorted int64 keys. A table of marks by hash turns most away, so few are searched for."""

    def __init__(self, keys: HostArray) -> None:
        self._keys, self._bits = keys, (16 * len(keys)).bit_length() + 1
        self._marks = np.zeros(1 << self._bits, bool)
        for piece in pieces(len(keys)):
            self._marks[self._slots(keys[piece])] = True

    def _slots(self, keys: HostArray) -> HostArray:
        hashes = keys.view(np.uint64) * np.uint64(int(GOLDEN))
        return np.asarray(hashes >> np.uint64(64 - self._bits)).view(np.int64)

    def places_in(self, keys: HostArray) -> HostArray:
        """The rising positions of those that it has."""
        likely = np.flatnonzero(self._marks[self._slots(keys)])
        likely = likely[np.argsort(keys[likely])]
        below = self._keys[np.searchsorted(self._keys, keys[likely], "right") - 1]
        return np.sort(likely[below == keys[likely]])
