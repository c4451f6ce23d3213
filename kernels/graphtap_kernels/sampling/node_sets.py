"""Asking whether a node is in a set, and where. A set is a batch's nodes of one type, or in a
disjoint batch those of one owner.

Each set has one or two words for a node, in which every member marks a bit. They stay in the cache,
and turn away some 99 in 100 outsiders. The members are listed by word, which settles the rest.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.graph.schema import ID_BITS, ID_MASK
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import padded_segment_of
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.runtime.records import Padded

WORDS_PER_NODE = 2  # A set uses the largest power of two that fits.


class Among(NamedTuple):
    """The nodes that induced edges lie between."""

    keys: dict[str, Padded]  # By type, with no padding.
    first_sets: Array  # [batches + 1]. Every batch has a set.
    sets: int

    def moved(self, move: Callable[[Array], Array]) -> "Among":
        keys = {node_type: Padded(*map(move, own)) for node_type, own in self.keys.items()}
        return Among(keys, move(self.first_sets), self.sets)


@helper
def word_of(node: Any, bits: Any) -> Any:
    """Among `2 ** bits`. Neither a run of ids nor a stride crowds into a few."""
    return (node ^ (node >> bits)) & ((i64(1) << bits) - 1)


@helper
def bit_of(node: Any, bits: Any) -> Any:
    return (node >> bits) & 63


@helper
def member_in(word: Any, node: Any, keys: Array, buckets: Array, listed: Array) -> Any:
    """The node's place in `keys`, or -1."""
    found = i64(-1)
    for at in range(buckets[u64(word)], buckets[u64(word + 1)]):
        member = i64(listed[u64(at)])
        found = member if (keys[u64(member)] & ID_MASK) == node else found
    return found


@kernel
def number_sets(
    start: int, stop: int, keys: Array, batches: Array, first_sets: Array, sets: Array
) -> None:
    batch = 0
    for i in range(start + first_row(), stop, row_step()):
        batch = padded_segment_of(batches, i, batch)
        sets[u64(i)] = first_sets[batch] + (keys[u64(i)] >> ID_BITS)


@kernel
def size_sets(start: int, stop: int, cuts: Array, bits: Array) -> None:
    for own in range(start + first_row(), stop, row_step()):
        count = 0
        while (i64(2) << count) <= WORDS_PER_NODE * (cuts[own + 1] - cuts[own]):
            count += 1
        bits[own] = count


@kernel
def find_words(
    start: int, stop: int, keys: Array, sets: Array, cuts: Array, bits: Array, words: Array
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        own = u64(sets[u64(i)])
        words[u64(i)] = WORDS_PER_NODE * cuts[own] + word_of(keys[u64(i)] & ID_MASK, bits[own])


@kernel
def mark_members(
    start: int,
    stop: int,
    keys: Array,
    sets: Array,
    bits: Array,
    words: Array,
    buckets: Array,
    listed: Array,
    marks: Array,
) -> None:
    """A word is written by its first member, so that no two threads share one."""
    for at in range(start + first_row(), stop, row_step()):
        first = u64(listed[u64(at)])
        word = u64(words[first])
        if at == buckets[word]:
            own = bits[u64(sets[first])]
            marked = i64(0)
            for other in range(at, buckets[word + u64(1)]):
                marked |= i64(1) << bit_of(keys[u64(listed[u64(other)])] & ID_MASK, own)
            marks[word] = marked


def sets_of(device: Device, among: Among, keys: Array, batches: Array) -> Array:
    """The set that each key's owner has."""
    sets = device.empty(len(keys), np.int64)
    device.launch(number_sets, len(keys), keys, batches, among.first_sets, sets)
    return sets


class NodeSets:
    """`listed` has the places in `keys` word after word, and so set after set. `buckets` cuts it
    into words and `cuts` into sets.
    """

    def __init__(self, device: Device, among: Among, node_type: str) -> None:
        self.keys, self.batches = keys, batches = among.keys[node_type]
        sets, count = sets_of(device, among, keys, batches), len(keys)
        has_owners = among.sets >= len(batches)
        self.cuts = device.group(sets, among.sets)[0] if has_owners else batches
        self.bits, words = device.empty(among.sets, np.int64), device.empty(count, np.int64)
        device.launch(size_sets, among.sets, self.cuts, self.bits, cost=8)
        device.launch(find_words, count, keys, sets, self.cuts, self.bits, words)
        self.buckets, self.listed = device.group(words, WORDS_PER_NODE * count)
        self.marks = device.zeros(WORDS_PER_NODE * count, np.int64)
        tables = words, self.buckets, self.listed, self.marks
        device.launch(mark_members, count, keys, sets, self.bits, *tables, cost=4)
