"""Every kernel compiles to machine code for an H100."""

import importlib
import io
import pkgutil
import re

import numpy as np
import pytest

import graphtap_kernels
from graphtap.protocol.arrays import DTYPE_NAMES, dtype_of
from graphtap_kernels import warm_up
from graphtap_kernels.arrays.floats import cast_rows, convert
from graphtap_kernels.runtime.devices import cuda, cuda_compiler
from graphtap_kernels.runtime.portable import KERNELS
from graphtap_kernels.segments.reduce import reduce_segments
from graphtap_kernels.segments.topk import topk_segments
from support.emulator import EmulatedDevice
from support.servers import needs_cupy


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
    needs_cupy()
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
    return list(device._functions)


def test_the_warm_up_reaches_every_kernel(launched):
    for module in pkgutil.walk_packages(graphtap_kernels.__path__, "graphtap_kernels."):
        importlib.import_module(module.name)
    assert {kernel.name for kernel in KERNELS} == {kernel.name for kernel, _ in launched}


def test_every_kernel_compiles_without_spills(launched):
    for kernel, signature in launched:
        source, log = cuda_compiler.cuda_source(kernel, signature), io.StringIO()
        cubin = cuda_compiler.machine_code(source, "90", "--ptxas-options=-v", log=log)
        assert kernel.name.encode() in cubin
        assert set(re.findall(r"(\d+) bytes spill", log.getvalue())) == {"0"}, kernel.name


def test_subnormals_are_not_flushed_to_zero(launched):
    narrowing = next(s for k, s in launched if k.name == "cast_rows" and s[2][0] == np.float64)
    source = cuda_compiler.cuda_source(cast_rows, narrowing)
    own, kept, flushed = (
        cuda_compiler.machine_code(source, "90", *options)
        for options in ([], ["--ftz=false"], ["--ftz=true"])
    )
    assert own == kept != flushed
