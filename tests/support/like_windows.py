"""The command line, without what Python lacks on Windows: `like_windows.py COMMAND ...`."""

import importlib
import mmap
import os
import sys
from pathlib import Path

# These look at the system as they load, and have Windows builds of their own.
for (
    name
) in "duckdb httpx psutil pyarrow.parquet pydantic_settings rich.progress scipy.io typer".split():  # noqa: SIM905
    importlib.import_module(name)
importlib.import_module("multiprocessing.reduction")

sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
del os.register_at_fork, os.fork, os.getuid, os.sysconf, os.pread, os.sched_getaffinity
del mmap.MAP_SHARED, mmap.MAP_PRIVATE, mmap.PROT_READ, mmap.PROT_WRITE


def unlink(path, *, dir_fd=None, unlink=os.unlink):
    whole = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else ".", path).resolve()
    is_open = whole in [fd.resolve() for fd in Path("/proc/self/fd").iterdir()]
    # Python itself unlinks a nameless file at once, where Windows has a flag for that.
    if "graphtap-" in str(whole) and is_open:
        raise PermissionError(13, "The file is being used by another process", path)
    unlink(path, dir_fd=dir_fd)


os.unlink = unlink
importlib.import_module("graphtap.cli").main()
