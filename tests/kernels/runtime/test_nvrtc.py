"""Every kernel compiles to machine code for an H100, with CuPy's own headers."""

import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

cupy = pytest.importorskip("cupy", reason="compiling for the GPU needs the test-cuda extra")
from cupy.cuda.compiler import _NVRTCProgram  # noqa: E402
from cupyx.jit import _cuda_types  # noqa: E402

import graphtap_kernels  # noqa: E402
from graphtap.protocol.arrays import DTYPE_NAMES, dtype_of  # noqa: E402
from graphtap_kernels import warm_up  # noqa: E402
from graphtap_kernels.arrays.floats import convert  # noqa: E402
from graphtap_kernels.runtime.devices import cuda  # noqa: E402
from graphtap_kernels.runtime.portable import KERNELS  # noqa: E402
from graphtap_kernels.segments.reduce import reduce_segments  # noqa: E402
from graphtap_kernels.segments.topk import topk_segments  # noqa: E402
from support.emulator import EmulatedDevice, transpile  # noqa: E402


def _use_column(device, dtype):
    """The kernels that are typed by a column's own dtype."""
    table, offsets = device.upload(np.ones((2, 1), dtype)), np.array([0, 2])
    if dtype.kind != "c":
        device.compute(topk_segments(device, table, offsets, 1, None, True)[0])
        convert(device, table, np.dtype(np.float64))
        convert(device, table, np.dtype(np.float32))
        if dtype != np.uint64:
            device.compute(reduce_segments(device, table, offsets, "sum"))


@pytest.fixture(scope="module")
def launched():
    device = EmulatedDevice()
    with pytest.MonkeyPatch.context() as patch, device.working():
        for edge_dtype in (np.int32, np.int64):
            patch.setattr(cuda, "index_dtype", lambda count, dtype=edge_dtype: np.dtype(dtype))
            for id_dtype in {np.int32, edge_dtype}:
                steps = [*warm_up.essential(device, id_dtype)]
                steps += warm_up.further(device, id_dtype, np.float32)
                steps += warm_up.further(device, id_dtype, np.float64)
                for _, step in steps:
                    step()
        for dtype in map(dtype_of, DTYPE_NAMES):
            _use_column(device, dtype)
    return sorted(device.launched, key=lambda launch: (launch[0].name, list(map(str, launch[1]))))


def test_the_warm_up_reaches_every_kernel(launched):
    for module in pkgutil.walk_packages(graphtap_kernels.__path__, "graphtap_kernels."):
        importlib.import_module(module.name)
    assert {kernel.name for kernel in KERNELS} == {kernel.name for kernel, _ in launched}


def _indexed_in(bits, kind):
    if isinstance(kind, _cuda_types.CArray):
        return _cuda_types.CArray(kind.dtype, kind._ndim, True, bits == 32)
    return kind


@pytest.mark.parametrize("bits", [32, 64])  # CuPy indexes an array past 2 GB in 64 bits.
def test_every_kernel_compiles_without_spills(launched, bits):
    import nvidia

    units = [transpile(k, tuple(_indexed_in(bits, t) for t in types)) for k, types in launched]
    include = '#include "cupy/float16.cuh"'
    code = f"#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n{include}\n" + "".join(
        f"namespace unit{i} {{{unit.code.replace(include, '')}\n}}\n"
        for i, unit in enumerate(units)
    )
    headers = Path(cupy.__file__).parent / "_core/include"
    folders = [headers, *(headers / "cupy/_cccl").iterdir()]
    folders += [found for root in nvidia.__path__ for found in Path(root).glob("*/include")]
    options = [*units[0].options, *(f"-I{folder}" for folder in folders), "-arch=sm_90"]
    options += ["--device-as-default-execution-space", "--ptxas-options=-v"]
    program = _NVRTCProgram(code, "kernels.cu", method="cubin")
    program.compile(tuple(options))
    report = cupy.cuda.nvrtc.getProgramLog(program.ptr)
    assert report.count("Compiling entry function") == len(units)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
