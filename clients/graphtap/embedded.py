"""A private server in a child process. It is the same server that `graphtap serve` runs."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from typing import Any

from graphtap.client import Client
from graphtap.protocol.errors import GraphtapError, Unavailable
from graphtap.transport.network import finish

SERVER_COMMAND = (sys.executable, "-P", "-m", "graphtap_server")


def server_command() -> tuple[str, ...]:
    if sys.platform == "win32":
        raise GraphtapError(
            "The server needs Linux or macOS. Run it in WSL, in Docker or on another machine, and "
            "name it in GRAPHTAP_URL or graphtap.connect(url)."
        )
    if importlib.util.find_spec("graphtap_server") is None:
        raise GraphtapError(
            "This is the SDK alone, with no server. Connect to one, or install the whole of "
            "graphtap."
        )
    return SERVER_COMMAND


def local(*, shared_memory: bool = True, cache_bytes: int | None = None, **settings: Any) -> Client:
    """Start a server on a free loopback port, and return a client once it is ready.

    `settings` are those of `graphtap serve`, such as `device="cpu"`. The server stops when the
    client is closed or this process ends. Its graphs go with it, unless you name a `data_dir`.
    """
    command = server_command()
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        settings = {"log_level": "warning", **settings}
        settings |= {"parent_socket": listener.fileno(), "parent_pid": os.getpid()}
        if "data_dir" not in settings:
            settings |= {"data_dir": tempfile.mkdtemp(prefix="graphtap-"), "temporary": True}
        token = settings.pop("token", os.environ.get("GRAPHTAP_TOKEN", ""))
        secrets = {"GRAPHTAP_TOKEN": token}  # Other users can see a command line.
        secrets["GRAPHTAP_READ_TOKEN"] = settings.pop("read_token", "")
        options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        server = subprocess.Popen(
            [*command, *options],
            stdin=subprocess.DEVNULL,
            env=os.environ | secrets,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C in a notebook is not meant for it.
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = Client(url, token=token, shared_memory=shared_memory, cache_bytes=cache_bytes)
    client._on_close = weakref.finalize(client, _stop, server, os.getpid(), settings)
    while server.poll() is None:
        try:
            finish(client.servers.check_ready())
            return client
        except Unavailable:
            time.sleep(0.02)
    raise Unavailable("The local server did not start; it has written the reason to stderr.")


def _stop(server: subprocess.Popen[bytes], parent: int, settings: dict[str, Any]) -> None:
    if os.getpid() == parent:
        server.terminate()
        try:
            server.wait(timeout=10)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
        if settings.get("temporary"):  # The server removes it, unless it was killed.
            shutil.rmtree(settings["data_dir"], ignore_errors=True)
