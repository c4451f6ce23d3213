"""The SDK's HTTP, through a proxy that misbehaves as told, and through nginx with TLS."""

import re
import shutil
import socket
import socketserver
import threading
import time
from contextlib import suppress

import httpx
import numpy as np
import pytest

import graphtap
from benchmarks.metrics import metric
from graphtap.transport import connection
from support import certificates, servers
from support.graphs import ENDLESS, create, loops
from support.servers import eventually, fresh_name


def read_message(file):
    head = b"".join(iter(lambda: file.readline() or b"\r\n", b"\r\n"))
    length = re.search(rb"content-length: (\d+)", head, re.I)
    return head, file.read(int(length[1])) if length else b""


class Proxy(socketserver.StreamRequestHandler):
    """Its server's next `tricks` each take a reply's head and body, and give the pieces to send."""

    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            replies = upstream.makefile("rb")
            while (request := read_message(self.rfile))[0]:
                self.server.requests.append(request[0].split()[:2])
                upstream.sendall(b"\r\n".join(request))
                trick = self.server.tricks.pop(0) if self.server.tricks else whole
                for piece in trick(*read_message(replies)):
                    if piece is None:
                        return
                    self.wfile.write(piece)
                    time.sleep(0.02)


def whole(head, body):
    return [head + b"\r\n" + body]


def page(status):
    text = b"<html><body>\r\n<h1>nginx</h1></body></html>"
    head = b"HTTP/1.1 %d X\r\ncontent-type: text/html\r\ncontent-length: %d\r\n" % (
        status,
        len(text),
    )
    return lambda *_: whole(head, text)


def without_length(head):
    return re.sub(rb"content-length: \d+\r\n", b"", head)


def chunked(head, body):
    chunks = [b"%x;x=y\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:])]
    end = b"0\r\ncontent-type: text/plain\r\n\r\n"
    return [without_length(head) + b"Transfer-Encoding: chunked\r\n\r\n", *chunks, end]


@pytest.fixture
def proxy(cpu):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as server:
        server.daemon_threads, server.tricks, server.requests = True, [], []
        server.upstream = "127.0.0.1", httpx.URL(cpu.url).port
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


HINTS = b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"
TRICKS = {
    "hints first": lambda *reply: [HINTS, *whole(*reply)],
    "three at once": lambda *reply: [b"HTTP/1.1 100 Continue\r\n\r\n" + HINTS + whole(*reply)[0]],
    "processing": lambda *reply: [b"HTTP/1.1 102 Processing\r\n\r\n", HINTS, *whole(*reply)],
    "chunks and a trailer": chunked,
    "ended by closing": lambda head, body: [*whole(without_length(head), body), None],
    "in pieces": lambda head, body: [head[:5], head[5:], b"\r\n" + body[:3], body[3:]],
    "a charset": lambda head, body: whole(head.replace(b".frame", b".Frame; charset=utf-8"), body),
    "twice at once": lambda *reply: [whole(*reply)[0] * 2],
    "twice": lambda *reply: whole(*reply) * 2,
    "a 408 when idle": lambda *reply: [*whole(*reply), *page(408)(), None],
    "cut off": lambda head, body: [*whole(head, body[:-1]), None],
    "cut off, with no length": lambda head, body: [*whole(without_length(head), body[:-1]), None],
    "two lengths": lambda head, body: whole(head + b"content-length: 9\r\n", body),
    "not HTTP": lambda *_: [b"SSH-2.0-OpenSSH\r\n"],
    "a 502": page(502),
}


@pytest.mark.parametrize("trick", TRICKS)
def test_each_call_gets_its_own_batch(connect, cpu, proxy, trick):
    graph = connect(proxy.url).graph(create(cpu, [], [], num_nodes=4).name)
    proxy.tricks += [TRICKS[trick], whole, TRICKS[trick]]
    assert [graph.sample([seed], [0]).n_id.item() for seed in range(4)] == [0, 1, 2, 3]


def test_a_reply_to_another_request_is_not_taken(connect, cpu, proxy):
    graph, kept = connect(proxy.url).graph(create(cpu, [], [], num_nodes=4).name), []
    proxy.tricks += [lambda *reply: kept.extend(whole(*reply)) or kept, lambda *_: kept]
    assert [graph.sample([seed], [0]).n_id.item() for seed in range(2)] == [0, 1]


@pytest.mark.parametrize(
    ("status", "kind", "hint"),
    [
        (502, graphtap.Unavailable, "server behind it"),
        (504, graphtap.Unavailable, "proxy_read_timeout"),
        (413, graphtap.TooLarge, "client_max_body_size"),
        (200, graphtap.GraphtapError, "leads to graphtap"),
    ],
)
def test_a_proxys_page_becomes_one_line(connect, proxy, status, kind, hint):
    proxy.tricks.append(page(status))
    with pytest.raises(kind, match=rf"^A proxy [^<\n]* answered {status} [^<\n]*{hint}[^<\n]*$"):
        connect(proxy.url, retry_seconds=0).graphs()


def test_the_servers_own_failure_is_not_taken_for_a_proxys(connect, proxy):
    text = b'{"code": "internal_error", "message": "It failed."}'
    head = b"HTTP/1.1 500 X\r\ncontent-length: %d\r\n" % len(text)
    proxy.tricks.append(lambda *_: whole(head, text))
    with pytest.raises(graphtap.GraphtapError, match=r"^It failed\.$"):
        connect(proxy.url).graphs()


def test_questions_are_retried(connect, cpu, proxy):
    client, name = connect(proxy.url), create(cpu, [0], [0]).name
    for call in (client.graph, client.history, lambda _: client.status()):
        proxy.tricks.append(page(503))
        assert call(name)


def test_a_delete_whose_reply_is_lost_spares_a_later_upload(connect, cpu, proxy):
    def upload_again_and_hang_up(*_):
        cpu.create_graph(name, [0], [0])
        return [None]

    client, name = connect(proxy.url), create(cpu, [0], [0]).name
    client.graph(name)
    proxy.tricks.append(upload_again_and_hang_up)
    client.delete_graph(name)
    assert [method for method, _ in proxy.requests].count(b"DELETE") == 2
    assert cpu.graph(name).num_edges == 1


def test_no_change_is_made_twice_when_its_reply_is_lost(connect, cpu, proxy):
    client = connect(proxy.url)
    first = client.graph(create(cpu, [0], [0]).name)
    proxy.tricks.append(lambda *_: [None])
    assert first.add_edges([0], [0]).num_edges == cpu.graph(first.name).num_edges == 2
    for change in (
        lambda: client.restore(first.name, first.version),
        lambda: client.create_graph(first.name, [0], [1]),
    ):
        client.status()
        proxy.requests[:], proxy.tricks[:] = [], [lambda *_: [None]]
        with pytest.raises(graphtap.Unavailable):
            change()
        assert len(proxy.requests) == 1


def test_nor_by_way_of_another_replica_on_the_same_folder(connect, cpu, proxy):
    def change_and_hang_up(*_):
        cpu.graph(name).add_edges([0], [0])
        return [None]

    name, proxy.tricks[:] = fresh_name(), [whole, change_and_hang_up]
    with pytest.raises(graphtap.Unavailable):
        connect([proxy.url, cpu.url]).create_graph(name, [0], [1])
    assert cpu.graph(name).num_edges == 2


@pytest.mark.slow
def test_a_deadline_between_two_replicas_says_which_has_the_upload(proxy):
    with servers.start() as first:
        proxy.tricks[:] = [whole, lambda *_: []]
        with pytest.raises(graphtap.DeadlineExceeded, match=r"made the change.*may still be made"):
            graphtap.connect([first.url, proxy.url]).create_graph(fresh_name(), [], [], timeout=5)


def test_an_upload_is_waited_for_while_the_server_lives(connect, proxy, monkeypatch):
    def after_two_probes(*reply):
        eventually(lambda: proxy.requests.count([b"GET", b"/healthz"]) >= 2)
        return whole(*reply)

    monkeypatch.setattr(connection, "MIN_PATIENCE_SECONDS", 0)
    proxy.tricks.append(after_two_probes)
    assert connect(proxy.url, timeout=0.5).create_graph(fresh_name(), [0], [1]).num_edges
    with socket.create_server(("127.0.0.1", 0)) as hung:
        client = connect(f"127.0.0.1:{hung.getsockname()[1]}", timeout=0.1)
        with pytest.raises(graphtap.Unavailable, match="took too long"):
            client.create_graph("g", [0], [1])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_through_nginx_with_tls(connect, tmp_path, monkeypatch):
    own, authority = certificates.issue(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    more = f"""ssl_certificate {own}; ssl_certificate_key {own}; keepalive_requests 7;
        gzip on; gzip_types *; charset utf-8; charset_types *;
        location /small/ {{ client_max_body_size 1k; proxy_pass http://graphtap/; }}
        location /hasty/ {{ proxy_read_timeout 1s; proxy_pass http://graphtap/; }}"""
    x = np.random.default_rng(0).random((3000, 1000), np.float32)
    with servers.start(token="t") as direct:
        loops(direct, "loops")
        with servers.behind_nginx(tmp_path, [direct.url], "ssl", more) as port:
            url, once = f"https://127.0.0.1:{port}", {"token": "t", "retry_seconds": 0}
            graph = connect(url, shared_memory=False, **once).create_graph(
                "g", [], [], node_data={"x": x}
            )
            for size in (30, 1000):
                batches = graph.loader(None, [], batch_size=size, node_data=["x"])
                assert np.array_equal(np.concatenate([b.node_data["x"] for b in batches]), x)
            with pytest.raises(graphtap.TooLarge, match="client_max_body_size"):
                connect(f"{url}/small", **once).create_graph("g", [], [], node_data={"x": x})
            with pytest.raises(graphtap.Unauthorized):
                connect(url).create_graph("g", [], [], node_data={"x": x})
            with pytest.raises(graphtap.Unavailable, match=r"504.*proxy_read_timeout"):
                connect(f"{url}/hasty", **once).graph("loops").top_neighbors(**ENDLESS)
            eventually(lambda: metric(direct.url, "dropped_total", secret="t") == 1)
            direct.close()
            with pytest.raises(graphtap.Unavailable, match="502"):
                graph.client.graphs()


def test_a_password_in_the_url_goes_to_the_proxy(connect):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        with pytest.raises(graphtap.DeadlineExceeded):
            connect(f"http://ann:p%40ss@127.0.0.1:{hung.getsockname()[1]}/at").graphs(timeout=1)
        with hung.accept()[0] as accepted:
            head = accepted.recv(999)
    assert head.startswith(b"GET /at/v1/graphs HTTP/1.1")
    assert b"authorization: Basic YW5uOnBAc3M=" in head
