"""The CUDA device without a GPU.

Kernels are the CUDA that CuPy generates, built by g++ and run thread by thread in shuffled order,
with bounds checks. That proves types, indexing and independence of order, and nothing about races
or speed.
"""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from graphtap_kernels.runtime.devices.cuda import CudaDevice
from graphtap_kernels.runtime.devices.cuda_compiler import cuda_source
from support.card import Card, DeviceArray

PRELUDE = Path(__file__).with_suffix(".hpp").read_text()
LIBRARIES = Path(__file__).parents[2] / ".pytest_cache/emulator"
MAX_BLOCKS = 3  # So that threads have to stride.


@cache
def _build(kernel, signature):
    code = f"""{PRELUDE}{cuda_source(kernel, signature)}
    extern "C" int run(void** values, long long* order, int blocks, int x, int y) {{
      return run_threads({kernel.name}, values, order, blocks, x, y);
    }}"""
    library = LIBRARIES / f"{kernel.name}-{hashlib.sha256(code.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        LIBRARIES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=LIBRARIES) as folder:
            command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-xc++", "-", "-o", "built"]
            subprocess.run(command, input=code, text=True, check=True, cwd=folder)
            os.replace(Path(folder, "built"), library)  # noqa: PTH105
    return ctypes.CDLL(library).run


def _pack(argument):
    if isinstance(argument, DeviceArray):
        return np.array([argument.host.ctypes.data, argument.size, *argument.shape * 2])
    return np.array([argument])


class EmulatedDevice(CudaDevice):
    """The real CUDA device, with a model of CuPy behind it."""

    def __init__(self, name="cuda", memory=8 << 30):
        self.card = Card(memory)
        super().__init__(name, self.card.cupy())
        self._rng = np.random.default_rng(0)

    def _load(self, kernel, signature):
        return partial(self._run, kernel, _build(kernel, signature))

    def _run(self, kernel, run, grid, block, arguments):
        self.card.work_on(*[each for each in arguments if isinstance(each, DeviceArray)])
        blocks = min(*grid, MAX_BLOCKS)
        order = self._rng.permutation(blocks * block[0] * block[1])
        values = [_pack(argument) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values])
        addresses = [ctypes.c_void_p(array.ctypes.data) for array in (pointers, order)]
        if run(*addresses, blocks, *block):
            raise IndexError(f"{kernel.name} went out of bounds")
