"""Devices: where arrays live and kernels run."""

import logging

import numpy as np

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.devices.cuda import CudaDevice

log = logging.getLogger("graphtap")


class DeviceUnavailable(RuntimeError):
    """The device that was asked for cannot run a kernel."""


def _open_cuda(name: str) -> Device:
    import cupy

    return CudaDevice(name, cupy)


def open_device(name: str, threads: int) -> Device:
    """Open `cpu`, `cuda`, `cuda:N` or `auto`. A GPU counts only once a kernel has run on it."""
    if name != "cpu":
        try:
            device = _open_cuda("cuda" if name == "auto" else name)
            with device.working():
                reverse, out = device.upload(np.array([2, 1, 0])), device.empty((3, 1), np.int64)
                device.take(reverse.reshape(3, 1), reverse, out)
                if device.download(out).tolist() != [[0], [1], [2]]:
                    raise RuntimeError("a test kernel gave a wrong result")
            device.host = CpuDevice(threads)
            return device
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            if isinstance(error, ModuleNotFoundError):
                reason += "; install graphtap's cuda12 or cuda13 extra"
            if name != "auto":
                raise DeviceUnavailable(f"CUDA cannot be used ({reason}).") from error
            log.info("Using the CPU, since CUDA cannot be used (%s).", reason)
    return CpuDevice(threads)
