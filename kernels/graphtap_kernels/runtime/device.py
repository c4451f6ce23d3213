"""The primitives that each device provides. Operations never ask which device they are on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime.memory import MemoryAccount
from graphtap_kernels.runtime.portable import Array, HostArray, Kernel
from graphtap_kernels.runtime.records import Padded, Pending, Ragged
from graphtap_kernels.runtime.row_copy import take_items, take_rows


def index_dtype(count: int) -> np.dtype[Any]:
    """The narrowest type that we keep ids below `count` in."""
    return np.dtype(np.int32 if count < 2**31 else np.int64)


class Device(ABC):
    name: str
    fault: str | None = None  # Why it will never work again.
    slab_items = 1 << 20  # Of a temporary array that is made and used up piece by piece.
    grain = 8192  # Where a thread takes its items in turn, long rows are cut into this many.

    def __init__(self) -> None:
        self.index_memory = MemoryAccount()  # What graphs build on first use, or as they change.
        self.host: Device = self  # Whoever opens a GPU gives it a CPU.

    @abstractmethod
    def working(self) -> AbstractContextManager[Any]:
        """Surrounds one thread's work on one request."""

    def finish(self) -> None:
        """Wait for this thread's kernels and deliveries, as it must before others use them."""
        return

    def free_bytes(self) -> int:
        """Of the memory that the device has apart from the host's."""
        return 0

    def room(self) -> float:
        """For one more column. What is larger stays on the `host`."""
        return math.inf if self.host is self else self.free_bytes() // 2

    def release(self) -> None:
        """Give memory that is only cached back to the system."""
        return

    def pin(self, memory: HostArray) -> Callable[[], None] | None:
        """Speed up deliveries into `memory`. The result must be called before that is freed."""
        return None

    def worthwhile_bytes(self) -> int:
        """Results this large hide the cost of starting their kernels."""
        return 64 << 20

    @abstractmethod
    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def or_empty(self, index: Array | None) -> Array:
        """Kernels take an empty array in place of an absent index."""
        return self.empty(0, np.int32) if index is None else index

    @abstractmethod
    def upload(self, array: HostArray) -> Array:
        """A contiguous array on the device. It may share memory with `array`."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """The array on the host. It may share memory with `array`."""

    @abstractmethod
    def fetch(self, arrays: Sequence[Array]) -> list[HostArray]:
        """Download flat arrays of one type, with a single wait."""

    def read(self, array: Array, positions: HostArray) -> HostArray:
        """A few items of a flat array, on the host."""
        return self.download(array[self.upload(positions)])

    def deliver(self, pending: Pending, out: HostArray) -> None:
        """Compute a result into host memory. It has arrived once `finish` returns."""
        if pending.direct:
            pending.direct(out)
        else:
            self._deliver(pending, out)

    @abstractmethod
    def _deliver(self, pending: Pending, out: HostArray) -> None: ...

    @abstractmethod
    def launch(
        self,
        kernel: Kernel,
        rows: int,
        *arguments: Any,
        columns: int = 1,
        cost: int = 1,
        scans: Array | None = None,
    ) -> None:
        """Run a kernel over `rows` rows.

        A kernel that uses column lanes gives the typical number of `columns` in a row; with 1,
        one thread takes a whole row. `cost` is the rough number of steps per column. Where rows
        also read far more than they write, `scans` has those steps for each.
        """

    @abstractmethod
    def prefix_sum(self, counts: Array) -> Array:
        """int64 [len(counts) + 1], starting at 0."""

    @abstractmethod
    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        """Stably sort positions by their key in [0, count): the groups' offsets, and the order."""

    @abstractmethod
    def sorted_offsets(self, keys: Array, count: int) -> Array:
        """The offsets of `group`, for keys that are already sorted."""

    @abstractmethod
    def sort_rows(self, offsets: Array, keys: Array) -> Array:
        """Stably sort each row's positions by their integer keys."""

    @abstractmethod
    def matmul(
        self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False
    ) -> Array: ...

    @abstractmethod
    def merge(self, known: Ragged, found: Ragged, bound: int | None, positions: Array) -> Padded:
        """The id map. In each segment, append the new keys of `found` to the distinct `known`.

        New keys come in order of first appearance. `positions`, of int32, gets each found key's
        position in its segment. `bound`, a hint, says that keys lie in [0, bound).
        """

    def take(self, table: Array, index: Array, out: Array) -> None:
        """`out[:] = table[index]`, for 2-D integer arrays."""
        rows, width = out.shape
        if width == 1:
            self.launch(take_items, rows, table.reshape(-1), index, out.reshape(-1), cost=2)
        else:
            self.launch(take_rows, rows, table, index, table.dtype.itemsize, out, columns=width)

    def compute(self, pending: Pending) -> Array:
        """Compute a result into a new array on the device."""
        out = self.empty(pending.shape, pending.dtype)
        pending.fill(out)
        return out
