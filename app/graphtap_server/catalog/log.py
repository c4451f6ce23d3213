"""The changes that follow a stored version, in a file that only grows. See docs/storage.md."""

import hashlib
import logging
import math
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from graphtap.protocol import frames
from graphtap.protocol.errors import TooLarge
from graphtap_kernels.changes import steps
from graphtap_server.catalog.manifest import Unreadable

log = logging.getLogger("graphtap")

BLOCK = struct.Struct("<8sQI")  # The log's mark, the size of the records, and their CRC-32.
RECORD = struct.Struct("<IQ")  # The sizes of its entry and its frame.
SECONDS_A_STEP, SECONDS_A_ROW, SECONDS_A_BYTE = 3e-4, 5e-7, 1e-9  # To replay, roughly.


class Entry(NamedTuple):
    version: str
    time: float
    who: str | None
    change: str
    receipt: str  # Hashes of the request's `change_id` and of its changes, or nothing.
    cost: float  # Seconds to replay.


class Record(NamedTuple):
    entry: Entry
    frame: bytes  # Its steps.


def frame_of(taken: Sequence[steps.Step]) -> tuple[bytes, float]:
    """With what it will cost to replay."""
    layout = frames.Layout({"steps": list(map(steps.to_message, taken))})
    if len(layout.arrays) > frames.MAX_ARRAYS or len(layout.header) > frames.MAX_HEADER_BYTES:
        raise TooLarge("These changes come to too many steps for one version. Send fewer at once.")
    cost = SECONDS_A_STEP * max(len(taken), 1) + SECONDS_A_ROW * sum(map(steps.count_rows, taken))
    return b"".join(layout), cost + SECONDS_A_BYTE * layout.size


class Log:
    """A block is what one sync covers. A last one that is not whole was never acknowledged."""

    def __init__(self, path: Path) -> None:
        self.path, self._mark = path, hashlib.sha256(path.name.encode()).digest()[:8]
        self.entries: list[Entry] = []
        self._frames: list[tuple[int, int]] = []  # Where each entry's is, and its size.
        self.cost, self.size = 0.0, 0

    def _note(self, records: bytes) -> None:
        at, start = 0, self.size + BLOCK.size
        while at < len(records):
            head, size = RECORD.unpack_from(records, at)
            at += RECORD.size + head
            entry = Entry(*from_json(records[at - head : at]))
            self._frames.append((start + at, size))
            self.entries.append(entry)  # Last, as other threads go by these.
            self.cost, at = self.cost + entry.cost, at + size
        self.size = start + len(records)

    def version_at(self, entries: int) -> str | None:
        """The version after so many entries, one at least, if that many have been read."""
        return self.entries[entries - 1].version if entries <= len(self.entries) else None

    def read(self, count: float = math.inf) -> "Log":
        """Take in what others have written. Without the folder's lock, stop at a known `count`."""
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < self.size:
            raise Unreadable("its log of changes has been cut short")
        if size == self.size:
            return self
        with self.path.open("rb") as file:
            file.seek(self.size)
            while self.size < size and len(self.entries) < count:
                mark, length, checksum = BLOCK.unpack(file.read(BLOCK.size).ljust(BLOCK.size))
                records = file.read(min(length, size))
                if (mark, length, checksum) == (self._mark, len(records), zlib.crc32(records)):
                    self._note(records)
                    continue
                file.seek(self.size + 1)
                if self._mark in file.read():  # A later block, so this one was once whole.
                    raise Unreadable("its log of changes is damaged")
                if count != math.inf:
                    break
                log.warning("A log ended in %d bytes of an unfinished change.", size - self.size)
                os.truncate(self.path, self.size)  # So that its size shows every later change.
                break
            with suppress(OSError):  # Its writer may have died just before it would have.
                os.fsync(file.fileno())
        return self

    def append(self, records: Sequence[Record], durable: bool) -> None:
        """After `read`, under the same lock. If this raises, the log is as it was."""
        pieces: list[bytes] = []
        for entry, frame in records:
            pieces += RECORD.pack(len(head := to_json(entry)), len(frame)), head, frame
        body = b"".join(pieces)
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            if os.fstat(descriptor).st_size != self.size:
                os.ftruncate(descriptor, self.size)
            left = memoryview(BLOCK.pack(self._mark, len(body), zlib.crc32(body)) + body)
            while left:
                left = left[os.write(descriptor, left) :]
            if durable:
                os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, self.size)
            raise
        finally:
            os.close(descriptor)
        self._note(body)

    def records(self, start: int, stop: int) -> Iterator[Record]:
        if start < stop:
            with self.path.open("rb") as file:
                for place in range(start, stop):
                    file.seek(self._frames[place][0])
                    yield Record(self.entries[place], file.read(self._frames[place][1]))

    def steps(self, start: int, stop: int) -> Iterator[steps.Step]:
        for record in self.records(start, stop):
            message = frames.decode(np.frombuffer(record.frame, np.uint8).copy())
            yield from map(steps.from_message, message["steps"])
