"""Arrays in mapped files, for graphs and indexes that do not fit in memory.

Python's `mmap` keeps a descriptor open for each mapping, and a graph may have thousands.
"""

import ctypes
import math
import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime.portable import HostArray

MIN_SPILL_BYTES = 1 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
_libc.mmap.restype, _libc.munmap.argtypes = ctypes.c_ssize_t, (ctypes.c_void_p, ctypes.c_size_t)


def mapped(file: IO[bytes], writable: bool = False) -> HostArray:
    """All its bytes. They stay mapped for as long as any view of them lives."""
    size, access = os.fstat(file.fileno()).st_size, mmap.PROT_READ | mmap.PROT_WRITE * writable
    if (address := _libc.mmap(None, size, access, mmap.MAP_SHARED, file.fileno(), 0)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    array: HostArray = np.frombuffer(memoryview(memory), np.uint8)
    array.flags.writeable = writable
    return array


def spilled(folder: Path, shape: int | tuple[int, ...], dtype: DTypeLike) -> HostArray:
    """Zeros, in a nameless file."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size < MIN_SPILL_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # A full disk fails here, and not with SIGBUS.
            os.posix_fallocate(file.fileno(), 0, size)
        return mapped(file, writable=True).view(dtype).reshape(shape)
