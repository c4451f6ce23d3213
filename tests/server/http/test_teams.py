"""Named tokens: what each may do and see, and that none is given away."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import httpx
import numpy as np
import pytest
from fastapi import APIRouter

import graphtap
from benchmarks.metrics import metric
from graphtap_server.http.access import GuardedRoute
from support import servers
from support.cli import run
from support.graphs import ENDLESS, loops
from support.servers import begin, eventually, serving, stored_bytes

ROLES = ["none", "read", "write", "admin"]


@pytest.fixture(scope="module")
def root():
    with servers.start(token="root", read_token="old", threads=1, max_queued_requests=8) as client:
        client.create_graph("ads-secret", [0], [1]).sample([1], [1])
        yield client


def team(root, name, role="write", graphs="fraud-*"):
    secret = root.create_token(name, graphs=graphs, role=role)
    return graphtap.connect(root.url, token=secret, timeout=60), secret


def http(url, secret):
    headers = {"authorization": f"Bearer {secret}"} if secret else {}
    return httpx.Client(base_url=url, headers=headers, trust_env=False)


def test_every_route_declares_its_role_and_keeps_to_the_tokens_graphs(root):
    secrets = {"none": None} | {role: team(root, f"a-{role}", role)[1] for role in ROLES[1:]}
    callers, by_role = {role: http(root.url, each) for role, each in secrets.items()}, {}
    for path, methods in callers["none"].get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            by_role.setdefault(needed := route["x-role"], set()).add(
                f"{method} {path.rpartition('/')[2]}"
            )
            for role, caller in [*callers.items(), ("read", http(root.url, "old"))]:
                reply = caller.request(method, path.format(name="fraud-absent"))
                assert (reply.status_code == 401) == (ROLES.index(role) < ROLES.index(needed))
            if "{name}" in path:
                there, absent = (
                    callers["admin"].request(method, path.format(name=n))
                    for n in ("ads-secret", "ads-absent")
                )
                assert (there.status_code, there.text) == (401, absent.text)
    assert by_role["none"] == {"get healthz", "get readyz"}
    assert by_role["admin"] == {"get tokens", "post tokens", "post revoke"}
    posts = "changes", "with_node_data", "propagate", "tag", "untag", "restore", "purge"
    assert by_role["write"] == {"put {name}", "delete {name}", *(f"post {each}" for each in posts)}
    with pytest.raises(KeyError, match="x-role"):
        APIRouter(route_class=GuardedRoute).get("/new")(lambda: None)


def test_a_token_sees_nothing_of_other_graphs(root):
    client, secret = team(root, "sees", graphs="fraud-*, lone")
    client.create_graph("lone", [0, 1], [1, 1]).sample([1], [-1])
    assert "lone" in [graph.name for graph in client.graphs()]
    caller = http(root.url, secret)
    for path in ("/v1/graphs", "/v1/graphs/fraud-absent", "/metrics", "/v1/status"):
        assert "ads" not in caller.get(path).text.replace("threads", "")
    assert "ads-secret" in http(root.url, "old").get("/v1/graphs/absent").text
    assert metric(root.url, "graph_bytes", secret, graph="lone") > 0
    assert metric(root.url, "edges_total", secret) == 2 < metric(root.url, "edges_total", "root")


def test_an_admin_manages_only_tokens_within_its_own_graphs(root):
    lead, _ = team(root, "lead", "admin", "shop-*")
    lead.create_token("eu", graphs="shop-eu-*", role="write")
    for wider in ("*", "shop*", "*-eu", "shop-a,ads"):
        with pytest.raises(graphtap.Unauthorized, match="only for the graphs shop-"):
            lead.create_token("wider", graphs=wider)
    team(root, "theirs")
    assert [(each.name, each.who) for each in lead.tokens()] == [("eu", "lead"), ("lead", "admin")]
    with pytest.raises(graphtap.NotFound):
        lead.revoke_token("theirs")
    root.revoke_token("theirs")
    lead.revoke_token("eu")
    lead.create_token("eu", graphs="shop-eu-*")
    for name in ("eu", "Admin", "theirs"):
        with pytest.raises(graphtap.AlreadyExists):
            lead.create_token(name, graphs="shop-x")
    with pytest.raises(graphtap.InvalidRequest, match="graphs"):
        lead.create_token("odd", graphs="shop-[!a]")


def test_a_server_with_no_token_makes_none(cpu):
    with pytest.raises(graphtap.Unauthorized, match="Start it with GRAPHTAP_TOKEN"):
        cpu.create_token("first", graphs="*")


def test_tokens_are_hashed_shared_by_replicas_and_outlive_a_restart(tmp_path):
    def is_refused(url, secret):
        return http(url, secret).get("/v1/graphs").status_code == 401

    with (
        servers.start(token="root", data_dir=tmp_path) as one,
        servers.start(token="root", data_dir=tmp_path) as other,
    ):
        both = graphtap.connect([one.url, other.url], token="root")
        kept, gone = both.create_token("kept", graphs="*"), one.create_token("gone", graphs="*")
        assert not is_refused(other.url, gone)
        one.revoke_token("gone")
        assert is_refused(one.url, gone)
        eventually(lambda: is_refused(other.url, gone))
        drawn = http(one.url, "root").post("/v1/tokens", json={"name": "drawn", "graphs": ["g"]})
        assert not is_refused(one.url, drawn.json()["token"])
        both.revoke_token("drawn")
    assert kept.encode() not in stored_bytes(tmp_path)
    with servers.start(data_dir=tmp_path) as bare:
        assert [is_refused(bare.url, each) for each in (kept, gone, None)] == [False, True, True]
        (tmp_path / "tokens.json").write_text("{")
        eventually(lambda: is_refused(bare.url, kept))
        assert is_refused(bare.url, None)


@pytest.mark.slow
def test_the_commands_and_who_changed_what(monkeypatch):
    monkeypatch.setenv("GRAPHTAP_TOKEN", "root-secret")
    with serving() as (server, url):
        monkeypatch.setenv("GRAPHTAP_URL", url)
        secret = run("token", "create", "etl", "--graphs", "fraud-*", "--role", "write").strip()
        assert "etl" in run("token", "list")
        client = graphtap.connect(token=secret)
        graph = client.create_graph("fraud-1", [0], [1]).add_edges([1], [0])
        graph.tag("monday")
        assert [each.who for each in client.history("fraud-1")] == ["etl", "etl"]
        client.delete_graph("fraud-1")
        run("token", "revoke", "etl")
        with pytest.raises(graphtap.Unauthorized, match="revoked"):
            client.graphs()
        server.terminate()
        text = server.stderr.read()
    assert not any(each in text for each in (secret, "root-secret"))
    lines = [line for line in map(json.loads, text.splitlines()) if "who" in line]
    assert [line["who"] for line in lines] == ["admin", "etl", "etl", "etl", "etl", "admin"]
    assert (lines[2]["graph"], lines[2]["version"]) == ("fraud-1", graph.version)
    assert [line["did"] for line in lines[3::2]] == ["tagged monday", "revoked the token etl"]


def test_one_tokens_flood_leaves_room_and_time_for_another(root):
    (noisy, secret), (quiet, _) = team(root, "noisy"), team(root, "quiet")
    path = f"/v1/graphs/{loops(noisy, 'fraud-loops').name}/top_neighbors"
    graph = quiet.create_graph("fraud-quiet", np.arange(100), np.arange(100))
    flood = [begin(root.url, path, ENDLESS, token=secret) for _ in range(8)]
    eventually(lambda: metric(root.url, "queued_requests", "root") == 8)
    assert b" 429 " in begin(root.url, path, ENDLESS, token=secret).recv(99)
    quiet = graphtap.connect(
        root.url, token=root.create_token("q", graphs="*"), retry_seconds=0, timeout=60
    )
    assert quiet.graph(graph.name).sample([0], [1]).batch_size == 1
    assert len(list(quiet.graph(graph.name).loader(None, [1], batch_size=10))) == 10
    assert metric(root.url, "queued_requests", "root") == 8
    for connection in flood:
        connection.close()


def test_no_token_is_in_a_pickle_and_workers_still_get_in(root, tmp_path):
    client, secret = team(root, "pickled")
    graph = client.create_graph("fraud-pickled", [0], [1])
    for each in (client, graph, graph.loader(None, [1]), client.graph(graph.name, follow=True)):
        assert secret.encode() not in pickle.dumps(each)
    saved = pickle.dumps(graph)
    assert pickle.loads(saved).degrees().tolist() == [0, 1]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(graph.degrees).result().tolist() == [0, 1]
    script = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer).degrees()"]
    for token, is_refused in ((secret, False), ("", True)):
        environment = os.environ | {"GRAPHTAP_TOKEN": token}
        done = subprocess.run(script, input=saved, env=environment, capture_output=True)
        assert (b"Unauthorized" in done.stderr, bool(done.returncode)) == (is_refused, is_refused)


def test_an_error_names_no_other_nodes_key(cpu):
    graph = cpu.create_graph(servers.fresh_name(), [0], [1], keys=["alice@x.org", "bob@x.org"])
    for call in (
        lambda: graph.ids(["carol"]),
        lambda: graph.ids([7]),
        lambda: graph.remove_nodes(["carol"], by_key=True),
        lambda: graph.add_nodes(keys=[7.5]),
        lambda: graph.nodes({"key": "carol"}),
    ):
        with pytest.raises(graphtap.InvalidRequest) as caught:
            call()
        assert "x.org" not in str(caught.value)
