"""The CUDA device without a GPU: the real CuPy, on a driver that runs on the host.

Kernels are the CUDA that CuPy generates, built by g++ and run thread by thread in shuffled order,
with bounds checks. That proves types, indexing, independence of order and CuPy's host side. It
proves nothing about races, speed, CUB, Thrust or cuBLAS.
"""

import ctypes
import json
from collections import Counter
from pathlib import Path

from graphtap_kernels.runtime.devices.cuda import CudaDevice
from graphtap_kernels.runtime.devices.cuda_compiler import cuda_source
from support.emulator import building, host_cupy

COUNTS = ["launches", "waits", "bytes_in", "bytes_out", "pinned_bytes_out"]


class Card:
    """The driver's variables. There is one card's worth in a process."""

    def __getattr__(self, name):
        return ctypes.c_long.in_dll(host_cupy.driver(), name).value

    def __setattr__(self, name, value):
        ctypes.c_long.in_dll(host_cupy.driver(), name).value = value

    def counts(self):
        return Counter({name: getattr(self, name) for name in COUNTS})


class EmulatedDevice(CudaDevice):
    max_blocks = 3  # So that threads have to stride.

    def __init__(self, name="cuda", memory=8 << 30, threads_log=None):
        """`threads_log` is a file for each launch's kernel, and the steps of its longest thread."""
        self.card, self._threads_log = Card(), threads_log
        if threads_log:
            self.max_blocks = CudaDevice.max_blocks
        self.card.capacity = memory
        super().__init__(name, host_cupy.load())
        self.pool = self._cupy.get_default_memory_pool()

    def _load(self, kernel, signature):
        cuda, check_order = self._cupy.cuda, host_cupy.driver().check_order
        (module := cuda.Module()).load(building.our_module(cuda_source(kernel, signature)))
        function = module.get_function(kernel.name)

        def launch(grid, block, arguments):
            stream = cuda.get_current_stream().ptr
            assert stream, "the GPU was used outside `working`"
            for array in (each for each in arguments if getattr(each, "size", 0)):
                assert not check_order(array.data.ptr, stream), "another stream may still write it"
            self.card.longest_thread = 0
            try:
                function(grid, block, arguments)
            except RuntimeError as error:
                error.add_note(f"In {kernel.name}; status 700 is an index out of bounds.")
                raise
            if self._threads_log:
                with Path(self._threads_log).open("a") as log:
                    print(json.dumps([kernel.name, self.card.longest_thread]), file=log)

        return launch
