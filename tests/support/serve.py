"""The server, altered as only a test would: `serve.py VARIANT [OPTION ...]`."""

import errno
import os
import signal
import sys
from pathlib import Path

import numpy as np

from graphtap_kernels import warm_up
from graphtap_kernels.arrays import rows
from graphtap_kernels.graph import build
from graphtap_kernels.runtime import devices
from graphtap_server.__main__ import main
from graphtap_server.execution.service import Service

variant = sys.argv.pop(1)
if "emulated" in variant:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.emulator import EmulatedDevice

    devices._open_cuda = lambda name: EmulatedDevice(
        name, (64 if "small" in variant else 8192) << 20, os.environ.get("LONGEST_THREADS")
    )
if "failing" in variant:  # The card fails for good once it is told to, by a signal.
    from support.emulator import Card

    signal.signal(signal.SIGUSR1, lambda *_: setattr(Card(), "sticky", 700))
elif "emulated" in variant:  # It translates only the kernels that its tests use.
    warm_up.further = lambda device: ()
if "cuda" in variant and "NO_GPU_POOL" in os.environ:
    import cupy

    cupy.cuda.set_allocator(None)
if "shards" in variant:  # Each on an emulated GPU, and called directly in place of Ray.
    from support.local_cluster import LocalCluster

    Service._join_cluster = lambda service: LocalCluster(service.settings)
if "wide" in variant:  # As if the graph had more than 2^31 nodes and edges.
    for module in (build, rows, devices.cpu, devices.cuda):
        module.index_dtype = lambda count: np.dtype(np.int64)
if "full-disk" in variant:  # Until the file `room` appears in the working folder.
    from graphtap_server.catalog import files

    def save(file, arrays, save=files._save):
        if not Path("room").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return save(file, arrays)

    files._save = save
main()
