"""Asking whether a node is in a set, and where. A set is a batch's nodes of one type, or in a
disjoint batch those of one owner.

Each set has one or two words for a node, in which every member marks the bit that its id wraps
round to. They stay in the cache, and turn away some 99 in 100 outsiders. The number of marks below
a bit leads to the slot that names its member. Only members that share a bit have to be looked for.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.graph.schema import ID_BITS, ID_MASK
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.maths import count_ones
from graphtap_kernels.runtime.offsets import padded_segment_of, segment_of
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
def word_of(node: Any, mask: Any) -> Any:
    return (node >> 6) & mask


@helper
def marks_below(word: Any, node: Any) -> Any:
    return count_ones(u64(word) & ((u64(1) << u64(node & 63)) - u64(1)))


@helper
def position_of(
    node: Any, word: Any, marks: Array, buckets: Array, slots: Array, members: Array
) -> Any:
    """Of a node whose bit is marked; -1 if it is no member."""
    slot = u64(buckets[u64(word)] + marks_below(marks[u64(word)], node))
    position = i64(slots[slot, 1])
    if slots[slot, 0] != node:
        position = i64(-1)
        for at in range(buckets[u64(word)], buckets[u64(word + 1)]):
            position = i64(members[u64(at), 1]) if members[u64(at), 0] == node else position
    return position


@kernel
def number_sets(
    start: int, stop: int, keys: Array, batches: Array, first_sets: Array, sets: Array
) -> None:
    batch = 0
    end = 0
    first = 0
    for i in range(start + first_row(), stop, row_step()):
        if i >= end:
            batch = padded_segment_of(batches, i, batch)
            end = batches[batch + 1]
            first = first_sets[batch]
        sets[u64(i)] = first + (keys[u64(i)] >> ID_BITS)


@kernel
def size_sets(start: int, stop: int, cuts: Array, masks: Array) -> None:
    for own in range(start + first_row(), stop, row_step()):
        words = 1
        while 2 * words <= WORDS_PER_NODE * (cuts[own + 1] - cuts[own]):
            words *= 2
        masks[own] = words - 1


@kernel
def find_words(
    start: int, stop: int, keys: Array, sets: Array, cuts: Array, masks: Array, words: Array
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        own = u64(sets[u64(i)])
        words[u64(i)] = WORDS_PER_NODE * cuts[own] + word_of(keys[u64(i)] & ID_MASK, masks[own])


@kernel
def list_members(
    start: int, stop: int, keys: Array, batches: Array, order: Array, members: Array
) -> None:
    batch = 0
    for at in range(start + first_row(), stop, row_step()):
        batch = segment_of(batches, at, batch)
        members[u64(at), 0] = keys[u64(order[u64(at)])] & ID_MASK
        members[u64(at), 1] = order[u64(at)] - batches[batch]


@kernel
def mark_members(
    start: int,
    stop: int,
    words: Array,
    order: Array,
    buckets: Array,
    members: Array,
    marks: Array,
    slots: Array,
) -> None:
    """A word is written by its first member, so that no two threads share one."""
    for at in range(start + first_row(), stop, row_step()):
        word = words[u64(order[u64(at)])]
        if at == buckets[u64(word)]:
            marked = i64(0)
            for other in range(at, buckets[u64(word + 1)]):
                marked |= i64(1) << (i64(members[u64(other), 0]) & 63)
            marks[u64(word)] = marked
            for other in range(at, buckets[u64(word + 1)]):
                slot = u64(at + marks_below(marked, i64(members[u64(other), 0])))
                slots[slot, 0] = members[u64(other), 0]
                slots[slot, 1] = members[u64(other), 1]


def sets_of(device: Device, among: Among, keys: Array, batches: Array) -> Array:
    """The set that each key's owner has."""
    sets = device.empty(len(keys), np.int64)
    device.launch(number_sets, len(keys), keys, batches, among.first_sets, sets)
    return sets


class NodeSets:
    """A row of `members` or `slots` is a node's id and its position in its batch. They come word
    after word, as `buckets` cuts them, and so set after set, as `cuts` does.
    """

    def __init__(self, graph: Snapshot, among: Among, node_type: str) -> None:
        device, (keys, batches) = graph.device, among.keys[node_type]
        sets, count = sets_of(device, among, keys, batches), len(keys)
        has_owners = among.sets >= len(batches)
        self.cuts = device.group(sets, among.sets)[0] if has_owners else batches
        self.masks, words = device.empty(among.sets, np.int64), device.empty(count, np.int64)
        device.launch(size_sets, among.sets, self.cuts, self.masks, cost=8)
        device.launch(find_words, count, keys, sets, self.cuts, self.masks, words)
        self.buckets, order = device.group(words, WORDS_PER_NODE * count)
        self.members, self.slots = (
            device.empty((count, 2), graph.schema.id_dtype) for _ in range(2)
        )
        device.launch(list_members, count, keys, batches, order, self.members)
        self.marks = device.zeros(WORDS_PER_NODE * count, np.int64)
        tables = self.buckets, self.members, self.marks, self.slots
        device.launch(mark_members, count, words, order, *tables, cost=4)
