"""Servers forked from a template process, which has paid for the imports and the kernels once."""

import json
import socket
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import psutil


@cache
def _template(python):
    """A connection to it. It ends when this process does, and its servers with it."""
    ours, theirs = socket.socketpair()
    with theirs:
        script = Path(__file__).with_name("template.py")
        return subprocess.Popen([python, "-P", script], stdin=theirs, start_new_session=True), ours


class Forked:
    """As much of `Popen` as `graphtap.local` uses."""

    def __init__(self, command, env, pass_fds, **_):
        python, _, *argv = command
        _, template = _template(python)
        order = json.dumps({"argv": argv, "env": env, "cwd": str(Path.cwd())})
        socket.send_fds(template, [order.encode()], [*pass_fds, 1, 2])
        pid = template.recv(32)
        assert pid, "the template has ended, and said why on stderr"
        self._process = psutil.Process(int(pid))

    def poll(self):
        return None if self._process.is_running() else 0

    def terminate(self):
        with suppress(psutil.NoSuchProcess):
            self._process.terminate()

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def wait(self, timeout=None):
        if psutil.wait_procs([self._process], timeout)[1]:
            raise subprocess.TimeoutExpired("the server", timeout)


IN_PLACE_OF_SUBPROCESS = SimpleNamespace(**vars(subprocess) | {"Popen": Forked})
