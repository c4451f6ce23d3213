"""Reply buffers: one pool under one byte budget, for socket and shared-memory replies alike.

Writing to fresh pages costs several times a gather, so buffers are reused, but only when nobody
can still read them: once a socket reply's last view has died, or a client has released its lease.
A lease that is not released is abandoned: we let go, and the memory lives on with its client.
"""

import contextlib
import ctypes
import fcntl
import logging
import mmap
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphtap.protocol.errors import Overloaded, TooLarge
from graphtap.protocol.schema import PoolStatus
from graphtap.protocol.wire import Lease
from graphtap_kernels.arrays.ragged import pieces
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.portable import HostArray

log = logging.getLogger("graphtap")

Pin = Callable[[HostArray], Callable[[], None] | None]
LEASED_SHARE = 0.875  # The rest of the budget keeps socket replies moving.
STALE_SECONDS = 10.0  # When room is short, a lease this old is abandoned early.
MAX_WAIT_SECONDS = 10.0
PIECE_BYTES = 8 << 20  # While one is touched, no other thread of the process can map memory.
MAX_BUFFERS = 256  # Each costs two file descriptors.

# conda builds Python for an old Linux, so it lacks `os.memfd_create` and these constants.
_libc = ctypes.CDLL(None, use_errno=True)
CLOSED_ON_EXEC_AND_SEALABLE, F_ADD_SEALS, NO_SHRINKING_OR_GROWING = 0x3, 1033, 0x6


class Buffer:
    """Nameless memory, so that a kill leaves nothing behind. Only its owner can open it."""

    def __init__(self, size: int, pin: Pin) -> None:
        self.size, self.since = size, time.monotonic()
        self.name = secrets.token_hex(16)
        self.fd: int | None = None
        try:
            self.memory = self._shareable()
        except (AttributeError, OSError) as error:  # No memfd on this system, or no room in it.
            log.debug("A reply buffer cannot be shared: %s", error)
            self.memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if unpin := pin(np.frombuffer(self.memory, np.uint8)):
            weakref.finalize(self, unpin).atexit = False

    def _shareable(self) -> mmap.mmap:
        fd: int = _libc.memfd_create(f"graphtap-{self.name}".encode(), CLOSED_ON_EXEC_AND_SEALABLE)
        if fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, fd).atexit = False
        os.fchmod(fd, 0o600)
        for piece in pieces(self.size, PIECE_BYTES):  # Fresh pages take long, so it may be stopped.
            size = piece.stop - piece.start
            os.posix_fallocate(fd, piece.start, size)  # Fails here, not with SIGBUS in a kernel.
            if piece.stop < self.size:
                mmap.mmap(fd, size, mmap.MAP_SHARED | mmap.MAP_POPULATE, offset=piece.start).close()
        fcntl.fcntl(fd, F_ADD_SEALS, NO_SHRINKING_OR_GROWING)
        memory = mmap.mmap(fd, self.size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self.fd = fd
        return memory


class Loan(NamedTuple):
    """A buffer in use. It returns to the pool when `frame` and all views of it have died."""

    frame: HostArray
    buffer: Buffer
    comeback: "weakref.finalize[[Buffer], HostArray]"


class ReplyPool:
    def __init__(self, budget: int, lease_seconds: float, pin: Pin) -> None:
        self._budget, self._lease_seconds, self._pin = budget, lease_seconds, pin
        self._changed = threading.Condition()  # Re-entrant, as finalizers need.
        self._idle: list[Buffer] = []  # Oldest first, like the leases.
        self._leases: dict[str, Buffer] = {}
        # Unpinning and unmapping take long, so those let go of under the lock die outside it.
        self._dropped: list[Buffer] = []
        self._held = self._leased = self._refused = 0

    def status(self) -> PoolStatus:
        with self._changed:
            return PoolStatus(
                budget_bytes=self._budget,
                held_bytes=self._held,
                leased_bytes=self._leased,
                idle_bytes=sum(buffer.size for buffer in self._idle),
                refused_leases=self._refused,
            )

    def fair_share(self, waiting: int) -> int:
        """A size of reply at which the leases would all fit, with room to spare.

        A loader keeps about four requests waiting, so those tell of leases still to come.
        """
        return int(self._budget * LEASED_SHARE * 0.75) // max(len(self._leases), waiting // 4, 1)

    def borrow(self, size: int) -> Loan:
        if size > self._budget:
            raise TooLarge(
                f"The reply would take {size:,} bytes, but the limit is {self._budget:,} (the "
                "setting reply_pool_bytes). Ask for less in one request."
            )
        stopping.may_take_long()
        capacity = min(size + size // 8, self._budget)  # The next batch may be a little larger.
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while not (buffer := self._reuse_or_reserve(size, capacity)):
            stopping.check()
            if time.monotonic() > deadline:
                raise Overloaded("Every reply buffer is taken by a slow reader.")
        if buffer is True:
            self._dropped.clear()
            try:
                buffer = Buffer(capacity, self._pin)
            except (OSError, stopping.Stopped) as error:
                with self._changed:
                    self._held -= capacity
                if isinstance(error, stopping.Stopped):
                    raise
                raise Overloaded(f"There is no memory for a reply of {size:,} bytes.") from error
        frame = np.frombuffer(buffer.memory, np.uint8, size)
        return Loan(frame, buffer, weakref.finalize(frame, self._give_back, buffer))

    def _reuse_or_reserve(self, size: int, capacity: int) -> Buffer | bool:
        """An idle buffer; or whether there is room for a new one. If not, it waits a little."""
        with self._changed:
            while True:
                for buffer in self._idle[::-1]:
                    if size <= buffer.size <= 2 * size:
                        self._idle.remove(buffer)
                        return buffer
                crowded = len(self._idle) + len(self._leases) >= MAX_BUFFERS
                if self._idle and (crowded or self._held + capacity > self._budget):
                    self._drop(self._idle.pop(0))
                elif self._held + capacity <= self._budget:
                    self._held += capacity
                    return True
                elif self._abandon(0 if self._leased + capacity > self._budget else STALE_SECONDS):
                    continue
                else:
                    self._changed.wait(stopping.POLL_SECONDS)
                    return False

    def _give_back(self, buffer: Buffer) -> None:
        with self._changed:
            buffer.since = time.monotonic()
            self._idle.append(buffer)
            self._changed.notify_all()

    def _abandon(self, age: float) -> bool:
        """Let go of the oldest lease, if it is this old."""
        lease_id = next(iter(self._leases), None)
        if lease_id is None or time.monotonic() - self._leases[lease_id].since < age:
            return False
        self._leased -= self._leases[lease_id].size
        self._drop(self._leases.pop(lease_id))
        return True

    def _drop(self, buffer: Buffer) -> None:
        self._held -= buffer.size
        self._dropped.append(buffer)

    def lease(self, loan: Loan) -> Lease | None:
        """Hand a finished reply to its client, or None if it has to go through the socket."""
        buffer, room = loan.buffer, self._budget * LEASED_SHARE - loan.buffer.size
        with self._changed:

            def is_full() -> bool:
                return self._leased > room or len(self._leases) >= MAX_BUFFERS

            while is_full() and self._abandon(STALE_SECONDS):
                pass
            if is_full() or buffer.fd is None:
                self._refused += 1
                if self._refused.bit_count() == 1:
                    log.warning(
                        "%d replies have fallen back from shared memory to the socket, for lack "
                        "of room (see reply_pool_bytes).",
                        self._refused,
                    )
                return None
            loan.comeback.detach()
            lease = Lease(
                secrets.token_hex(12), os.getpid(), buffer.fd, buffer.name, len(loan.frame)
            )
            buffer.since = time.monotonic()
            self._leases[lease.id] = buffer
            self._leased += buffer.size
            return lease

    def release(self, lease_ids: list[str]) -> None:
        with self._changed:
            for lease_id in lease_ids:
                with contextlib.suppress(KeyError):  # Abandoned meanwhile, or sent twice.
                    buffer = self._leases.pop(lease_id)
                    self._leased -= buffer.size
                    self._give_back(buffer)

    def sweep(self) -> None:
        with self._changed:
            while self._abandon(self._lease_seconds):
                pass
            while self._idle and time.monotonic() - self._idle[0].since > self._lease_seconds:
                self._drop(self._idle.pop(0))
            self._changed.notify_all()
        self._dropped.clear()
