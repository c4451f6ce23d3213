import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml

import graphtap
from graphtap.demo.communities import planted
from support.cli import GRAPHTAP, run
from support.graphs import create
from support.servers import eventually, free_port

torch = pytest.importorskip("torch")
pytest.importorskip("torch_geometric")
from benchmarks import accuracy  # noqa: E402
from graphtap.training.config import Config  # noqa: E402
from graphtap.training.trainer import Trainer  # noqa: E402

ROOT = Path(__file__).parents[3]
SRC, DST, X, Y = planted(1600)


@pytest.fixture
def graph(cpu, monkeypatch):
    monkeypatch.setenv("GRAPHTAP_URL", cpu.url)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return create(cpu, SRC, DST, node_data={"x": X, "y": Y})


@pytest.mark.parametrize("model", ["sage", "gat", "gin"])
@pytest.mark.parametrize("typed", [False, True])
def test_nodes_are_learned_and_embeddings_equal_the_models_own(graph, model, typed, torch_device):
    if typed:
        edges = {("n", "near", "n"): (SRC, DST), ("tag", "on", "n"): (Y % 2, np.arange(1600))}
        graph = create(graph.client, edges=edges, node_data={"n": {"x": X, "y": Y}})
    kind = "n" if typed else None
    options = {"epochs": 4, "batch_size": 128, "embeddings": "h", "device": torch_device}
    trainer = Trainer(Config(graph=graph.name, model=model, type=kind, **options))
    assert trainer.run() > 0.6
    data = graph.sample((kind or "node", [5, 900]), [-1, -1], node_data=["x"]).to_pyg(torch_device)
    trainer.model.head = None if trainer.model.head is None else torch.nn.Identity()
    stored = graph.client.graph(graph.name).take("h", [5, 900], type=kind)
    np.testing.assert_allclose(
        stored, trainer.model(data, trainer.task.read).detach().cpu(), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("task", ["node", "link"])
def test_a_graph_that_has_lost_nodes_trains_and_takes_embeddings(graph, task):
    graph = create(graph.client, SRC, DST, node_data={"x": X, "y": Y, "h": X[:, :1]})
    graph = graph.remove_nodes(range(0, 1600, 4))
    trainer = Trainer(Config(graph=graph.name, task=task, epochs=2, batch_size=256, embeddings="h"))
    graph.remove_nodes([1]).add_nodes(node_data={"x": X[:1], "y": Y[:1], "h": X[:1, :1]})
    assert trainer.run() > 0.5
    is_written = graph.client.graph(graph.name).take("h").any(1)
    assert np.flatnonzero(~is_written).tolist() == [0, 1, *range(4, 1601, 4)]


def test_pre_aggregation_trains_the_same_model(graph):
    trainers = [
        Trainer(Config(graph=graph.name, epochs=1, pre_aggregate=on)) for on in (False, True)
    ]
    for trainer in trainers:
        trainer.run()
    torch.testing.assert_close(
        *(trainer.model.state_dict() for trainer in trainers), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("typed", [False, True])
def test_links_are_learned(graph, typed):
    if typed:
        node_data = {"a": {"x": X}, "b": {"x": X}}
        graph = create(
            graph.client, edges={("a", "r", "b"): (SRC, DST)}, node_data=node_data, add_reverse=True
        )
    config = Config(
        graph=graph.name, task="link", type="r" if typed else None, epochs=2, dropout=0, hidden=32
    )
    assert 0.58 < Trainer(config).run() < 0.85  # Four links in ten are random, so more is a leak.


@pytest.mark.parametrize("job", ["Cora, GraphSAGE", "Cora, GAT", "ACM, typed GraphSAGE"])
def test_real_graphs_reach_their_marks(cpu, data, job):
    assert accuracy.mean_score(cpu, data, job) >= accuracy.JOBS[job].mark


def test_graphs_are_classified(cpu, data):
    job = accuracy.JOBS["MUTAG, GIN"]
    config = Config(graph=job.load(cpu, data).name, url=cpu.url, **job.options | {"folds": 2})
    assert Trainer(config).run() > 0.75


def test_a_killed_run_resumes_to_the_same_weights(graph, tmp_path):
    options = [graph.name, "--epochs=2", "--batch-size=8", "--checkpoint-every=7"]
    alone, resumed = tmp_path / "alone.pt", tmp_path / "resumed.pt"
    assert "waiting for batches" in run("train", *options, f"--checkpoint={alone}")
    with subprocess.Popen([GRAPHTAP, "train", *options, f"--checkpoint={resumed}"]) as worker:
        eventually(resumed.exists, 120)
        worker.kill()
    assert re.search(
        r"Resuming epoch \d after [1-9]", run("train", *options, f"--checkpoint={resumed}")
    )
    torch.testing.assert_close(
        *(torch.load(path)["model"] for path in (alone, resumed)), atol=0, rtol=0
    )
    with pytest.raises(graphtap.InvalidRequest, match="another run: batch_size was 8"):
        Trainer(Config(graph=graph.name, checkpoint=alone))


def test_two_ranks_cover_each_seed_once(graph, tmp_path):
    command = [GRAPHTAP.with_name("torchrun"), "--nproc-per-node=2", f"--master-port={free_port()}"]
    subprocess.run(
        [*command, ROOT / "tests/support/ranks.py", graph.name, tmp_path], check=True, timeout=300
    )
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for one, other in zip(*(rank["epochs"] for rank in ranks), strict=True):
        assert len(one) == len(other) == 6
        assert sorted(seed for batch in one + other for seed in batch) == list(range(101))
    assert all("their random_seed differ" in rank["refusal"] for rank in ranks)


def test_the_compose_services_run_as_processes_and_ride_out_a_restart(tmp_path):
    """Each service's own command and environment, with loopback and a folder for its volumes."""
    text = re.sub(r"\$\{GRAPHTAP_TOKEN.*\}", "secret", (ROOT / "docker-compose.yml").read_text())
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    services = yaml.safe_load(
        text.replace("http://server:8470", url).replace("=/checkpoints", f"={tmp_path}")
    )["services"]
    machine = {"PATH": f"{GRAPHTAP.parent}:{os.environ['PATH']}", "GRAPHTAP_PORT": str(port)}
    machine |= {"PET_MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}

    def start(name):
        environment = os.environ | machine | services[name]["environment"]
        return subprocess.Popen(
            services[name]["command"], env=environment, stdout=subprocess.PIPE, text=True
        )

    def is_healthy():
        try:
            return httpx.get(f"{url}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    server = start("server")
    try:
        eventually(is_healthy, 200)
        assert "100,000 nodes" in start("load").communicate()[0]
        with start("trainer") as trainer:
            next(line for line in trainer.stdout if line.startswith("Epoch 1"))
            server.kill()
            server.communicate()
            server = start("server")
            assert float(re.search(r"Test accuracy: (\S+)", trainer.stdout.read())[1]) > 0.9
        stored = graphtap.connect(url, token="secret").graph("communities").take("h")
        assert stored.shape == (100_000, 8)
    finally:
        server.terminate()
        server.communicate()
    for service in services.values():
        assert all(published.startswith("127.0.0.1:") for published in service.get("ports", []))
