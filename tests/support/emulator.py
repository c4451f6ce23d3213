"""The CUDA device without a GPU.

Kernels are the CUDA that CuPy generates, built by g++ and run thread by thread in shuffled order,
with bounds checks. That proves types, indexing and independence of order, and nothing about races
or speed. It reaches into CuPy's private modules, which the product may not.
"""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from cupyx.jit import _compile, _cuda_types

from graphtap_kernels.runtime.devices.cuda import CudaDevice
from graphtap_kernels.runtime.portable import for_gpu
from support.card import Card, DeviceArray

PRELUDE = Path(__file__).with_suffix(".hpp").read_text()
LIBRARIES = Path(__file__).parents[2] / ".pytest_cache/emulator"
MAX_BLOCKS = 3  # So that threads have to stride.


def type_of(argument):
    if isinstance(argument, DeviceArray):
        assert argument.host.flags.c_contiguous, "kernels take contiguous arrays"
        return _cuda_types.CArray(argument.dtype, argument.ndim, True, True)
    assert type(argument) in (int, float, bool), f"a kernel was given a {type(argument)}"
    return _cuda_types.Scalar(type(argument))


def transpile(kernel, types):
    source = for_gpu(kernel.source)._func
    return _compile.transpile(source, ["__global__"], "numpy", types, _cuda_types.void)


@cache
def _build(kernel, types):
    cuda = transpile(kernel, types)
    arguments = ", ".join(f"*({kind}*)values[{i}]" for i, kind in enumerate(types))
    code = cuda.code.replace('#include "cupy/float16.cuh"', PRELUDE) + (
        '\nextern "C" int run(void** values, long long* order, int blocks, int x, int y) {'
        f" return run_threads([=] {{ {cuda.func_name}({arguments}); }}, order, blocks, x, y); }}"
    )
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
        return np.array([argument.host.ctypes.data, *argument.shape, 0])
    return np.array([argument])


class EmulatedDevice(CudaDevice):
    """The real CUDA device, with a model of CuPy behind it."""

    def __init__(self, name="cuda", memory=8 << 30):
        self.card = Card(memory)
        super().__init__(name, self.card.cupy())
        self._rng = np.random.default_rng(0)
        self.launched = set()

    def _run(self, kernel, blocks, block, arguments):
        types = tuple(map(type_of, arguments))
        self.launched.add((kernel, types))
        self.card.work_on(*[each for each in arguments if isinstance(each, DeviceArray)])
        blocks = min(blocks, MAX_BLOCKS)
        order = self._rng.permutation(blocks * block[0] * block[1])
        values = [_pack(argument) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values])
        addresses = [ctypes.c_void_p(array.ctypes.data) for array in (pointers, order)]
        if _build(kernel, types)(*addresses, blocks, *block):
            raise IndexError(f"{kernel.name} went out of bounds")
