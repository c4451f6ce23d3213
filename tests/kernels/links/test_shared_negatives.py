"""One set of negatives for a whole batch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, from_pairs, skewed_edges
from support.oracle import assert_same, candidates

nodes = st.integers(0, 7)
pairs = st.lists(st.tuples(nodes, nodes), min_size=4, max_size=40)
directions = st.sampled_from(["in", "out", "both"])


@given(pairs, st.booleans(), st.booleans(), directions, st.sampled_from([1, 3, 12]))
def test_the_mask_and_what_is_hidden(client, edges, undirected, filtered, direction, count):
    graph = from_pairs(client, edges, num_nodes=9, undirected=undirected, reverse_of={"edge": None})
    seen = graph.view(exclude_edges=[0, 1])
    avoided = set(edges if filtered else edges[2:])
    avoided |= {pair[::-1] for pair in avoided if undirected}
    options = {"shared_negatives": count, "filtered": filtered, "direction": direction}
    options |= {"num_neighbors": [-1], "return_e_id": True}
    for batch in seen.link_loader(range(4), batch_size=3, mode="triplet", random_seed=0, **options):
        same = options | {"edges": batch.input_id, "random_seed": batch.random_seed}
        assert_same(batch, seen.sample_links(mode="triplet", **same))
        src, dst, members = (
            batch.n_id[rows].tolist()
            for rows in (batch.src_index, batch.dst_pos_index, batch.shared_neg_index)
        )
        links = list(zip(src, dst, strict=True))

        def is_negative(link, node):
            return node not in link and (link[0], node) not in avoided

        assert len(members) == count
        assert batch.shared_neg_mask.tolist() == [
            [is_negative(k, m) for m in members] for k in links
        ]
        hidden = {*links, *((k[0], m) for k in links for m in members + dst if is_negative(k, m))}
        ends, way = list(zip(*edges, strict=True)), "both" if undirected else direction
        shown = [
            edge
            for node in batch.n_id[: batch.num_sampled_nodes[0]]
            for edge, _ in candidates(ends, node, way)
            if edge > 1 and not hidden & {edges[edge], edges[edge][::-1]}
        ]
        assert sorted(batch.e_id) == sorted(shown)

        binary = seen.sample_links(**same)
        negatives = [(k[0], m) for k in links for m in members if is_negative(k, m)]
        assert list(map(tuple, binary.n_id[binary.edge_label_index].T)) == links + negatives
        assert binary.edge_label.tolist() == [1] * len(links) + [0] * len(negatives)
    client.delete_graph(graph.name)


def test_alone_they_are_rows_of_one_set(client):
    graph = from_pairs(client, [(0, 1), (2, 3), (2, 0)], num_nodes=5)
    rows = graph.negatives([0, 2, 4], shared_negatives=60, random_seed=0)
    members = rows.max(0)
    assert set(members) == set(range(5))
    for row, avoided in zip(rows, ([0, 1], [2, 3, 0], [4]), strict=True):
        np.testing.assert_equal(row, np.where(np.isin(members, avoided), -1, members))
    assert graph.negatives([], shared_negatives=3).shape == (0, 3)
    assert graph.sample_links([], [1], shared_negatives=3, mode="triplet").n_id.size == 0


def test_a_hub_is_not_read_whole(cpu):
    src, dst = skewed_edges(1000, 300_000)
    graph = create(cpu, dst, src)
    rows = graph.negatives([0] * 2000, shared_negatives=5, random_seed=0)  # Else 60 million edges.
    assert (rows == -1).all()


def test_with_times_a_batch_is_one_subgraph_at_one_moment(client):
    edges, when = [(0, 1), (2, 1), (0, 2), (0, 1), (3, 2)], [1, 2, 5, 6, 7]
    graph = from_pairs(client, edges, edge_data={"t": when}, node_data={"t": [0, 0, 0, 5]})
    options = {"time_attr": "t", "shared_negatives": 30, "mode": "triplet", "return_e_id": True}
    batch = graph.sample_links([2, 3], [-1], seed_time=5, random_seed=0, **options)
    assert (sorted(batch.n_id), sorted(batch.e_id), set(batch.batch)) == ([0, 1, 2], [0, 1], {0})
    members = batch.n_id[batch.shared_neg_index]
    assert [set(members[row]) for row in batch.shared_neg_mask] == [{1}, {2}]
    with pytest.raises(graphtap.InvalidRequest, match="one seed_time for all of a batch"):
        graph.sample_links([2, 3], [-1], **options)
    with pytest.raises(graphtap.InvalidRequest, match="happened at 5, before its seed_time"):
        graph.sample_links([2, 3], [-1], seed_time=6, **options)
    assert len(list(graph.link_loader([2, 3], [-1], batch_size=1, **options))) == 2


def test_no_row_of_a_member_sees_its_foreign_key(client):
    edges = {("order", "of", "user"): (range(9), np.arange(9) % 3)}
    graph = create(client, edges=edges, foreign_keys=["of"])
    options = {"shared_negatives": 4, "mode": "triplet", "random_seed": 0}
    batch = graph.sample_links([0, 1], [-1], edge_type="rev_of", **options)
    assert batch.shared_neg_mask.any(0).all()
    assert batch["rev_of"].edge_index.size == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"negatives": 1}, "or shared_negatives, but not both"),
        ({"disjoint": True}, "shared_negatives has no meaning with disjoint"),
        ({"labels": [0]}, "the label of negatives"),
        ({"pad_to": (9, 9)}, "pad_to cannot lay out"),
        ({"shared_negatives": 0}, "shared_negatives"),
        ({"negative_candidates": []}, "among the negative_candidates"),
    ],
)
def test_what_has_no_meaning_is_refused(cpu, options, message):
    graph = from_pairs(cpu, [(0, 1), (1, 2)])
    with pytest.raises(graphtap.InvalidRequest, match=message):
        list(graph.link_loader([0], [1], **{"shared_negatives": 2} | options))


def test_too_many_are_refused_before_they_are_made(cpu):
    graph = from_pairs(cpu, [(0, 1), (1, 2)])
    with pytest.raises(graphtap.TooLarge):
        graph.sample_links([0] * 1000, shared_negatives=10**9, mode="triplet")
    with pytest.raises(graphtap.InvalidRequest, match="an amount for each source, or shared"):
        graph.negatives([0], 2, shared_negatives=2)


def test_in_binary_mode_the_order_of_undirected_pairs_does_not_tell_them_from_negatives(cpu):
    graph = create(cpu, *skewed_edges(200, 300), undirected=True)
    given = np.stack(graph.edge_ends(range(300)))
    given = given[:, given[0] < given[1]]
    options = {"shared_negatives": 5, "random_seed": 0}
    triplets = graph.sample_links(pairs=given, mode="triplet", **options)
    links, members = np.nonzero(triplets.shared_neg_mask)
    drawn = triplets.n_id[np.stack([triplets.src_index[links], triplets.shared_neg_index[members]])]
    batch = graph.sample_links(pairs=given, **options)
    np.testing.assert_equal(
        batch.n_id[batch.edge_label_index], np.hstack([given, np.sort(drawn, 0)])
    )
