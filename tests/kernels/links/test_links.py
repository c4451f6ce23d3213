import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, from_pairs, skewed_edges, stars
from support.oracle import assert_follows, assert_same, candidates

nodes = st.integers(0, 5)
pairs = st.lists(st.tuples(nodes, nodes), min_size=1, max_size=30)
options = st.fixed_dictionaries(
    {"disjoint": st.booleans(), "direction": st.sampled_from(["in", "out", "both"])},
    optional={"expand": st.just("all"), "weight_attr": st.just("w")},
)


def drawn_pairs(batch):
    return set(zip(*batch.n_id[batch.edge_index].tolist(), strict=True))


@given(pairs, options, st.sampled_from(["binary", "triplet"]), st.sampled_from([-1, 2]))
def test_targets_are_hidden_and_the_fanout_stays_full(client, edges, options, mode, fanout):
    graph = from_pairs(client, edges, num_nodes=8, edge_data={"w": np.ones(len(edges))})
    options = options | {"negatives": 2, "mode": mode, "return_e_id": True}
    for batch in graph.link_loader(None, [fanout] * 2, batch_size=2, random_seed=0, **options):
        assert_same(
            batch,
            graph.sample_links(
                batch.input_id, [fanout] * 2, random_seed=batch.random_seed, **options
            ),
        )
        targets = [edges[i] for i in batch.input_id]
        owners = np.arange(3 * len(targets))
        if mode == "binary":
            links = list(zip(*batch.n_id[batch.edge_label_index].tolist(), strict=True))
            assert batch.edge_label.tolist() == [1] * len(targets) + [0] * 2 * len(targets)
        else:
            owners = np.append(owners[: len(targets)], owners[: len(targets)].repeat(2))
            src, dst = batch.n_id[batch.src_index], batch.n_id[batch.dst_pos_index]
            links = [
                *zip(src, dst, strict=True),
                *zip(src.repeat(2), batch.n_id[batch.dst_neg_index].flat, strict=True),
            ]
        assert links[: len(targets)] == targets
        assert all(link not in edges and link[0] != link[1] for link in links[len(targets) :])

        ends, first = list(zip(*edges, strict=True)), 0
        for hop, count in enumerate(batch.num_sampled_edges):
            since = 0 if "expand" in options else sum(batch.num_sampled_nodes[:hop])
            for row in range(since, sum(batch.num_sampled_nodes[: hop + 1])):
                own = [
                    link
                    for link, owner in zip(links, owners, strict=True)
                    if not options["disjoint"] or owner == batch.batch[row]
                ]
                hidden = {*own, *(pair[::-1] for pair in own)}
                free = {
                    e
                    for e, _ in candidates(ends, batch.n_id[row], options["direction"])
                    if edges[e] not in hidden
                }
                picked = batch.e_id[first : first + count][
                    batch.edge_index[1, first : first + count] == row
                ]
                assert set(picked) <= free
                assert len(picked) == (len(free) if fanout < 0 else min(fanout, len(free)))
            first += count


@pytest.mark.parametrize("undirected", [False, True])
def test_a_target_leaks_only_when_hiding_is_off(client, undirected):
    star = [(1, 0), (2, 0), (3, 0)] + ([] if undirected else [(0, 1), (0, 2), (0, 3)])
    graph = from_pairs(client, star, undirected=undirected)

    def leaked(**options):
        return drawn_pairs(graph.sample_links(None, [-1, -1], pairs=[[1], [0]], **options)) & {
            (0, 1),
            (1, 0),
        }

    assert (leaked(), len(leaked(hide_targets=False))) == (set(), 2)


def test_the_rest_of_a_row_is_drawn_evenly(client):
    batches = stars(client, 1, 4).link_loader([1] * 3000, [1], return_e_id=True, random_seed=0)
    assert_follows([batch.e_id for batch in batches], {(0,): 1 / 3, (2,): 1 / 3, (3,): 1 / 3})


@pytest.mark.parametrize("own_reverse", [False, True])
def test_typed_links_hide_their_reverse_type(client, own_reverse):
    edges = {("user", "buys", "item"): ([0, 0, 1], [0, 1, 0])}
    edges |= {("item", "sold_to", "user"): ([0, 0, 1], [1, 0, 0])} if own_reverse else {}
    graph = create(
        client, edges=edges, num_nodes={"user": 2, "item": 9}, add_reverse=not own_reverse
    )
    back = "sold_to" if own_reverse else "rev_buys"
    batch = graph.sample_links(
        [0], [-1], edge_type="buys", negatives=5, mode="triplet", return_e_id=True
    )
    assert (batch["buys"].e_id.tolist(), batch[back].e_id.tolist()) == (
        [2],
        [2 if own_reverse else 1],
    )
    assert (batch["item"].n_id[batch.dst_neg_index] > 1).all()
    seen = graph.view(exclude_edges={"buys": [0]})
    assert seen.sample(("user", [0]), [-1])["item"].n_id.tolist() == [1]


def test_an_edge_type_with_no_edges_still_gives_its_target(client):
    batch = create(client, [], [], num_nodes=3).sample_links(None, [2], pairs=[[0], [1]])
    assert (batch.n_id.tolist(), batch.edge_index.shape, batch.edge_label_index.tolist()) == (
        [0, 1],
        (2, 0),
        [[0], [1]],
    )


def test_temporal_links_see_their_history(client):
    edges = [(0, 1), (2, 3), (0, 1), (1, 0), (4, 5), (0, 1)]
    graph = from_pairs(client, edges, edge_data={"t": [0, 1, 2, 5, 5, 9]})
    options = {"time_attr": "t", "return_e_id": True, "random_seed": 0}
    batch = graph.sample_links([3], [-1], negatives=50, mode="triplet", **options)
    assert set(batch.n_id[batch.dst_neg_index].flat) == {2, 3, 4, 5}
    assert (set(batch.e_id), batch.seed_time.tolist()) == ({0, 1, 2}, [5])
    late = graph.sample_links([2], [-1], seed_time=[7], negatives=1, **options)
    assert (set(late.e_id[late.batch[late.edge_index[1]] == 0]), late.edge_label_time.tolist()) == (
        {0, 3},
        [7, 7],
    )


def test_negatives_are_uniform_non_edges(client):
    graph = from_pairs(client, [(0, 0), (0, 1), (1, 2), (2, 1)])
    assert graph.negatives([0], 100).tolist() == [[2] * 100]
    batch = graph.sample_links([0], negatives=6000, random_seed=0)
    free = dict.fromkeys([(0, 2), (1, 0), (2, 0)], 1 / 3)
    assert_follows(batch.n_id[batch.edge_label_index[:, 1:]].T, free)


def test_rare_negatives_are_found_evenly_and_none_is_an_error(client):
    graph = create(client, [0] * 397 + [1] * 399, [*range(3, 400), 0, *range(2, 400)])
    assert_follows(graph.negatives([0], 2000, random_seed=0).T, {(1,): 0.5, (2,): 0.5})
    with pytest.raises(graphtap.InvalidRequest, match="Node 1 has no possible negative"):
        graph.negatives([1], 1000)


def test_a_split_keeps_an_edge_with_its_reverse(client):
    src, dst = skewed_edges(300, 2000)
    t = np.tile(np.arange(2000)[::-1], 2)
    graph = create(client, np.append(src, dst), np.append(dst, src), edge_data={"t": t})
    for options in ({"random_seed": 0}, {"by": "t"}):
        sets = graph.split_edges([0.8, 0.1, 0.1], **options)
        assert sorted(np.concatenate(sets)) == list(range(4000))
        assert [len(each) for each in sets] == pytest.approx([3200, 400, 400], abs=20)
        assert all(set(each) == set((each + 2000) % 4000) for each in sets)
    assert t[sets[0]].max() < t[sets[1]].min() < t[sets[2]].min()


def test_every_call_respects_a_view(client):
    graph = from_pairs(client, [(0, 1), (1, 2), (2, 3)], undirected=True)
    seen = graph.view(exclude_edges=[1])
    batch = seen.sample(None, [-1], return_e_id=True)
    assert (drawn_pairs(batch), seen.num_edges) == ({(0, 1), (1, 0), (2, 3), (3, 2)}, 4)
    assert batch.e_id.tolist() == [0, 0, 2, 2]
    assert set(seen.negatives([1], 50).flat) == {2, 3}
    assert set(seen.random_walk([1] * 20, 5).flat) == {0, 1}
    assert (seen.edge_ids([1], [2]).tolist(), graph.edge_ids([1], [2]).tolist()) == ([-1], [1])
    assert seen.view(exclude_edges=[0]).degrees().tolist() == [0, 0, 1, 1]


def test_a_view_that_the_server_dropped_is_made_again(cpu):
    graph = stars(cpu, 1, 20)
    views = [graph.view(exclude_edges=range(count)) for count in range(20)]
    assert [view.degrees([0]).item() for view in views] == list(range(20, 0, -1))


@pytest.mark.parametrize(
    "options", [{}, {"disjoint": True, "expand": "all"}, {"strategy": "labor"}]
)
def test_hiding_at_a_hub_equals_a_graph_without_the_targets(client, options):
    src = np.random.default_rng(0).permutation(np.arange(300_000) // 3 + 1)
    graph, count = create(client, src, src * 0), 1 if options.get("disjoint") else 5000
    pairs, without = (src[:count], src[:count] * 0), np.flatnonzero(np.isin(src, src[:count]))
    options = {
        "pairs": pairs,
        "num_neighbors": [40, 3],
        "random_seed": 0,
        "return_e_id": True,
    } | options
    expected = graph.view(exclude_edges=without).sample_links(hide_targets=False, **options)
    assert_same(expected, graph.sample_links(**options))
    many = graph.sample_links(
        range(2000), [2], disjoint=True
    )  # 600 million edges, were they copied.
    assert many.num_sampled_edges == [4000]
