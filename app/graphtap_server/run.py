"""Running the app under uvicorn."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from functools import partial

import uvicorn

from graphtap_kernels.runtime.devices import DeviceUnavailable
from graphtap_server.allocator import collect_less, reuse_freed_memory
from graphtap_server.app import create_app
from graphtap_server.catalog import tokens
from graphtap_server.execution.service import Service
from graphtap_server.http.connection import Connection
from graphtap_server.http.gate import is_loopback
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")


def _listen(settings: Settings) -> socket.socket:
    if settings.parent_socket is not None:
        threading.Thread(target=_stop_with, args=[settings.parent_pid], daemon=True).start()
        return socket.socket(fileno=settings.parent_socket)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    return socket.create_server((settings.host, settings.port), family=family)


def _stop_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def run(settings: Settings) -> None:
    reuse_freed_memory()
    is_exposed = settings.parent_socket is None and not is_loopback(settings.host)
    has_tokens = settings.token or settings.read_token or tokens.file_of(settings).exists()
    if is_exposed and not (has_tokens or settings.allow_anonymous):
        sys.exit(f"Listening on {settings.host} needs GRAPHTAP_TOKEN, or --allow-anonymous=true.")
    try:
        listener = _listen(settings)
    except OSError as error:
        sys.exit(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.")
    try:
        service = Service(settings)
    except DeviceUnavailable as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot keep graphs in {settings.data_dir}: {error.strerror}. See --data-dir.")
    log.info(
        "Listening on %s://%s:%d",
        "https" if settings.tls_cert else "http",
        *listener.getsockname()[:2],
    )
    config = uvicorn.Config(
        create_app(service),
        http=partial(Connection, settings.stall_seconds),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.shutdown_seconds,  # type: ignore[arg-type]
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    collect_less()
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it is done.
        signal.signal(stop, lambda *_: os._exit(0))  # A compiler thread may still be running.
    uvicorn.Server(config).run([listener])
