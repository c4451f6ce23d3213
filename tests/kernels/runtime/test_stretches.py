"""Long calls are cut so that they can be stopped, and come to the same."""

import numpy as np
import pytest

from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices import cpu


class Counting(stopping.Watch):
    checks = 0

    def check(self):
        self.checks += 1


@pytest.fixture(params=[1, 3], ids=["alone", "shared"])
def small(request, monkeypatch):
    limits = {
        "STEPS_PER_CHECK": 999,
        "STEPS_PER_PIECE": 50,
        "PRODUCTS_PER_CHECK": 999,
        "LONG_ROW": 64,
    }
    for name, value in limits.items():
        monkeypatch.setattr(cpu, name, value)
    with stopping.heeding(watch := Counting()):
        yield cpu.CpuDevice(request.param), watch


def test_long_rows_are_sorted_in_parts(small):
    (device, watch), sizes = small, np.array([0, 64, 65, 0, 3, 128, 129, 1000, 5000, 0])
    keys, rows = np.random.default_rng(0).integers(0, 50, sizes.sum()), np.arange(10).repeat(sizes)
    assert np.array_equal(device.sort_rows(offsets_of(sizes), keys), np.lexsort([keys, rows]))
    assert watch.checks > 30


def test_a_large_product_is_made_in_parts(small):
    (device, watch), (a, b) = small, np.random.default_rng(0).random((2, 100, 100))
    assert np.allclose(device.matmul(a, b, transpose_a=True), a.T @ b)
    assert watch.checks > 5
