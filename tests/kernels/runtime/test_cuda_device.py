"""The CUDA device's dealings with CuPy, and that the emulator's own checks can fail."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.runtime.errors import DeviceFault
from graphtap_kernels.runtime.row_copy import copy_items
from support.emulator import EmulatedDevice
from support.servers import needs_cupy

ILLEGAL_ADDRESS = 700


@pytest.fixture
def gpu():
    needs_cupy()
    gc.collect()  # The memory pool is the process's.
    yield (device := EmulatedDevice())
    device.card.sticky = 0


def in_a_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def test_memory_that_a_thread_has_used_serves_the_next(gpu):
    def work():
        with gpu.working():
            gpu.zeros(1 << 20, np.int64)
        return gpu.card.used

    assert len({in_a_thread(work) for _ in range(4)}) == 1


def test_an_array_over_two_gibibytes_needs_no_other_kernel(gpu):
    with gpu.working():
        index = gpu.upload(np.array([0, 1]))
        take(gpu, gpu.upload(np.arange(2, dtype=np.int8)), index)
        compiled, huge = len(gpu._functions), gpu.zeros(2**31 + 9, np.int8)
        huge[-1:].set(np.array([5], np.int8))
        found = gpu.download(take(gpu, huge, gpu.upload(np.array([2**31 + 8, 0]))))
    del huge
    gpu.release()
    assert (found.tolist(), len(gpu._functions)) == ([5, 0], compiled)


def test_an_error_that_stays_is_a_fault_and_one_that_passes_is_not(gpu):
    with pytest.raises(RuntimeError, match="700"), gpu.working():
        gpu.launch(copy_items, 3, gpu.zeros(2, np.int64), gpu.zeros(3, np.int64))
    assert gpu.fault is None
    gpu.card.sticky = ILLEGAL_ADDRESS
    with pytest.raises(DeviceFault, match="only a restart"), gpu.working():
        gpu.zeros(1, np.int64)
    assert "700" in gpu.fault


def test_an_array_with_gaps_is_refused(gpu):
    with pytest.raises(TypeError, match="contiguous"), gpu.working():
        gpu.launch(copy_items, 2, gpu.zeros(4, np.int64)[::2], gpu.zeros(2, np.int64))


def test_the_emulator_notices_an_array_that_changes_streams_too_soon(gpu):
    def copy():
        with gpu.working():
            gpu.launch(copy_items, 2, values, gpu.empty(2, np.int64))

    with gpu.working():
        values = gpu.zeros(2, np.int64)
        with pytest.raises(AssertionError, match="another stream"):
            in_a_thread(copy)
        gpu.finish()
        in_a_thread(copy)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64, np.complex128])
def test_rows_of_any_width_and_alignment_are_gathered(gpu, dtype):
    index = np.array([4, 0, 4, 2])
    for width in (1, 2, 3, 4, 6, 8, 16, 100, 1500):
        flat = np.random.default_rng(width).integers(0, 99, 1 + 5 * width).astype(dtype)
        for own in (slice(1, None), slice(-1)):
            with gpu.working():
                table = gpu.upload(flat)[own].reshape(5, width)
                found = gpu.download(take(gpu, table, gpu.upload(index)))
            np.testing.assert_array_equal(found, flat[own].reshape(5, width)[index])
