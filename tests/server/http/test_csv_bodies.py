"""A `text/csv` body keeps to the server's memory, and is read alike on every system."""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import httpx
import pytest

from graphtap_server.http import csv_upload
from support import servers
from support.servers import eventually

MB = 1 << 20


@pytest.fixture(scope="module")
def small():
    with servers.start(memory_bytes=1, max_request_bytes=128 * MB) as client:
        eventually(lambda: client.status().warm, 600)
        yield client


def put(client, content):
    url, headers = f"{client.url}/v1/graphs/sent", {"content-type": "text/csv"}
    return httpx.put(url, content=content, headers=headers, trust_env=False, timeout=600)


@pytest.mark.slow
def test_a_large_body_is_not_held_in_memory(small):
    status = Path(f"/proc/{small.status().pid}/status")
    rows = "".join(f"{n:a>200},{n + 1:a>200}\n" for n in range(2500)).encode()  # A megabyte.
    held = []
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(put, small, iter([b"src,dst\n", *[rows] * 1500]))
        while wait([reply], 0.01).not_done:
            held.append(int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]) << 10)
    assert reply.result().json()["num_edges"] == 2500 * 1500
    assert max(held) - held[0] < 750 * MB  # Mostly buffers, whatever the size.


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [
        lambda: (b"a" * MB for _ in range(20)),
        lambda: (b"hub,%01000dx\n" % n for n in range(60_000)),
        lambda: (b"hub,%0100dx\n" % n for n in range(600_000)),
    ],
    ids=["one line", "long keys", "many keys"],
)
def test_what_cannot_go_to_disk_is_refused_by_name(small, rows):
    reply = put(small, b"src,dst\n" + b"".join(rows()))
    assert (reply.status_code, "max_request_bytes" in reply.text) == (413, True)


def test_without_linuxs_dev_fd_a_body_gets_a_real_name_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with tempfile.TemporaryFile() as file:
        file.write(b"ann,bob\n")
        with csv_upload._named(file, tmp_path) as path:
            assert Path(path).is_relative_to(tmp_path)
            assert Path(path).read_bytes() == b"ann,bob\n"
    assert not list(tmp_path.iterdir())
