"""A real Ray cluster on loopback, with a token of its own. It contacts nobody."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil


class Cluster(NamedTuple):
    address: str
    head: psutil.Process

    def shards(self):
        """The processes of the shards' actors."""
        found = []
        for process in self.head.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith("ray::ShardHost")
        return found


@contextmanager
def running():
    """Servers that are started meanwhile inherit what they need to join it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this means loopback alone.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",  # It would still report that reporting is off.
    }
    with tempfile.TemporaryDirectory(prefix="ray") as home, mock.patch.dict(os.environ, settings):
        # Without this file, Ray asks cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", f"--temp-dir={home}", "--node-ip-address=127.0.0.1"]
        command += ["--include-dashboard=false", "--disable-usage-stats", "--num-cpus=1"]
        command += [
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--object-store-memory={2 << 30}",
        ]
        environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": cache, "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                yield Cluster(f"127.0.0.1:{port}", psutil.Process(head.pid))
            finally:
                for process in psutil.Process(head.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                head.kill()
