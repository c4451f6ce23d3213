"""What this process may use of its machine: cores and memory."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

ROOT = Path("/")
MEMORY_LIMITS = "memory.max", "memory.high", "memory.limit_in_bytes"
UNEVICTABLE = "anon", "shmem", "total_rss"


def _words(path: Path) -> list[list[str]]:
    """Of each line. There are none if the file is not there."""
    with contextlib.suppress(OSError):
        return [line.split() for line in path.read_text(errors="replace").splitlines()]
    return []


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its parents, in version 1 or 2."""
    entries = [" ".join(line).split(":", 2) for line in _words(ROOT / "proc/self/cgroup")]
    own = {name: PurePosixPath(path) for _, names, path in entries for name in names.split(",")}
    for _, _, _, shown, top, *_, kind, _, options in _words(ROOT / "proc/self/mountinfo"):
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            path = own.get(controller if kind == "cgroup" else "", PurePosixPath())
            # A container's mount shows only a branch of the tree.
            below = path.relative_to(shown) if path.is_relative_to(shown) else PurePosixPath()
            yield from (ROOT / top.lstrip("/") / each for each in (below, *below.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """No limit is spelled `max` or -1, and is left out."""
    lines = (line for name in names for line in _words(folder / name))
    return [int(word) for line in lines for word in line if word.isdigit()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    quotas = [_numbers(folder, *names) for folder in _cgroups("cpu")]
    return min([cores or 1, *(math.ceil(each[0] / each[1]) for each in quotas if len(each) == 2)])


def usable_memory() -> int:
    limits = [limit for folder in _cgroups("memory") for limit in _numbers(folder, *MEMORY_LIMITS)]
    return int(min([psutil.virtual_memory().total, *limits]))


def free_memory() -> int:
    """What it could still take. Cached files count as free."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        lines = _words(folder / "memory.stat")
        used = sum(int(line[1]) for line in lines if line[0] in UNEVICTABLE)
        free += [limit - used for limit in _numbers(folder, *MEMORY_LIMITS)]
    return max(int(min(free)), 0)
