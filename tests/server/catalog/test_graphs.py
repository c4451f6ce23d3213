import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import graphtap
from support import servers
from support.graphs import create, stars
from support.servers import eventually, fresh_name


def test_create_describe_list_delete(cpu):
    graph = create(cpu, [1, 2], [0, 0], num_nodes=4, node_data={"x": np.zeros((4, 3), "f4")})
    found = cpu.graph(graph.name)
    assert (found.num_nodes, found.num_edges, found.version) == (4, 2, graph.version)
    assert dict(found.schema.nodes["node"].columns["x"]) == {
        "dtype": "float32",
        "shape": (3,),
        "categorical": False,
        "datetime": False,
        "derived": False,
    }
    assert graph.name in [each.name for each in cpu.graphs()]
    cpu.delete_graph(graph.name)
    for use in (cpu.graph, cpu.delete_graph, lambda _: graph.sample([0], [1])):
        with pytest.raises(graphtap.NotFound, match=graph.name):
            use(graph.name)


def test_the_version_follows_the_content_alone(cpu):
    def version(src=(1, 2), dst=(0, 0), **options):
        return create(cpu, src, dst, **options).version

    a, b = np.arange(3), np.ones(3)
    assert version() == version(np.array([1, 2], "u1"), num_nodes=3)
    assert version(node_data={"a": a, "b": b}) == version(node_data={"b": b, "a": a})
    different = [version(), version(src=(2, 1)), version(num_nodes=4)]
    different += [version(node_data={"a": c}) for c in (a, a[::-1], a.view("f8"), a[:, None])]
    assert len(set(different)) == len(different)


def test_if_exists(cpu):
    name = fresh_name()
    with ThreadPoolExecutor(4) as ranks:
        made = list(ranks.map(lambda _: cpu.create_graph(name, [1], [0]), range(4)))
    assert {graph.version for graph in made} == {cpu.graph(name).version}
    assert cpu.create_graph(name, [1, 1], [0, 0], if_exists="reuse").num_edges == 1
    with pytest.raises(graphtap.AlreadyExists):
        cpu.create_graph(name, [1, 1], [0, 0], if_exists="error")
    assert cpu.create_graph(name, [1, 1], [0, 0]).num_edges == 2


@pytest.mark.slow
def test_a_replaced_version_stays_while_in_use_and_then_goes():
    with servers.start(replaced_seconds=1, history_seconds=1) as client:
        old = client.create_graph("g", [1], [0])
        client.create_graph("g", [2], [0])
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            assert old.sample([0], [1]).n_id.tolist() == [0, 1]
        assert client.graph("g").sample([0], [1]).n_id.tolist() == [0, 2]
        servers.eventually(lambda: len(client.history("g")) == 1)
        with pytest.raises(graphtap.VersionGone, match=old.version):
            old.sample([0], [1])


def test_a_huge_sample_is_refused_before_it_is_made(cpu):
    with pytest.raises(graphtap.TooLarge, match="max_sampled_edges"):
        stars(cpu, 1, 2).sample([0], [2**31 - 1], replace=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.create_graph("a/b", [0], [0]), "cannot name a graph"),
        (lambda c: create(c, edges={("x:a", "r", "b"): ([0], [0])}), "no ':' in src"),
        (lambda c: create(c, edges=np.zeros((2, 3))), "edges must be a dict"),
        (lambda c: create(c, [0], [0], node_data=np.ones((1, 3))), "node_data must be a dict"),
        (lambda c: create(c, edges={"a:r:b": ([], [])}, edge_data={"r": {}, "a:r:b": {}}), "twice"),
        (lambda c: stars(c, 1, 2).sample([0, 1], [1], batch_size=1), "batch_size: there is no"),
        (lambda c: stars(c, 1, 2).sample([0], [1], random_seed=object()), "random_seed cannot"),
        (lambda c: c.create_graph("a", [0]), "Give src and dst"),
        (lambda c: c.create_graph("a", [None], [0]), "src must hold numbers"),
        (lambda c: c.create_graph("a", [0], [2**40]), "nodes are numbered from 0"),
        (lambda c: c.create_graph("a", [0], [0], node_data={"x": 1}), "not a single number"),
        (lambda c: stars(c, 1, 2).sample([True], [1]), r"mask of shape \(1,\)"),
        (lambda c: stars(c, 1, 2).sample([0.0], [1]), "float64"),
        (lambda c: stars(c, 1, 2).sample([0], [1], colour=1), "colour: there is no such option"),
        (lambda c: stars(c, 1, 2).take("x", [0]), "no node column 'x'"),
        (lambda c: stars(c, 1, 2).loader([0], [1], batch_size=0), "batch_size must be"),
        (lambda c: graphtap.connect("ftp://localhost"), "not a server's URL"),
    ],
)
def test_sdk_errors_name_their_cause(cpu, call, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        call(cpu)


def test_a_stopped_server_is_unavailable():
    with servers.start() as client:
        other = pickle.loads(pickle.dumps(graphtap.connect(client.url, retry_seconds=0.1)))
        assert other.graphs() == []
    with pytest.raises(graphtap.Unavailable, match=client.url):
        other.graphs()


def test_a_local_server_ends_with_its_parent():
    script = "import graphtap, os; c = graphtap.local(); print(c.status().pid, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        server = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
