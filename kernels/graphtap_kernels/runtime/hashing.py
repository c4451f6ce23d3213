"""Randomness with no generator state: a draw is a hash of its coordinates."""

from typing import Any

from graphtap_kernels.runtime.intrinsics import high_product, i64, u64
from graphtap_kernels.runtime.portable import helper

GOLDEN = u64(0x9E3779B97F4A7C15)
# Purposes: the first coordinate of every draw.
NEIGHBORS, DROPOUT, LAYER, NEGATIVES, SPLITS, WALKS, ENDS = range(7)


@helper
def mix(bits: Any) -> Any:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@helper
def branch(stream: Any, coordinate: Any) -> Any:
    """64 random bits for one coordinate of a stream; they can serve as a stream in turn."""
    return mix(u64(stream) + (u64(coordinate) + u64(1)) * GOLDEN)


@helper
def shifted(stream: Any, coordinate: Any) -> Any:
    """The stream whose branch 0 is this one's branch `coordinate`."""
    return u64(stream) + u64(coordinate) * GOLDEN


@helper
def below(bits: Any, bound: Any) -> Any:
    """An integer in [0, bound), biased by at most bound / 2^64."""
    return i64(high_product(bits, u64(bound)))


@helper
def below32(bits: Any, bound: Any) -> Any:
    """`below`, for a bound that fits in 32 bits. Its products vectorise."""
    half = u64(32)
    low = u64(0xFFFFFFFF)
    factor = u64(bound) & low
    return i64(((bits >> half) * factor + (((bits & low) * factor) >> half)) >> half)


@helper
def unit(bits: Any) -> Any:
    """A float64 in [0, 1)."""
    return i64(bits >> u64(11)) * 2.0**-53


@helper
def slot_of(key: Any, slots: Any) -> Any:
    """Where a key's probe starts in a hash table."""
    bits = u64(key) * GOLDEN
    return below((bits ^ (bits >> u64(32))) * GOLDEN, slots)
