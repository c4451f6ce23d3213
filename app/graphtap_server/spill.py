"""Working arrays in nameless files, for building a graph that does not fit in memory."""

import math
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.devices.cpu import CpuDevice
from graphtap_kernels.portable import Array

SMALLEST_SPILL = 1 << 20


class SpillingDevice(CpuDevice):
    def __init__(self, threads: int, folder: Path) -> None:
        super().__init__(threads)
        self._folder = folder

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if size < SMALLEST_SPILL:
            return super().empty(shape, dtype)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # A full disk fails here, and not with SIGBUS.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)
