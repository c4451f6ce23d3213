"""The C allocator's settings, for a process that makes the same large arrays again and again."""

import ctypes
import platform

IS_GLIBC = platform.libc_ver()[0] == "glibc"


def reuse_freed_memory() -> None:
    """glibc hands large blocks straight back to the kernel, so each request would fault anew."""
    if IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)
        mallopt(arena_max, 1)  # A thread's own arena is unmapped whenever it empties.


def return_freed_memory() -> None:
    """A stream of changes leaves holes between the arrays that stay, which glibc would keep."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
