"""Real uvicorn processes on loopback."""

import importlib.util
import itertools
import json
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import httpx
import psutil
import pytest

import graphtap
from graphtap import embedded
from support import forking
from support.cli import GRAPHTAP

_numbers = itertools.count()


def needs_cupy():
    """Without importing it, which the emulator has to do."""
    if not importlib.util.find_spec("cupy"):
        pytest.skip("the emulated GPU needs the test-cuda extra")


def start(variant="cpu", **settings):
    """A local server. The variant is `cpu`, `cuda` or `emulated`.

    `-wide` gives it 64-bit ids, and `-small` an emulated GPU of 64 MiB. It is forked with its CPU
    kernels loaded, unless it is for a real GPU, so a test of starting calls `graphtap.local`.
    """
    if "emulated" in variant:
        needs_cupy()
    command = (sys.executable, "-P", str(Path(__file__).with_name("serve.py")), variant)
    is_child = "cuda" in variant or "failing" in variant  # Only a child's exit status is told.
    starter = subprocess if is_child else forking.IN_PLACE_OF_SUBPROCESS
    with mock.patch.multiple(embedded, SERVER_COMMAND=command, subprocess=starter):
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


@contextmanager
def serving(*options, port=0):
    command = [GRAPHTAP, "serve", f"--port={port}", "--device=cpu", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"https?://[\d.:]+", server.stderr.readline())[0]
            while "Ready" not in server.stderr.readline():
                assert server.poll() is None
            yield server, url
        finally:
            server.kill()


def begin(url, path, body, held_back=0, token=None):
    """Send a request by hand, perhaps without its last bytes, and return the connection."""
    connection, text = (
        socket.create_connection(("127.0.0.1", httpx.URL(url).port)),
        json.dumps(body),
    )
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    head += f"authorization: Bearer {token}\r\n" * bool(token)
    request = f"{head}content-length: {len(text)}\r\n\r\n{text}".encode()
    connection.sendall(request[: len(request) - held_back])
    return connection


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def behind_nginx(folder, urls, listen="", more=""):
    """examples/nginx.conf, with `more` in its server block. Gives its port."""
    port, upstreams = free_port(), "".join(f"server {url.removeprefix('http://')};" for url in urls)
    site = (Path(__file__).parents[2] / "examples/nginx.conf").read_text()
    site = site.replace("server replica:8470;", upstreams)
    site = site.replace("8480;", f"127.0.0.1:{port} {listen}; {more}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http "
        f"{{ access_log off; {folders} {site} }}"
    )
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "log"]) as nginx:
        try:
            eventually(psutil.Process(nginx.pid).net_connections)
            yield port
        finally:
            nginx.kill()


def is_idle(process):
    before = process.cpu_times().user
    time.sleep(0.3)
    return process.cpu_times().user - before < 0.03
