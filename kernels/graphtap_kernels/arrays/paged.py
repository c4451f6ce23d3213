"""A table of integers that is copied on write, a page at a time."""

import threading
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import pending_ids, put
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import i64, u64
from graphtap_kernels.runtime.portable import Array, HostArray, helper

PAGE_BITS = 6
PAGE = 1 << PAGE_BITS


@helper
def place_of(directory: Array, position: Any) -> Any:
    """Where a position's value is among the pages. Past the table's end, that is a zero."""
    page = directory[min(u64(position) >> u64(PAGE_BITS), u64(len(directory) - 1))]
    return (i64(page) << PAGE_BITS) | (i64(position) & (PAGE - 1))


class _Pool:
    """Pages that tables share. One that a table can read is never written again."""

    def __init__(self, device: Device, capacity: int) -> None:
        self.pages, self._used = device.zeros((capacity, PAGE), np.int64), 1  # Page 0 stays zeros.
        self._lock = threading.Lock()

    def claim(self, count: int) -> slice | None:
        with self._lock:
            if self._used + count > len(self.pages):
                return None
            self._used += count
            return slice(self._used - count, self._used)


class PagedTable(NamedTuple):
    """int64 values, which are 0 until they are set."""

    device: Device
    pool: _Pool
    on_host: HostArray  # The directory. It ends in a page of zeros.
    directory: Array

    @classmethod
    def of(cls, device: Device, values: HostArray) -> "PagedTable":
        count = -(-len(values) // PAGE)
        pool = _Pool(device, 2 * count + 1)
        pool.claim(count)
        pending_ids(device, device.upload(values)).fill(pool.pages.reshape(-1)[PAGE:])
        directory = np.append(np.arange(1, count + 1), 0).astype(np.int32)
        return cls(device, pool, directory, device.upload(directory))

    @property
    def values(self) -> Array:
        return self.pool.pages.reshape(-1)

    def with_values(self, positions: HostArray, values: HostArray) -> "PagedTable":
        """`positions` rise. A row of `values` goes to consecutive ones, within a page."""
        device, pool, pages = self.device, self.pool, positions >> PAGE_BITS
        is_first = np.ones(len(pages), bool)
        is_first[1:] = pages[1:] != pages[:-1]
        touched = pages[is_first]
        directory = np.zeros(max(len(self.on_host), int(pages[-1]) + 2), np.int32)
        directory[: len(self.on_host)] = self.on_host
        while not (fresh := pool.claim(len(touched))):
            live = np.flatnonzero(directory)
            old, pool = pool, _Pool(device, 2 * (len(live) + len(touched)) + PAGE)
            directory[live] = _copy_pages(device, old, directory[live], pool, pool.claim(len(live)))
        directory[touched] = _copy_pages(device, pool, directory[touched], pool, fresh)
        places = directory[pages].astype(np.int64) << PAGE_BITS | positions & (PAGE - 1)
        width = values.shape[1]
        put(
            device,
            device.upload(values),
            device.upload(places // width),
            pool.pages.reshape(-1, width),
        )
        return PagedTable(device, pool, directory, device.upload(directory))


def _copy_pages(device: Device, old: _Pool, pages: HostArray, new: _Pool, to: Any) -> HostArray:
    if len(pages):
        device.take(old.pages, device.upload(pages), new.pages[to])
    return np.arange(to.start, to.stop)
