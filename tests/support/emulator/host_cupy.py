"""The real CuPy, on the host: driver.cpp is its driver, and NumPy stands in for its libraries."""

import ctypes
import os
import sys
from functools import cache

import numpy as np

from support.emulator import building

SERVED_BY = {  # Any other call goes to its namesake in the driver, or fails with status 801.
    "nothing": ["cudaGetLastError", "cudaStreamDestroy", "cuModuleUnload"],
    "cudaGetErrorName": ["cudaGetErrorString"],
    "cuGetErrorName": ["cuGetErrorString"],
    "cudaDriverGetVersion": ["cudaRuntimeGetVersion"],
    "cudaStreamCreateWithFlags": ["cudaStreamCreateWithPriority"],
}


@cache
def driver():
    source = (building.HERE / "driver.cpp").read_text()
    library, pointer = ctypes.CDLL(building.build(source, ".so", "-shared")), ctypes.c_void_p
    library.note_array.argtypes, library.check_order.argtypes = [pointer] * 3, [pointer] * 2
    return library


def _replace_driver():
    """When it is imported, CuPy takes its CUDA calls from the tables that cuda.bindings exports."""
    from cuda.bindings import cydriver, cyruntime

    kind = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    repoint = kind(("PyCapsule_SetPointer", ctypes.pythonapi))
    aliases = {call: own for own, calls in SERVED_BY.items() for call in calls}
    for name, capsule in (cydriver.__pyx_capi__ | cyruntime.__pyx_capi__).items():
        if name.startswith("cu"):
            function = getattr(driver(), aliases.get(name, name), driver().absent)
            repoint(capsule, ctypes.cast(function, ctypes.c_void_p))


def _at(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))


def _scan(array, operation):
    """CUB's inclusive sum, in place."""
    values = _at(array.data.ptr, array.shape, array.dtype)
    np.cumsum(values, out=values)
    return array


def _argsort(dtype, order, keys, scratch, shape, *_, **__):
    """Thrust's stable sort."""
    _at(order, shape, np.int64)[...] = np.argsort(_at(keys, shape, dtype), kind="stable")


@cache
def load():
    assert "cupy" not in sys.modules, "CuPy has already looked for a real driver"
    _replace_driver()
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # Keeps these modules out of CuPy's cache of cubins.
    import cupy
    from cupy.cuda import compiler, cub, thrust

    def allocate(size):
        memory = cupy.get_default_memory_pool().malloc(size)
        driver().note_array(memory.ptr, size, cupy.cuda.get_current_stream().ptr)
        return memory

    cupy.cuda.set_allocator(allocate)
    compiler._compile_using_nvrtc_no_warning = building.cupys_module
    cub.cub_scan, thrust.argsort = _scan, _argsort
    cupy.matmul = lambda a, b: cupy.array(np.matmul(a.get(), b.get()))
    return cupy
