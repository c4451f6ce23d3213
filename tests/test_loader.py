import multiprocessing
import threading

import numpy as np
import pytest

import graphtap
from support import servers
from support.graphs import create, skewed_edges
from support.oracle import assert_same
from support.servers import eventually

SEEDS = np.arange(100, 200)


@pytest.fixture
def graph(cpu):
    return create(cpu, *skewed_edges(200, 5000))


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [32, 32, 32, 4]), (True, [32] * 3)])
def test_an_epoch_covers_each_seed_once(graph, drop_last, sizes):
    loader = graph.loader(SEEDS, [2], batch_size=32, shuffle=True, drop_last=drop_last)
    batches = list(loader)
    assert [batch.batch_size for batch in batches] == sizes
    assert len(loader) == len(sizes)
    assert len({int(i) for batch in batches for i in batch.input_id}) == sum(sizes)
    for batch in batches:
        assert batch.n_id[: batch.batch_size].tolist() == SEEDS[batch.input_id].tolist()


def test_epochs_differ_and_can_be_repeated_at_any_prefetch(graph):
    options = {"batch_size": 3, "shuffle": True, "random_seed": 1}
    loader = graph.loader(SEEDS, [2, 2], **options)
    first, second = list(loader), list(loader)
    assert first[0].input_id.tolist() != second[0].input_id.tolist()
    for prefetch in (0, 1, 9):
        again = graph.loader(SEEDS, [2, 2], prefetch=prefetch, **options)
        again.set_epoch(1)
        for expected, got in zip(second, again, strict=True):
            assert_same(expected, got)


def test_unshuffled_epochs_keep_their_order_and_draw_afresh(graph):
    loader = graph.loader([0, 1], [5], batch_size=2, random_seed=0)
    (first,), (second,) = loader, loader
    assert first.input_id.tolist() == second.input_id.tolist() == [0, 1]
    assert first.n_id.tolist() != second.n_id.tolist()


def test_small_batches_share_requests(graph):
    before = sum(graph.client.replies.values())
    assert len(list(graph.loader(np.zeros(2000, int), [2]))) == 2000
    assert sum(graph.client.replies.values()) - before < 50


def test_no_seeds_give_no_batches(graph):
    assert list(graph.loader([], [2])) == []


def test_an_error_reaches_the_loop(graph):
    with pytest.raises(graphtap.InvalidRequest, match="is 999"):
        list(graph.loader([0, 1, 999], [2]))


def test_a_loader_stays_on_its_version(cpu):
    graph = create(cpu, [1], [0])
    batches = iter(graph.loader([0] * 50, [1], prefetch=0))
    next(batches)
    cpu.create_graph(graph.name, [2], [0])
    assert {tuple(batch.n_id) for batch in batches} == {(0, 1)}


def test_leaving_early_stops_the_prefetch(graph):
    for _ in graph.loader(np.zeros(100_000, int), [2]):
        break
    eventually(lambda: not any("prefetch" in thread.name for thread in threading.enumerate()))


def test_requests_shrink_to_fit_the_servers_limits():
    with servers.start(max_sampled_edges=100) as client:
        graph = create(client, *skewed_edges(200, 5000))
        assert len(list(graph.loader(np.zeros(500, int), [10]))) == 500
        with pytest.raises(graphtap.TooLarge):
            list(graph.loader(np.zeros(500, int), [101]))


def test_a_pass_that_began_before_a_fork_fails_at_once(graph):
    batches = iter(graph.loader(SEEDS, [2]))
    next(batches)

    def go_on():
        with pytest.raises(graphtap.GraphtapError, match="before a fork"):
            list(batches)

    child = multiprocessing.get_context("fork").Process(target=go_on, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert len(list(batches)) == 99
