"""Imports the server and loads its kernels, then forks for each order from `forking.py`."""

import fcntl
import gc
import json
import os
import runpy
import signal
import socket
import sys
from pathlib import Path
from unittest import mock

from numba.core.dispatcher import Dispatcher

import graphtap_server.run  # noqa: F401
from graphtap_kernels import warm_up
from graphtap_kernels.runtime.devices.cpu import CpuDevice


def compile_once(function, signature, compile=Dispatcher.compile):
    """While another template compiles this kernel, wait, and then find it in the cache."""
    if not (folder := function.stats.cache_path):
        return compile(function, signature)
    with Path(folder, f"{function.__module__}.{function.__name__}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return compile(function, signature)


@mock.patch.object(Dispatcher, "compile", compile_once)
def load_kernels():
    """Each of pytest's workers begins at another step, so that they share a first compilation."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    device = CpuDevice()
    steps = [*warm_up.essential(device), *warm_up.further(device)]
    first = len(steps) * worker // workers
    for _, step in steps[first:] + steps[:first]:
        step()


def become_server(order, listener, stdout, stderr):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, fd in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(fd, number)
        os.close(fd)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    sys.argv = [*order["argv"], f"--parent-socket={listener}", f"--parent-pid={os.getppid()}"]
    runpy.run_path(sys.argv[0])
    sys.exit()


load_kernels()
gc.freeze()  # A collection would copy every page.
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No zombies.
orders = socket.socket(fileno=0)
while (received := socket.recv_fds(orders, 1 << 20, 3))[0]:
    order, fds, *_ = received
    if not (pid := os.fork()):
        become_server(json.loads(order), *fds)
    orders.sendall(b"%d" % pid)
    for fd in fds:
        os.close(fd)
