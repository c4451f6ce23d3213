"""The guarantee that a changed graph equals a fresh one, and that earlier versions stay."""

import copy

import numpy as np
import pytest

import graphtap
from support import digests, servers
from support.effort import slow_but
from support.model import Model

UPLOADS = {name: own for name, own in digests.uploads().items() if name != "mirrored"}
SPARED = np.union1d(digests.SEEDS, [1, 5, *range(0, digests.NODES, 3)])
# A view still avoids its held-out edges when filtered, and may draw an isolated node.
WITH_NEGATIVES = {f"links: {name}" for name in digests.LINKS if name != "shown"} | {"look-ups"}


def check(client, graph, model):
    left_out = {"links: labor"} | (WITH_NEGATIVES | {"summary"} if model.has_lost_nodes else set())
    found = digests.of_calls(graph, {"look-ups"} & left_out)  # Those name nodes at random.
    expected = digests.of_calls(model.fresh(client, "fresh"), left_out)
    assert {name: found[name] for name in expected} == expected
    for kind in list(model.edges)[:3]:
        ids = np.flatnonzero(model.live[kind])
        ends = model.edges[kind][:, ids]
        undirected = graph.schema.edges[":".join(kind)].undirected
        assert np.array_equal(graph.edges(edge_type=kind), ids)
        assert np.array_equal(
            graph.edge_ends(edge_type=kind), np.sort(ends, 0) if undirected else ends
        )
        assert model.live[kind[2]][graph.negatives(None, 3, edge_type=kind)].all()
    for node_type in model.node_types:
        assert np.array_equal(graph.nodes(type=node_type), np.flatnonzero(model.live[node_type]))
        for name, rows in model.data[node_type].items():
            assert np.array_equal(graph.take(name, type=node_type), rows)
    return found


def fail_halfway(graph, model, rng):
    with graph.changes() as changes:
        for _ in range(3):
            model.change(rng, changes, may_remove_nodes=True)
        changes.remove_edges([10**9], edge_type=next(iter(model.edges)))


def play(client, name, rounds, seed=0):
    """Each check uses every index, so that the next changes have to bring them all up to date."""
    rng, model = np.random.default_rng([seed, len(name)]), Model(UPLOADS[name], SPARED)
    graph = client.create_graph(name, **UPLOADS[name])
    versions = {graph.version: digests.of_calls(graph)}
    for number in range(rounds):
        for _ in range(6):
            with graph.changes() as changes:
                for _ in range(rng.integers(1, 4)):
                    model.change(rng, changes, may_remove_nodes=2 * number >= rounds)
            graph = changes.graph
        with pytest.raises(graphtap.InvalidRequest):
            fail_halfway(graph, copy.deepcopy(model), rng)
        versions[graph.version] = check(client, graph, model)
    return versions


def assert_still(client, name, versions):
    for version, expected in versions.items():
        graph = client.graph(name, version=version)
        assert digests.of_calls(graph, {"look-ups"} - expected.keys()) == expected


@pytest.fixture(scope="module")
def checkpointing():
    with servers.start(checkpoint_seconds=0.01) as client:
        yield client


@pytest.mark.parametrize("name", slow_but(UPLOADS, "undirected"))
def test_every_sampler_after_random_changes(checkpointing, name):
    assert_still(checkpointing, name, play(checkpointing, name, rounds=4))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "settings", "name"),
    [
        ("cpu", {}, "undirected"),
        ("cpu", {"memory_bytes": 1, "checkpoint_seconds": 0.02}, "few"),
        ("emulated", {}, "knowledge"),
        ("emulated", {"gpu_memory_bytes": 40_000}, "directed"),
        (
            "emulated-shards",
            {"ray": "none", "shards": 3, "checkpoint_seconds": 0.02},
            "many-undirected",
        ),
    ],
)
def test_wherever_it_is_kept_and_after_a_restart(tmp_path, variant, settings, name):
    with servers.start(variant, data_dir=tmp_path, **settings) as client:
        versions = play(client, name, rounds=2, seed=1)
    with servers.start(variant, data_dir=tmp_path, **settings) as client:
        assert client.graph(name).version == list(versions)[-1]
        assert_still(client, name, dict(list(versions.items())[1:]))
