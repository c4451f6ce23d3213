"""The C allocator's settings, for a process that makes the same large arrays again and again."""

import ctypes
import platform


def reuse_freed_memory() -> None:
    """glibc hands large blocks straight back to the kernel, so each request would fault anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)
        mallopt(arena_max, 1)  # A thread's own arena is unmapped whenever it empties.
