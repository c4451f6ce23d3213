"""A model of a GPU as CuPy shows it: its memory, its streams and its copies.

It counts what a request costs, and is strict where hardware would only be wrong now and then. A
copy that does not block arrives when its stream is waited for, and an array may not pass to another
stream before its own has been.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

_NUMPY_LIKE = [
    "zeros",
    "arange",
    "cumsum",
    "argsort",
    "searchsorted",
    "matmul",
    "ascontiguousarray",
]


class _Block:
    """An allocation, and the place in a stream where it was made."""

    def __init__(self, card, size):
        if card.used + size > card.memory:
            raise MemoryError("out of emulated GPU memory")
        self.card, self.stream = card, card.stream
        self.made_at = self.stream.enqueue()
        card.used += size
        card.cached = max(card.cached - size, 0)
        weakref.finalize(self, card.free, size)


class DeviceArray:
    """Allows only what is cheap and safe on a CuPy array; it never passes for a NumPy one."""

    def __init__(self, host, block):
        assert isinstance(host, np.ndarray), "reading one item would be a hidden synchronisation"
        self.host, self.block = host, block
        self.shape, self.dtype, self.ndim = host.shape, host.dtype, host.ndim
        self.size, self.nbytes = host.size, host.nbytes
        self.data = SimpleNamespace(ptr=host.ctypes.data)
        self._c_contiguous = host.flags.c_contiguous

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was used on the host")

    def __len__(self):
        return len(self.host)

    def __getitem__(self, index):
        if isinstance(index, int | slice):
            return DeviceArray(self.host[index], self.block)
        return self.block.card.compute(np.ndarray.__getitem__, self, index)

    @property
    def T(self):
        return DeviceArray(self.host.T, self.block)

    def reshape(self, *shape):
        return DeviceArray(self.host.reshape(*shape), self.block)

    def view(self, dtype):
        return DeviceArray(self.host.view(dtype), self.block)

    def astype(self, dtype, copy=True):
        if not copy and dtype == self.dtype:
            return self
        return self.block.card.compute(np.ndarray.astype, self, dtype)

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        self.block.card.counts["bytes in"] += array.nbytes
        self.host[...] = array

    def get(self, stream=None, out=None, blocking=True):
        card = self.block.card
        stream, out = stream or card.stream, np.empty_like(self.host) if out is None else out
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        stream.check(self)
        card.counts["bytes out"] += out.nbytes
        card.counts["pinned bytes out"] += out.nbytes * card.is_pinned(out)
        stream.enqueue()
        stream.copies.append((weakref.ref(self.block), self.host, out))
        if blocking:
            stream.synchronize()
        return out


class Stream:
    def __init__(self, card, non_blocking):
        assert non_blocking, "it would take turns with the default stream"
        self.card, self.queued, self.finished, self.copies = card, 0, 0, []
        self._awaited = weakref.WeakKeyDictionary()

    def __enter__(self):
        self.card.current.streams = [*getattr(self.card.current, "streams", []), self]

    def __exit__(self, *_):
        self.card.current.streams.pop()

    def enqueue(self):
        self.queued += 1
        return self.queued

    def check(self, array):
        maker = array.block.stream
        ready = max(maker.finished, self._awaited.get(maker, 0))
        assert maker is self or array.block.made_at <= ready, "another stream may still write it"

    @property
    def done(self):
        return self.finished == self.queued

    def record(self):
        return self, self.queued

    def wait_event(self, event):
        self._awaited[event[0]] = event[1]

    def synchronize(self):
        self.card.counts["waits"] += 1
        self.finished = self.queued
        for stream, position in self._awaited.items():
            stream.finished = max(stream.finished, position)
        for block, source, out in self.copies:
            assert block(), "an array was freed while it was being copied"
            out[...] = source
        self.copies.clear()


class Card:
    def __init__(self, memory):
        self.memory, self.used, self.cached = memory, 0, 0
        self.counts, self.current, self.pinned = Counter(), threading.local(), {}

    @property
    def stream(self):
        streams = getattr(self.current, "streams", None)
        assert streams, "the GPU was used outside `working`"
        return streams[-1]

    def free(self, size):
        self.used -= size
        self.cached += size

    def is_pinned(self, array):
        return any(0 <= array.ctypes.data - at < size for at, size in self.pinned.copy().items())

    def work_on(self, *arrays):
        self.counts["launches"] += 1
        self.stream.enqueue()
        for array in arrays:
            self.stream.check(array)

    def compute(self, function, *arguments, out=None, **options):
        self.work_on(*[each for each in arguments if isinstance(each, DeviceArray)])
        hosts = [a if isinstance(a, int | tuple | type | np.dtype) else a.host for a in arguments]
        if out is not None:
            return function(*hosts, **options, out=out.host)
        result = function(*hosts, **options)
        return DeviceArray(result, _Block(self, result.nbytes))

    def _empty(self, shape, dtype):
        block = _Block(self, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        junk = np.empty(shape, dtype)
        junk.reshape(-1).view(np.uint8)[:] = 0x7B
        return DeviceArray(junk, block)

    def _array(self, host):
        array = self._empty(host.shape, host.dtype)
        array.set(host)
        return array

    @contextmanager
    def _device(self, number):
        yield SimpleNamespace(mem_info=(self.memory - self.used - self.cached, self.memory))

    def cupy(self):
        """The part of the module `cupy` that the CUDA device uses."""
        pool = SimpleNamespace(
            free_bytes=lambda: self.cached, free_all_blocks=lambda: setattr(self, "cached", 0)
        )
        runtime = SimpleNamespace(
            getDeviceCount=lambda: 2,
            hostRegister=lambda at, size, flags: self.pinned.__setitem__(at, size),
            hostUnregister=self.pinned.pop,
        )
        return SimpleNamespace(
            **{name: partial(self.compute, getattr(np, name)) for name in _NUMPY_LIKE},
            concatenate=lambda arrays: self.compute(lambda *each: np.concatenate(each), *arrays),
            empty=self._empty,
            array=self._array,
            get_default_memory_pool=lambda: pool,
            cuda=SimpleNamespace(
                Device=self._device, Stream=partial(Stream, self), runtime=runtime
            ),
        )
