import multiprocessing
import pickle
import threading
from itertools import islice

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


@pytest.mark.parametrize("is_typed", [False, True])
def test_batches_that_share_a_reply_are_as_if_alone_and_keep_none_of_it(cpu, is_typed):
    ends, columns = skewed_edges(200, 5000), {"x": np.arange(200)}
    if is_typed:
        graph = create(cpu, edges={("n", "r", "n"): ends}, node_data={"n": columns})
    else:
        graph = create(cpu, *ends, node_data=columns)
    seeds = np.arange(600) % 200
    options = {"num_neighbors": [3], "return_e_id": True, "disjoint": True, "node_data": ["x"]}
    for batch in list(graph.loader(seeds, batch_size=2, **options))[100:140]:
        alone = graph.sample(seeds[batch.input_id], random_seed=batch.random_seed, **options)
        for kind, names in (("n", ["n_id", "batch"]), ("r", ["edge_index", "e_id"])):
            for name in names:
                got, wanted = (getattr(b[kind] if is_typed else b, name) for b in (batch, alone))
                assert (got.dtype, got.tolist()) == (np.int64, wanted.tolist())
                assert got.base is None or got.base.nbytes == got.nbytes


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


@pytest.mark.parametrize(
    ("even", "steps", "seeds"),
    [("pad", [2] * 4, 4097), ("drop", [1] * 4, 4096), ("none", [2, 1, 1, 1], 4097)],
)
def test_ranks_share_an_epoch(graph, even, steps, seeds):
    options = {"batch_size": 1024, "shuffle": True, "random_seed": 0, "world_size": 4, "even": even}
    ranks = [
        list(graph.loader(np.zeros(4097, int), [1], rank=rank, **options)) for rank in range(4)
    ]
    batches = [batch for own in ranks for batch in own]
    real = np.concatenate([batch.input_id[~batch.is_padding] for batch in batches])
    assert (list(map(len, ranks)), len(real), len(set(real))) == (steps, seeds, seeds)
    assert len({batch.random_seed for batch in batches}) == len(batches)


def test_ranks_need_one_random_seed_to_shuffle(graph):
    with pytest.raises(graphtap.InvalidRequest, match="shuffle differently"):
        graph.loader(SEEDS, [1], shuffle=True, rank=0, world_size=2)


@pytest.mark.parametrize("taken", [0, 3, 10])
def test_a_resumed_loader_gives_the_batches_that_were_to_come(graph, taken):
    loader = graph.loader(SEEDS, [2], batch_size=10, shuffle=True)
    list(loader)
    batches = iter(loader)
    list(islice(batches, taken))
    resumed = pickle.loads(pickle.dumps(graph)).loader(SEEDS, [2], batch_size=10, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(1)
    for expected, got in zip([*batches, *loader], [*resumed, *resumed], strict=True):
        assert_same(expected, got)
    with pytest.raises(graphtap.InvalidRequest, match="another loader: inputs"):
        graph.loader(SEEDS[::-1], [2], batch_size=10, shuffle=True).load_state_dict(
            loader.state_dict()
        )
