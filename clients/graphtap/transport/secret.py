"""A token that stays out of pickles, which end up in checkpoints."""

import os
import secrets
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

_by_handle: dict[str, str] = {}
_handles: dict[str, str] = {}


class Secret:
    """Unpickled, it is the same in this process and its forks, and elsewhere `GRAPHTAP_TOKEN`.

    `multiprocessing` hands it to its workers whole, since its pickles go through pipes.
    """

    def __init__(self, value: str | None) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Callable[[str], "Secret"], tuple[str]]:
        handle = _handles.setdefault(self.value or "", secrets.token_hex(8))
        _by_handle[handle] = self.value or ""
        return _recall, (handle,)


def _recall(handle: str) -> Secret:
    return Secret(_by_handle.get(handle, os.environ.get("GRAPHTAP_TOKEN")) or None)


ForkingPickler.register(Secret, lambda secret: (Secret, (secret.value,)))
