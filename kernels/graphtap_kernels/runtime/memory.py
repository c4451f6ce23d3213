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
def charging(account: MemoryAccount) -> Iterator[None]:
    before = _current.account, _current.budget
    _current.account, _current.budget = account, None
    try:
        yield
    finally:
        _current.account, _current.budget = before


class MemoryBudget:
    """The requests that are running. Each has a limit, and together they have twice that."""

    def __init__(self, each: float) -> None:
        self.each = each
        self.accounts: set[MemoryAccount] = set()

    def check(self, size: float) -> None:
        if sum(account.used for account in self.accounts.copy()) + size > 2 * self.each:
            raise MemoryBusy("Other requests are using the working memory (max_request_bytes).")

    def request(self) -> "_Request":
        return _Request(self, MemoryAccount(self.each))


class _Request:
    """As `charging`, and it counts among its budget's accounts meanwhile."""

    def __init__(self, budget: MemoryBudget, account: MemoryAccount) -> None:
        self._budget, self._account = budget, account

    def __enter__(self) -> None:
        self._before = _current.account, _current.budget
        _current.account, _current.budget = self._account, self._budget
        self._budget.accounts.add(self._account)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _current.account, _current.budget = self._before
        self._budget.accounts.remove(self._account)
        if isinstance(error, MemoryError) and self._budget.accounts:
            raise MemoryBusy("Other requests are using the device's memory.") from error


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
