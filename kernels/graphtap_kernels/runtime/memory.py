"""How much memory the current thread may still ask for."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import LimitExceeded, MemoryBusy

MIN_COUNTED_BYTES = 1 << 16
MIN_SLOW_BYTES = 4 << 20  # To fill so many takes milliseconds.
Allocator = Callable[[Any, DTypeLike], Any]


class MemoryAccount:
    """Bytes in use, against a limit. Past it, arrays come from `overflow` or are refused."""

    def __init__(self, limit: float = math.inf, overflow: Allocator | None = None) -> None:
        self.limit, self.overflow, self.used = limit, overflow, 0.0

    def charge(self, size: float) -> None:
        self.used += size

    def check(self, size: float) -> None:
        if self.used + size > self.limit:
            raise LimitExceeded(
                f"This request would need more than {self.limit:,.0f} bytes of working memory (the "
                "setting max_request_bytes). Ask for less at once."
            )


class _Current(threading.local):
    account = MemoryAccount()
    budget: "MemoryBudget | None" = None


_current = _Current()


@contextmanager
def charging(account: MemoryAccount, budget: "MemoryBudget | None" = None) -> Iterator[None]:
    before = _current.account, _current.budget
    _current.account, _current.budget = account, budget
    try:
        yield
    finally:
        _current.account, _current.budget = before


class MemoryBudget:
    """The requests that are running. Each has a limit, and together they have twice that."""

    def __init__(self, each: float) -> None:
        self._each = each
        self._accounts: set[MemoryAccount] = set()

    def check(self, size: float) -> None:
        if sum(account.used for account in self._accounts.copy()) + size > 2 * self._each:
            raise MemoryBusy("Other requests are using the working memory (max_request_bytes).")

    @contextmanager
    def request(self) -> Iterator[None]:
        self._accounts.add(account := MemoryAccount(self._each))
        try:
            with charging(account, self):
                yield
        except MemoryError as error:
            if len(self._accounts) > 1:
                raise MemoryBusy("Other requests are using the device's memory.") from error
            raise
        finally:
            self._accounts.remove(account)


def reserve(size: float) -> None:
    """Call before a host allocation that a small request could make huge."""
    _current.account.check(size)
    if size >= MIN_SLOW_BYTES:
        stopping.may_take_long()
    if _current.budget and size >= MIN_COUNTED_BYTES:
        _current.budget.check(size)
    _current.account.charge(size)


def allocate(make: Allocator, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """An array that counts against the allowance for as long as it lives."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    if size < MIN_COUNTED_BYTES:
        return make(shape, dtype)
    account = _current.account
    if account.overflow and account.used + size > account.limit:
        return account.overflow(shape, dtype)
    reserve(size)
    try:
        array = make(shape, dtype)
    except MemoryError:
        account.charge(-size)
        raise
    weakref.finalize(array, account.charge, -size)
    return array
