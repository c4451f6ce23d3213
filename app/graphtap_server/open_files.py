"""The limit on open files."""

import contextlib
import resource

OPEN_FILES = 65_536, 10_240  # Some macOS versions allow only the second, whatever they report.


def allow_more_open_files() -> None:
    """Each connection and shared buffer takes one, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with contextlib.suppress(ValueError, OSError):
                return resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
