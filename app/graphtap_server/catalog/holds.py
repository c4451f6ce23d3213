"""Which stored versions some server has open. Their files stay until none has.

On NFS a removed file vanishes under another host's mapping. Each version is one byte of one file,
locked by those who hold it, so that one descriptor serves them all and a kill lets go.
"""

import fcntl
import threading
import weakref
from collections import Counter
from pathlib import Path


class Holds:
    def __init__(self, path: Path) -> None:
        self._file, self._own = path.open("a+"), Counter[int]()
        self._lock = threading.RLock()  # Re-entrant, as finalizers need.

    def take(self, version: Path, holder: object) -> None:
        """Until `holder` dies, wherever the version's folder is moved."""
        with self._lock:
            fcntl.lockf(self._file, fcntl.LOCK_SH, 1, byte := _byte_of(version))
            self._own[byte] += 1
        weakref.finalize(holder, self._release, byte).atexit = False

    def _release(self, byte: int) -> None:
        with self._lock:
            self._own[byte] -= 1
            if not self._own[byte]:
                del self._own[byte]
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)

    def is_held(self, version: Path) -> bool:
        with self._lock:
            if (byte := _byte_of(version)) in self._own:
                return True
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except (BlockingIOError, PermissionError):
                return True
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)
            return False


def _byte_of(version: Path) -> int:
    return version.stat().st_ino % 2**62
