"""The CUDA device: CuPy arrays, and kernels from `cupyx.jit`.

A request has a stream for its kernels and another for copies to the host, so a result travels
while the next is computed. Only `download`, `fetch` and `finish` wait.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.devices import cuda_compiler, cuda_id_map
from graphtap_kernels.runtime.devices.cuda_compiler import Signature, signature_of
from graphtap_kernels.runtime.errors import DeviceFault
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.offsets import number_rows
from graphtap_kernels.runtime.portable import Array, HostArray, Kernel
from graphtap_kernels.runtime.records import Padded, Pending, Ragged
from graphtap_kernels.runtime.row_copy import copy_items

log = logging.getLogger("graphtap")

THREADS_PER_BLOCK = 256
WARP = 32
WIDE_ROW = 1024  # From here on, a row has a block to itself.
WORDS = [np.dtype(name) for name in ("c16", "i8", "i4", "i2", "i1")]
MAX_STAGED_BYTES = 4 << 20
MAX_WORTHWHILE_BYTES = 512 << 20
SHARES_OF_FREE_MEMORY = 32  # Some four requests at once, each with eight times its reply.
OUT_OF_MEMORY = 2  # The status of both the runtime and the driver.
PORTABLE = 1  # cudaHostRegisterPortable


class _Streams:
    def __init__(self, cuda: Any) -> None:
        self.kernels, self.copies = (cuda.Stream(non_blocking=True) for _ in range(2))
        self.travelling: list[tuple[Array, HostArray]] = []  # Neither end may be reused yet.


class _Current(threading.local):
    streams: Any = None


class CudaDevice(Device):
    slab_items = 1 << 26  # Launches cost more here than the cache saves.
    grain = 256
    max_blocks = 1 << 16  # Kernels stride over whatever rows are left.

    def __init__(self, name: str, cupy: Any) -> None:
        super().__init__()
        self.name, self._cupy, self._card = name, cupy, int(name.partition(":")[2] or 0)
        if self._card >= (cards := cupy.cuda.runtime.getDeviceCount()):
            raise RuntimeError(f"there is no {name}, as this process sees {cards} GPUs")
        self._functions: dict[tuple[Kernel, Signature], Any] = {}
        # CuPy keeps freed memory for the stream that used it, so streams outlive their threads.
        self._current, self._spare_streams = _Current(), list[_Streams]()

    @contextmanager
    def working(self) -> Iterator[None]:
        try:
            with self._cupy.cuda.Device(self._card), self._borrowed_streams():
                yield
        except RuntimeError as error:
            if not hasattr(error, "status"):
                raise
            if error.status == OUT_OF_MEMORY:  # In loading a kernel, say.
                raise MemoryError from error
            self._check_health()
            raise

    @contextmanager
    def _borrowed_streams(self) -> Iterator[None]:
        outer = self._current.streams
        try:
            own = self._current.streams = outer or self._spare_streams.pop()
        except IndexError:
            own = self._current.streams = _Streams(self._cupy.cuda)
        try:
            with own.kernels:
                yield
        finally:
            try:
                self.finish()
            finally:
                self._current.streams = outer
                if not outer:
                    self._spare_streams.append(own)

    def _check_health(self) -> None:
        """After some errors every call fails, until the process ends."""
        try:
            with self._cupy.cuda.Device(self._card) as card:
                card.synchronize()
        except RuntimeError as error:
            self.fault = f"The GPU has failed, and only a restart brings it back: {error}"
            raise DeviceFault(self.fault) from error

    def finish(self) -> None:
        if own := self._current.streams:
            if own.travelling:
                own.copies.synchronize()
                own.travelling.clear()
            if not own.kernels.done:
                own.kernels.synchronize()

    def free_bytes(self) -> int:
        with self._cupy.cuda.Device(self._card) as card:
            return int(card.mem_info[0] + self._cupy.get_default_memory_pool().free_bytes())

    def worthwhile_bytes(self) -> int:
        return max(min(self.free_bytes() // SHARES_OF_FREE_MEMORY, MAX_WORTHWHILE_BYTES), 1)

    def release(self) -> None:
        with self._cupy.cuda.Device(self._card):
            self._cupy.get_default_memory_pool().free_all_blocks()

    def pin(self, memory: HostArray) -> Callable[[], None] | None:
        cuda = self._cupy.cuda

        def unpin() -> None:
            with cuda.Device(self._card):
                cuda.runtime.hostUnregister(memory.ctypes.data)

        try:
            with cuda.Device(self._card):
                cuda.runtime.hostRegister(memory.ctypes.data, memory.nbytes, PORTABLE)
        except RuntimeError as error:
            log.warning("A reply buffer cannot be pinned, so copies to it are slower: %s", error)
            return None
        return unpin

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(self._cupy.empty, shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(self._cupy.zeros, shape, dtype)

    def upload(self, array: HostArray) -> Array:
        array = np.ascontiguousarray(array)
        if 0 < array.nbytes <= MAX_STAGED_BYTES:
            return self._cupy.array(array)  # Staged in pinned memory, so it never waits.
        out = self.empty(array.shape, array.dtype)  # CuPy would keep a stage this large for ever.
        if array.size:
            out.set(array)
        return out

    def download(self, array: Array) -> HostArray:
        return np.asarray(array.get())

    def fetch(self, arrays: Sequence[Array]) -> list[HostArray]:
        if not arrays:
            return []
        # CuPy's `concatenate` takes as long to start as ten launches.
        cuts = [*pairwise([0, *accumulate(map(len, arrays))])]
        joined = self.empty(cuts[-1][1], np.result_type(*{array.dtype for array in arrays}))
        for array, (begin, end) in zip(arrays, cuts, strict=True):
            self.launch(copy_items, end - begin, array, joined[begin:end])
        fetched = self.download(joined)
        return [fetched[begin:end] for begin, end in cuts]

    def _deliver(self, pending: Pending, out: HostArray) -> None:
        if out.size:
            own, result = self._current.streams, self.compute(pending)
            own.copies.wait_event(own.kernels.record())
            own.travelling.append((result, out))
            result.get(stream=own.copies, out=out, blocking=False)

    def launch(
        self,
        kernel: Kernel,
        rows: int,
        *arguments: Any,
        columns: int = 1,
        cost: int = 1,
        scans: Array | None = None,
    ) -> None:
        stopping.check()
        if rows:
            most = THREADS_PER_BLOCK if columns >= WIDE_ROW else WARP
            lanes = min(1 << (max(columns, 1) - 1).bit_length(), most)
            block = (lanes, THREADS_PER_BLOCK // lanes)
            blocks = min(-(-rows // block[1]), self.max_blocks)
            values = 0, int(rows), *kernel.cast(arguments)
            key = kernel, signature_of(values)
            if not (function := self._functions.get(key)):
                function = self._functions[key] = self._load(*key)
            function((blocks,), block, values)

    def _load(self, kernel: Kernel, signature: Signature) -> Any:
        return cuda_compiler.load(kernel, signature)

    def prefix_sum(self, counts: Array) -> Array:
        offsets = self.zeros(len(counts) + 1, np.int64)
        if len(counts):
            self._cupy.cumsum(counts, dtype=np.int64, out=offsets[1:])
        return offsets

    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        order = self._cupy.argsort(keys, kind="stable")
        offsets = self.sorted_offsets(keys[order], count)
        return offsets, order.astype(index_dtype(len(keys)), copy=False)

    def sorted_offsets(self, keys: Array, count: int) -> Array:
        return self._cupy.searchsorted(keys, self._cupy.arange(count + 1))

    def sort_rows(self, offsets: Array, keys: Array) -> Array:
        rows = self.empty(len(keys), index_dtype(len(offsets)))
        number_rows(self, offsets, rows)
        by_key = self._cupy.argsort(keys, kind="stable")
        order = by_key[self._cupy.argsort(rows[by_key], kind="stable")]
        return order.astype(index_dtype(len(keys)), copy=False)

    def matmul(
        self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False
    ) -> Array:
        product = self._cupy.matmul(a.T if transpose_a else a, b.T if transpose_b else b)
        return self._cupy.ascontiguousarray(product)

    def take(self, table: Array, index: Array, out: Array) -> None:
        """In the widest words that the rows allow: the card is then kept busier by each thread."""
        places = out.shape[1] * out.dtype.itemsize | table.data.ptr | out.data.ptr
        word = next(word for word in WORDS if not places % word.itemsize)
        super().take(table.view(word), index, out.view(word))

    def merge(self, known: Ragged, found: Ragged, bound: int | None, positions: Array) -> Padded:
        return cuda_id_map.merge(self, known, found, positions)
