"""Real uvicorn processes on loopback."""

import itertools
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

import graphtap

_numbers = itertools.count()


def start(variant="cpu", **settings):
    """A local server. The variant is `cpu`, `cuda` or `emulated`.

    `-wide` gives it 64-bit ids, and `-small` an emulated GPU of 64 MiB.
    """
    if "emulated" in variant:
        pytest.importorskip("cupy", reason="the emulated GPU needs the test-cuda extra")
    command = (sys.executable, "-P", str(Path(__file__).with_name("serve.py")), variant)
    with mock.patch("graphtap.embedded.SERVER_COMMAND", command):
        return graphtap.local(**{"device": "cpu" if "cpu" in variant else "cuda"} | settings)


def fresh_name():
    return f"g{next(_numbers)}"


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
