"""The memory that replies arrive in: the server's shared buffers, or this process's own.

A reply is one root array. Every slice, memoryview and tensor made from it keeps the root alive,
so a buffer is given up exactly when the root dies, and a batch that is kept stays valid.
"""

import ctypes
import math
import os
import sys
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.wire import LARGE_REPLY, Lease

MAX_MAPPINGS = 64  # Each costs a file descriptor.
MAX_MAPPED_BYTES = 4 << 30
MAX_SPARES, MAX_SPARE_BYTES = 24, 1 << 30
SPARE_SECONDS = 10.0

MAP_FIXED = 0x10  # On Linux, the only system that shares replies.
if sys.platform == "linux":
    from mmap import MAP_POPULATE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE
else:
    MAP_POPULATE = MAP_PRIVATE = MAP_SHARED = PROT_READ = PROT_WRITE = 0


@cache
def _libc() -> Any:
    libc, size = ctypes.CDLL(None, use_errno=True), ctypes.c_size_t
    libc.mmap.argtypes = ctypes.c_void_p, size, *[ctypes.c_int] * 3, ctypes.c_long
    libc.mmap.restype, libc.munmap.argtypes = ctypes.c_ssize_t, (ctypes.c_void_p, size)
    return libc


class _Mapping:
    """Python's mmap cannot map again at the same address, as a fork needs."""

    def __init__(self, path: Path) -> None:
        self.path, self.fd = path, os.open(path, os.O_RDWR)
        weakref.finalize(self, os.close, self.fd).atexit = False

    def _mmap(self, address: int | None, flags: int) -> int:
        access = PROT_READ | PROT_WRITE
        if (found := _libc().mmap(address, self.size, access, flags, self.fd, 0)) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return int(found)

    def share(self) -> None:
        self.size = os.fstat(self.fd).st_size
        self._address = self._mmap(None, MAP_SHARED | MAP_POPULATE)
        weakref.finalize(self, _libc().munmap, self._address, self.size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "data": (self._address, False),
            "shape": (self.size,),
            "typestr": "|u1",
        }

    def make_private(self) -> None:
        """From now on a write stays in its process. A second call would discard those writes."""
        self._mmap(self._address, MAP_PRIVATE | MAP_FIXED)


def _is_buffer(path: Path, name: str) -> bool:
    try:
        return str(path.readlink()) == f"/memfd:graphtap-{name} (deleted)"
    except OSError:
        return False


def _map(lease: Lease) -> _Mapping:
    path = Path(f"/proc/{lease.pid:d}/fd/{lease.fd:d}")
    if not _is_buffer(path, lease.buffer):
        raise OSError("the server is on another host, in another container or another user's")
    mapping = _Mapping(path)
    if not _is_buffer(Path(f"/proc/self/fd/{mapping.fd}"), lease.buffer):
        raise OSError("the server has abandoned the buffer")
    mapping.share()
    return mapping


class SharedBuffers:
    """Maps the server's buffers, and collects the leases that can go back."""

    def __init__(self) -> None:
        self._mappings: dict[str, _Mapping] = {}  # Least recently used first.
        self._held: dict[str, _Mapping] = {}  # By lease.
        self._forked: weakref.WeakSet[_Mapping] = weakref.WeakSet()
        self._pids: list[int] = []
        self.released: deque[str] = deque()
        with _lock:
            _everyone.add(self)

    def has_room(self) -> bool:
        if not (self._held or self._forked):
            return sys.platform == "linux"
        with _lock:
            held = [mapping.size for mapping in (*self._held.copy().values(), *self._forked)]
        return sys.platform == "linux" and len(held) < MAX_MAPPINGS and sum(held) < MAX_MAPPED_BYTES

    def open(self, lease: Lease) -> AnyArray:
        """The reply's root array. Raises OSError if this process cannot map it."""
        try:
            with _lock:
                mapping = self._mappings.pop(lease.buffer, None)
            self._check_one_server(lease.pid)
            mapping = mapping or _map(lease)
        except OSError:
            self.released.append(lease.id)
            raise
        with _lock:
            self._mappings[lease.buffer] = mapping
            while len(self._mappings) > MAX_MAPPINGS or self._mapped_bytes() > MAX_MAPPED_BYTES:
                del self._mappings[next(iter(self._mappings))]  # Unmapped once no root needs it.
            self._held[lease.id] = mapping
        root = np.frombuffer(np.asarray(mapping).data, np.uint8, lease.size)
        weakref.finalize(root, self._release, lease.id).atexit = False
        return root

    def _check_one_server(self, pid: int) -> None:
        """Behind a load balancer, leases would be released to the wrong server."""
        if pid in self._pids[:-1]:  # A server that has restarted never comes back.
            raise OSError("several servers answer at this address")
        if pid not in self._pids:
            self._pids.append(pid)

    def _mapped_bytes(self) -> int:
        return sum(mapping.size for mapping in self._mappings.values())

    def _release(self, lease_id: str) -> None:
        if self._held.pop(lease_id, None):
            self.released.append(lease_id)

    def before_fork(self) -> None:
        """Live replies become copies on write. Their leases are never released, since the other
        process may still be reading.
        """
        for lease_id in list(self._held):
            if mapping := self._held.pop(lease_id, None):
                mapping.make_private()
                self._forked.add(mapping)
        self._mappings = {name: m for name, m in self._mappings.items() if m not in self._forked}

    def take_released(self) -> list[str]:
        with _lock:
            return [self.released.popleft() for _ in range(len(self.released))]

    def unmap_abandoned(self) -> None:
        with _lock:
            kept = {name: m for name, m in self._mappings.items() if _is_buffer(m.path, name)}
            self._mappings = kept

    def unmap_all(self) -> None:
        self._mappings = {}


_lock = threading.Lock()  # Held across a fork, so that no reply arrives halfway through one.
_everyone: weakref.WeakSet[SharedBuffers] = weakref.WeakSet()


def _before_fork() -> None:
    _lock.acquire()
    for buffers in _everyone:
        buffers.before_fork()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class PrivateBuffers:
    """Reuses the memory of large arrays: fresh pages cost as much as the transfer."""

    def __init__(self) -> None:
        self._spares: deque[tuple[AnyArray, float]] = deque(maxlen=MAX_SPARES)  # And since when.

    def _spare(self, size: int) -> AnyArray | None:
        """It takes no lock, as a finalizer may add one at any moment."""
        for _ in range(len(self._spares)):
            with suppress(IndexError):
                memory, since = self._spares.pop()
                if size <= len(memory) <= 2 * size:
                    return memory
                if time.monotonic() - since < SPARE_SECONDS:
                    self._spares.appendleft((memory, since))
        return None

    def allocate(self, size: int) -> AnyArray:
        if size < LARGE_REPLY:
            return np.empty(size, np.uint8)
        if (memory := self._spare(size)) is None:
            memory = np.empty(size + size // 8, np.uint8)
        root = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(root, _put_back, weakref.ref(self._spares), memory).atexit = False
        return root

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> AnyArray:
        return np.ndarray(shape, dtype, self.allocate(math.prod(shape) * dtype.itemsize))

    def drop_stale(self) -> None:
        self._spare(0)

    def drop_all(self) -> None:
        self._spares = deque(maxlen=0)  # Nor does it take any back.


def _put_back(pool: "weakref.ref[deque[tuple[AnyArray, float]]]", memory: AnyArray) -> None:
    if (spares := pool()) is not None and sum(len(m) for m, _ in list(spares)) < MAX_SPARE_BYTES:
        spares.append((memory, time.monotonic()))
