"""Arrays in nameless files, for graphs and indexes that do not fit in memory."""

import math
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime.portable import HostArray

SMALLEST_SPILL = 1 << 20


def zeros(folder: Path, shape: int | tuple[int, ...], dtype: DTypeLike) -> HostArray:
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size < SMALLEST_SPILL:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # A full disk fails here, and not with SIGBUS.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)
