"""Numbering short keys as they come, many at a time.

A hash table that takes one key at a time, as Arrow's does, waits for memory at every key. Here a
whole piece is probed by one gather, whose cache misses overlap.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from graphtap.protocol.arrays import AnyArray

MAX_WORDS = 6
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
CODE_BYTES = 4  # The top of a slot's last word holds its key's code plus one, or 0 if it is empty.


def as_words(keys: Any, at_least: int = 1) -> AnyArray | None:
    """[keys, words] of their bytes, padded with zeros; None if that could make two keys equal."""
    if keys.type != pa.string():
        return np.column_stack([keys.to_numpy().view(np.uint64), np.zeros(len(keys), np.uint64)])
    _, offsets, data = keys.buffers()
    cuts = np.frombuffer(offsets, np.int32, len(keys) + 1, 4 * keys.offset)
    lengths, text = np.diff(cuts), np.frombuffer(data or b"", np.uint8)[cuts[0] : cuts[-1]]
    width = max(-(-(int(lengths.max(initial=0)) + CODE_BYTES) // 8), at_least)
    if width > MAX_WORDS or np.count_nonzero(text) < len(text):
        return None
    padded = np.concatenate([text, np.zeros(8 * width, np.uint8)])
    windows = np.ndarray(len(text) + 1, f"V{8 * width}", padded, strides=(1,))
    masks = (np.arange(8 * width) < np.arange(8 * width)[:, None]).astype(np.uint8) * np.uint8(255)
    words: AnyArray = windows[cuts[:-1] - cuts[0]].view(np.uint64).reshape(-1, width)
    words &= masks.view(np.uint64).take(lengths, axis=0)
    return words


class WordTable:
    """Open addressing, with each key in its slot. It does not grow: its owner starts another."""

    def __init__(self, width: int, bits: int) -> None:
        self.width, self._bits, self.count = width, bits, 0
        self._slots = np.zeros((1 << bits, width), np.uint64)

    def has_room(self, words: AnyArray) -> bool:
        return words.shape[1] == self.width and 2 * (self.count + len(words)) <= len(self._slots)

    def _claim(self, places: AnyArray, words: AnyArray) -> AnyArray:
        """Of the keys that found a slot empty, those that get it: one for each slot."""
        turns = np.arange(len(places), dtype=np.uint64)
        self._slots[places, 0] = turns
        won = np.flatnonzero(self._slots[places, 0] == turns)
        rows = words.take(won, axis=0)
        rows[:, -1] |= (turns[: len(won)] + np.uint64(self.count + 1)) << np.uint64(32)
        self._slots[places[won]] = rows
        self.count += len(won)
        return won

    def encode(self, words: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Each key's code, and the positions of the keys that are new, in the order of theirs."""
        hashes = words[:, 0] * GOLDEN
        for column in words.T[1:]:
            hashes ^= hashes >> np.uint64(32)
            hashes += column
            hashes *= GOLDEN
        places = (hashes >> np.uint64(64 - self._bits)).view(np.int64)
        codes, new, left = np.empty(len(words), np.int32), [places[:0]], None
        while len(places):
            found = self._slots.take(places, axis=0)
            stored = found.view(np.int32)[:, -1] - 1
            codes[slice(None) if left is None else left] = stored
            found ^= words
            differ = found[:, -1] << np.uint64(32)
            for column in found.T[:-1]:
                differ |= column
            again = np.flatnonzero((differ != 0) | (stored < 0))
            left = again if left is None else left[again]
            places, words, is_taken = places[again], words.take(again, axis=0), stored[again] >= 0
            if len(empty := np.flatnonzero(~is_taken)):
                new.append(left[empty[self._claim(places[empty], words.take(empty, axis=0))]])
            places = (places + is_taken) & (len(self._slots) - 1)
        return codes, np.concatenate(new)
