import json
import re
import subprocess

import httpx
import pytest

from support.cli import GRAPHTAP, run
from support.graphs import create
from support.servers import eventually


@pytest.fixture
def toy(cpu, monkeypatch):
    monkeypatch.setenv("GRAPHTAP_URL", cpu.url)
    return create(cpu, [1, 2], [0, 0], node_data={"x": [5, 6, 7], "[red]\x1b[2J": [0, 0, 0]})


def test_the_version_is_the_servers(cpu):
    assert run("--version") == f"graphtap {cpu.status().version}\n"


def test_a_dry_run_refuses_what_a_load_would(cpu, tmp_path):
    (path := tmp_path / "e.csv").write_text("user,item\nann,5\n")
    command = "load", "g", path, "--edge-type=user:buys:item", "--undirected", "--url", cpu.url
    for more in ([], ["--dry-run"]):
        assert "undirected needs add_reverse" in run(*command, *more, fails=True)


def test_list_info_sample_delete(toy):
    assert toy.version in run("list")
    about = run("info", toy.name)
    assert "3 nodes" in about
    assert r"[red]\x1b[2J: int64" in about
    batch = json.loads(
        run("sample", toy.name, "--seeds=0", "--num-neighbors", "-1", "--node-data=x")
    )
    assert (batch["n_id"], batch["node_data"]) == ([0, 1, 2], {"x": [5, 6, 7]})
    assert "seeds[0] is 9" in run("sample", toy.name, "--seeds=9", fails=True)
    run("delete", toy.name)
    assert "There is no graph" in run("info", toy.name, fails=True)


@pytest.mark.slow
def test_serve_listens_on_loopback_and_is_ready_once_compiled(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHTAP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GRAPHTAP_THREADS", "3")
    command = [GRAPHTAP, "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())
            http = httpx.Client(base_url=url[0], trust_env=False, timeout=60)
            assert http.get("/healthz").status_code == 200
            assert http.get("/readyz").json()["code"] == "unavailable"
            eventually(lambda: http.get("/readyz").is_success, 300)
            assert http.get("/v1/status").json()["threads"] == 3
            assert "Cannot listen" in run("serve", "--port", url[1], fails=True)
        finally:
            server.terminate()
    assert "No reply from" in run("list", "--url", url[0], fails=True)


def test_the_demo_learns():
    output = run("demo", "--nodes=5000")
    assert float(re.search(r"Test accuracy: ([\d.]+)", output)[1]) > 0.9
    assert "batches/s" in output
