"""Long calls are cut so that they can be stopped, and come to the same."""

from contextlib import suppress

import numpy as np
import pytest

from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices import cpu, cpu_id_map
from graphtap_kernels.runtime.records import KEY_BITS, Ragged
from graphtap_kernels.sampling import hiding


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


@pytest.mark.parametrize("bound", [30, None], ids=["dense", "hashed"])
@pytest.mark.parametrize("steps", [1, 7, 1000])
def test_the_id_map_goes_on_where_it_was_also_after_a_stop(monkeypatch, bound, steps):
    class Impatient(Counting):
        def check(self):
            super().check()
            if self.checks > 3:
                raise stopping.Stopped

    monkeypatch.setattr(cpu_id_map, "STEPS_PER_CHECK", steps)
    device, rng = cpu.CpuDevice(), np.random.default_rng(0)
    known = [rng.permutation(30)[:size] for size in (3, 0, 0, 20, 5)]
    found = [rng.integers(0, 30, size) for size in (50, 0, 9, 40, 0)]
    given = ragged(known), ragged(found)
    positions = np.empty(99, np.int32)
    with suppress(stopping.Stopped), stopping.heeding(Impatient()):
        device.merge(*given, bound, positions)
    merged = device.merge(*given, bound, positions)
    assert_merged(known, found, merged, positions)


@pytest.mark.parametrize("seed", range(40))
def test_the_id_map_takes_keys_owner_by_owner_or_in_any_other_order(monkeypatch, seed):
    def in_runs(most):
        runs = rng.integers(0, [[[9]], [[6]]], (2, rng.integers(most + 1), rng.integers(30)))
        return (np.sort(runs[0] - 1) << KEY_BITS | runs[1]).ravel()

    rng, has_limits = np.random.default_rng(seed), seed % 4 == 0
    settings = {"STEPS_PER_CHECK": 7, "MAX_SMALL": 0, "MAX_OWNED": 30 if has_limits else 999}
    for name, value in settings.items():
        monkeypatch.setattr(cpu_id_map, name, value)
    known = [np.array([*dict.fromkeys(in_runs(20 if has_limits else 4))], int) for _ in range(5)]
    found = [in_runs(5 if has_limits else 4) for _ in known]
    positions = np.empty(sum(map(len, found)), np.int32)
    merged = cpu.CpuDevice().merge(ragged(known), ragged(found), None, positions)
    assert_merged(known, found, merged, positions)


def ragged(segments):
    return Ragged(np.concatenate(segments), offsets_of(np.array(list(map(len, segments)))))


def assert_merged(known, found, merged, positions):
    keys = [list(dict.fromkeys([*one, *other])) for one, other in zip(known, found, strict=True)]
    assert [own.tolist() for own in np.split(merged.values, merged.offsets[1:-1])] == keys
    assert positions.tolist() == [
        own.index(k) for own, new in zip(keys, found, strict=True) for k in new
    ]


def test_many_hidden_pairs_are_sorted_as_few_are(small, monkeypatch):
    monkeypatch.setattr(hiding, "MAX_SORTED_AT_ONCE", 10)
    keys = np.random.default_rng(0).integers(-1, 5, (3, 1000))
    assert np.array_equal(hiding._lexsort(small[0], *keys), np.lexsort(keys))
