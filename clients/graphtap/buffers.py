"""The memory that replies arrive in: the server's shared buffers, or this process's own.

A reply is one root array. Every slice, memoryview and tensor made from it keeps the root alive,
so a buffer is given up exactly when the root dies, and a batch that is kept stays valid.
"""

import mmap
import os
import sys
import threading
import time
import weakref
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.wire import LARGE_REPLY, Lease

MOST_MAPPINGS = 64  # Each costs a file descriptor.
MOST_MAPPED_BYTES = 4 << 30
MOST_SPARES = 4
SPARE_SECONDS = 10.0

_forks = 0  # Odd while a fork is under way.


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork, after_in_parent=_count_fork, after_in_child=_count_fork)


class _Mapping(NamedTuple):
    memory: mmap.mmap
    path: Path


def _is_buffer(path: Path, name: str) -> bool:
    try:
        return str(path.readlink()) == f"/memfd:graphtap-{name} (deleted)"
    except OSError:
        return False


def _map(lease: Lease) -> _Mapping:
    path = Path(f"/proc/{lease.pid:d}/fd/{lease.fd:d}")
    if not _is_buffer(path, lease.buffer):
        raise OSError("the server is on another host, in another container or another user's")
    with path.open("r+b", buffering=0) as file:
        if not _is_buffer(Path(f"/proc/self/fd/{file.fileno()}"), lease.buffer):
            raise OSError("the server has abandoned the buffer")
        return _Mapping(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE), path)


class SharedBuffers:
    """Maps the server's buffers, and collects the leases that can go back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._mappings: dict[str, _Mapping] = {}  # Least recently used first.
        self._held: dict[str, int] = {}  # Bytes by lease.
        self._pids: list[int] = []
        self.released: deque[str] = deque()

    def has_room(self) -> bool:
        held = list(self._held.values())
        return (
            sys.platform == "linux" and len(held) < MOST_MAPPINGS and sum(held) < MOST_MAPPED_BYTES
        )

    def open(self, lease: Lease) -> AnyArray:
        """The reply's root array. Raises OSError if this process cannot map it."""
        try:
            with self._lock:
                mapping = self._mappings.pop(lease.buffer, None)
            self._check_one_server(lease.pid)
            mapping = mapping or _map(lease)
        except OSError:
            self.released.append(lease.id)
            raise
        with self._lock:
            self._mappings[lease.buffer] = mapping
            while len(self._mappings) > MOST_MAPPINGS or self._mapped_bytes() > MOST_MAPPED_BYTES:
                del self._mappings[next(iter(self._mappings))]  # Unmapped once no root needs it.
        root = np.frombuffer(mapping.memory, np.uint8, lease.size)
        self._held[lease.id] = len(mapping.memory)
        weakref.finalize(root, self._release, lease.id, _forks).atexit = False
        return root

    def _check_one_server(self, pid: int) -> None:
        """Behind a load balancer, leases would be released to the wrong server."""
        if pid in self._pids[:-1]:  # A server that has restarted never comes back.
            raise OSError("several servers answer at this address")
        if pid not in self._pids:
            self._pids.append(pid)

    def _mapped_bytes(self) -> int:
        return sum(len(mapping.memory) for mapping in self._mappings.values())

    def _release(self, lease_id: str, forks_at_start: int) -> None:
        del self._held[lease_id]
        # After a fork the other process may still be reading, so the server must not reuse it.
        if forks_at_start == _forks and _forks % 2 == 0:
            self.released.append(lease_id)

    def take_released(self) -> list[str]:
        with self._lock:
            return [self.released.popleft() for _ in range(len(self.released))]

    def unmap_abandoned(self) -> None:
        with self._lock:
            kept = {name: m for name, m in self._mappings.items() if _is_buffer(m.path, name)}
            self._mappings = kept

    def unmap_all(self) -> None:
        self._mappings = {}


class PrivateBuffers:
    """Reuses the memory of large socket replies: fresh pages cost as much as the transfer."""

    def __init__(self) -> None:
        self._spares: deque[AnyArray] = deque(maxlen=MOST_SPARES)
        self._used = 0.0

    def allocate(self, size: int) -> AnyArray:
        if size < LARGE_REPLY:
            return np.empty(size, np.uint8)
        self._used = time.monotonic()
        try:
            memory = self._spares.pop()
            while not size <= len(memory) <= 2 * size:
                memory = self._spares.pop()
        except IndexError:
            memory = np.empty(size + size // 8, np.uint8)
        root = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(root, self._spares.append, memory).atexit = False
        return root

    def drop_stale(self) -> None:
        if time.monotonic() - self._used > SPARE_SECONDS:
            self._spares.clear()
