"""Settings of the C allocator and of Python's collector, for a process that repeats itself."""

import ctypes
import gc
import platform

IS_GLIBC = platform.libc_ver()[0] == "glibc"
YOUNG_OBJECTS = 10_000  # More than a hundred waiting requests hold, so they start no collection.


def reuse_freed_memory() -> None:
    """glibc hands large blocks straight back to the kernel, so each request would fault anew."""
    if IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)
        mallopt(arena_max, 1)  # A thread's own arena is unmapped whenever it empties.


def collect_less() -> None:
    """Else each full collection walks all of Numba and FastAPI, holding the GIL."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


def return_freed_memory() -> None:
    """A stream of changes leaves holes between the arrays that stay, which glibc would keep."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
