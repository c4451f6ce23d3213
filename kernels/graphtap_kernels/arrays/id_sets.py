"""The ids that have been removed from a type. Kept on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.ragged import PIECE_ITEMS
from graphtap_kernels.runtime.portable import HostArray


class IdSet(NamedTuple):
    """Every id below `first`, and after that a bit for each. So what has expired costs nothing."""

    first: int = 0  # A multiple of 8.
    bits: HostArray = np.zeros(0, np.uint8)
    size: int = 0

    @classmethod
    def flagged(cls, flags: HostArray) -> "IdSet":
        return cls()._of(np.packbits(flags, bitorder="little"), int(np.count_nonzero(flags)))

    def _common(self, other: "IdSet") -> int:
        low, high = sorted((self, other), key=lambda each: each.first)
        skipped = (high.first - low.first) // 8
        both = low.bits[skipped : skipped + len(high.bits)]
        bits: HostArray = np.append(low.bits[:skipped], both & high.bits[: len(both)])
        return low.first + int(np.count_nonzero(np.unpackbits(bits[bits > 0])))

    def meets(self, other: "IdSet") -> bool:
        return self._common(other) > 0

    def is_within(self, other: "IdSet") -> bool:
        return self._common(other) == self.size

    def has(self, ids: HostArray) -> HostArray:
        after = ids.astype(np.int64) - self.first
        found: HostArray = after < 0
        if len(self.bits):
            bytes_ = np.take(self.bits, after >> 3, mode="clip")
            found |= (after < 8 * len(self.bits)) & (bytes_ >> (after & 7) & 1 > 0)
        return found

    def _grown(self, stop: int) -> HostArray:
        bits = np.zeros(max(len(self.bits), -(-(stop - self.first) // 8)), np.uint8)
        bits[: len(self.bits)] = self.bits
        return bits

    def _of(self, bits: HostArray, added: int) -> "IdSet":
        full = int(is_open.argmax()) if (is_open := bits != 255).any() else len(bits)
        return IdSet(self.first + 8 * full, bits[full:].copy(), self.size + added)

    def with_ids(self, ids: HostArray) -> "IdSet":
        """They are distinct, and not in it yet."""
        bits, after = self._grown(int(ids.max(initial=0)) + 1), ids.astype(np.int64) - self.first
        np.bitwise_or.at(bits, after >> 3, (1 << (after & 7)).astype(np.uint8))
        return self._of(bits, len(ids))

    def with_span(self, start: int, stop: int) -> "IdSet":
        """Likewise."""
        low = min(-(-start // 8) * 8, stop)
        high, bits = max(stop // 8 * 8, low), self._grown(stop)
        bits[(low - self.first) // 8 : (high - self.first) // 8] = 255
        return self._of(bits, high - low).with_ids(np.r_[start:low, high:stop].astype(np.int64))

    def flags(self, span: slice) -> HostArray:
        """Whether it has each id of a span that starts at a multiple of 8, and from `first` on."""
        own = self.bits[(span.start - self.first) // 8 : -(-(span.stop - self.first) // 8)]
        count = span.stop - span.start
        return (
            np.unpackbits(own, count=count, bitorder="little").view(bool)
            if len(own)
            else np.zeros(count, bool)
        )

    def pieces(self, count: int) -> Iterator[tuple[slice, HostArray | None]]:
        """Spans that cover the other ids below `count`, flagged unless they are all."""
        for at in range(self.first, count, PIECE_ITEMS):
            span = slice(at, min(at + PIECE_ITEMS, count))
            yield span, ~self.flags(span) if at < self.first + 8 * len(self.bits) else None

    def others(self, count: int) -> HostArray:
        """The ids below `count` that are not in it."""
        if not self.size:
            return np.arange(count)
        return self.first + np.flatnonzero(~self.flags(slice(self.first, count)))


NONE = IdSet()
