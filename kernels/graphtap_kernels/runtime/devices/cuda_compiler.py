"""From a kernel's Python to machine code for a card. This alone uses CuPy's internals.

`cupyx.jit` writes the CUDA. Its own way to compile and launch that would flush subnormals to zero,
compile again for an array over 2 GiB, and work out the types anew at every launch.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphtap_kernels.runtime.portable import Kernel, for_gpu

PRELUDE = Path(__file__).with_name("cuda_prelude.cuh").read_text()
SCALARS = frozenset({int, float, bool})

# For each argument: a scalar's type, or an array's dtype, axes and whether it is contiguous.
Signature = tuple[type | tuple[np.dtype[Any], int, bool], ...]

_transpiling = threading.Lock()  # CuPy numbers the helpers with one counter.


def signature_of(arguments: Sequence[Any]) -> Signature:
    return tuple(
        [
            type(each) if type(each) in SCALARS else (each.dtype, each.ndim, each._c_contiguous)
            for each in arguments
        ]
    )


def cuda_source(kernel: Kernel, signature: Signature) -> str:
    from cupyx.jit import _compile, _cuda_types

    if not all(each[2] for each in signature if isinstance(each, tuple)):
        raise TypeError(f"{kernel.name} takes contiguous arrays, not {signature}.")
    types = [
        _cuda_types.CArray(*each, False) if isinstance(each, tuple) else _cuda_types.Scalar(each)
        for each in signature
    ]
    with _transpiling:
        source, entry = for_gpu(kernel.source)._func, ['extern "C"', "__global__"]
        code: str = _compile.transpile(source, entry, "numpy", tuple(types), _cuda_types.void).code
    return code.replace('#include "cupy/float16.cuh"', PRELUDE)


def machine_code(source: str, capability: str, *options: str, log: Any = None) -> bytes:
    from cupy.cuda.compiler import _NVRTCProgram

    options = "--std=c++17", f"-arch=sm_{capability}", *options
    return bytes(_NVRTCProgram(source, "kernel.cu", method="cubin").compile(options, log)[0])


def load(kernel: Kernel, signature: Signature) -> Any:
    """On the current card. The result is called with a grid, a block and the arguments."""
    import cupy

    module = cupy.cuda.Module()
    module.load(machine_code(cuda_source(kernel, signature), cupy.cuda.Device().compute_capability))
    return module.get_function(kernel.name)
