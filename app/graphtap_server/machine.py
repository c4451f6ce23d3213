"""What this process may use of its machine: cores, memory and open files."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")
OPEN_FILES = 65_536, 10_240  # Some macOS versions allow only the second, whatever they report.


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
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    limits = [limit for folder in _cgroups("memory") for limit in _numbers(folder, *names)]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def allow_more_open_files() -> None:
    """Each connection and shared buffer takes one, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with contextlib.suppress(ValueError, OSError):
                return resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
