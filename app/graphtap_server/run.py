"""Running the app under uvicorn."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sys
import threading
import time

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from graphtap_kernels.devices import DeviceUnavailable
from graphtap_server.app import create_app
from graphtap_server.gate import is_loopback
from graphtap_server.service import Service
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")


def reuse_freed_memory() -> None:
    """glibc hands large blocks straight back to the kernel, so each request would fault anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)
        mallopt(arena_max, 1)  # A thread's own arena is unmapped whenever it empties.


def _protocol(stall_seconds: float) -> type[HttpToolsProtocol]:
    class CutsOffStalledReaders(HttpToolsProtocol):
        """A reply that is not being read would hold its buffer for ever."""

        _stall: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            transport.set_write_buffer_limits(0)  # Pause as soon as anything is left unsent.

        def pause_writing(self) -> None:
            super().pause_writing()
            self._stall = self.loop.call_later(stall_seconds, self.transport.abort)

        def resume_writing(self) -> None:
            super().resume_writing()
            if self._stall:
                self._stall.cancel()

    return CutsOffStalledReaders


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
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(settings.log_level.upper())
    reuse_freed_memory()
    is_exposed = settings.parent_socket is None and not is_loopback(settings.host)
    if is_exposed and not (settings.token or settings.allow_anonymous):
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
    log.info("Listening on http://%s:%d", *listener.getsockname()[:2])
    config = uvicorn.Config(
        create_app(service),
        http=_protocol(settings.stall_seconds),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )
    gc.freeze()  # Else each full collection walks all of Numba and FastAPI, holding the GIL.
    uvicorn.Server(config).run([listener])
