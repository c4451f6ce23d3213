"""How much working memory the current thread's request may still ask for."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.errors import LimitExceeded

SMALLEST_COUNTED = 1 << 16


class _Account:
    def __init__(self, limit: float) -> None:
        self.limit, self.used = limit, 0.0

    def charge(self, size: float) -> None:
        self.used += size


class _Current(threading.local):
    account = _Account(math.inf)


_current = _Current()


@contextmanager
def allowance(limit: float) -> Iterator[None]:
    before, _current.account = _current.account, _Account(limit)
    try:
        yield
    finally:
        _current.account = before


def reserve(size: float) -> None:
    """Call before a host allocation that a small request could make huge."""
    account = _current.account
    account.charge(size)
    if account.used > account.limit:
        raise LimitExceeded(
            f"This request would need more than {account.limit:,.0f} bytes of working memory (the "
            "setting max_request_bytes). Ask for less at once."
        )


def allocate(make: Callable[..., Any], shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """An array that counts against the allowance for as long as it lives."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    if size < SMALLEST_COUNTED:
        return make(shape, dtype)
    reserve(size)
    array = make(shape, dtype)
    weakref.finalize(array, _current.account.charge, -size)
    return array
