"""The CUDA device: CuPy arrays and `cupyx.jit`. Keep it small: it needs a GPU to run."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.allowance import allocate
from graphtap_kernels.devices import cuda_id_map
from graphtap_kernels.devices.base import Device, index_dtype
from graphtap_kernels.gather import Pending, take
from graphtap_kernels.portable import Array, HostArray, Kernel, for_gpu
from graphtap_kernels.ragged import Ragged, number_rows

THREADS_PER_BLOCK = 256
MOST_BLOCKS = 1 << 16  # Kernels stride over whatever rows are left.
WARP = 32


class CudaDevice(Device):
    name = "cuda"

    def __init__(self) -> None:
        import cupy

        super().__init__()
        self._cupy = cupy
        self._card = cupy.cuda.runtime.getDevice()

    def working(self) -> AbstractContextManager[Any]:
        card: AbstractContextManager[Any] = self._cupy.cuda.Device(self._card)
        return card

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(self._cupy.empty, shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(self._cupy.zeros, shape, dtype)

    def upload(self, array: HostArray) -> Array:
        # cupy.asarray would stage a copy in pinned memory, and its pool would keep that.
        out = self.empty(array.shape, array.dtype)
        if array.size:
            out.set(np.ascontiguousarray(array))
        return out

    def download(self, array: Array) -> HostArray:
        return np.asarray(array.get())

    def read(self, array: Array, positions: HostArray) -> HostArray:
        return self.download(take(self, array, self.upload(positions)))

    def deliver(self, pending: Pending, out: HostArray) -> None:
        if out.size:
            self.compute(pending).get(out=out)

    def launch(
        self, kernel: Kernel, rows: int, *arguments: Any, columns: int = 1, cost: int = 1
    ) -> None:
        if rows:
            lanes = min(1 << (max(columns, 1) - 1).bit_length(), WARP)
            block = (lanes, THREADS_PER_BLOCK // lanes)
            blocks = min(-(-rows // block[1]), MOST_BLOCKS)
            self._run(kernel, blocks, block, (0, int(rows), *kernel.cast(arguments)))

    def _run(
        self, kernel: Kernel, blocks: int, block: tuple[int, int], arguments: tuple[Any, ...]
    ) -> None:
        for_gpu(kernel.source)((blocks,), block, arguments)

    def prefix_sum(self, counts: Array) -> Array:
        offsets = self._cupy.zeros(len(counts) + 1, np.int64)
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
        rows = self.empty(len(keys), np.int64)
        number_rows(self, offsets, rows)
        by_key = self._cupy.argsort(keys, kind="stable")
        order = by_key[self._cupy.argsort(rows[by_key], kind="stable")]
        return order.astype(index_dtype(len(keys)), copy=False)

    def matmul(
        self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False
    ) -> Array:
        product = self._cupy.matmul(a.T if transpose_a else a, b.T if transpose_b else b)
        return self._cupy.ascontiguousarray(product)

    def merge(self, known: Ragged, found: Ragged, bound: int | None) -> tuple[Ragged, Array]:
        return cuda_id_map.merge(self, known, found)
