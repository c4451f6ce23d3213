"""Links of many types in one batch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create
from support.oracle import assert_follows, assert_same

NODES, EDGES = 9, 12


def random_graph(client, rng, relations, node_types, **options):
    """Also each type's [2, E] edges, with those of the reverses."""
    kinds = [
        (*rng.choice(node_types, 1), f"r{i}", *rng.choice(node_types, 1)) for i in range(relations)
    ]
    edges = {tuple(map(str, kind)): rng.integers(0, NODES, (2, EDGES)) for kind in kinds}
    graph = create(
        client,
        edges=edges,
        num_nodes={name: NODES for kind in edges for name in kind[::2]},
        edge_data={kind: {"t": np.arange(EDGES) // 2} for kind in edges},
        reverse_of=dict.fromkeys(edges),
        add_reverse=True,
        **options,
    )
    return graph, edges | {(d, f"rev_{r}", s): ends[::-1] for (s, r, d), ends in edges.items()}


def pairs_in(batch):
    """Each link and then each negative, as (type, source's row, destination's row, link)."""
    kinds = [batch.edge_types[number] for number in batch.edge_label_type]
    if hasattr(batch, "edge_label_index"):
        links = np.arange(len(kinds)) % batch.num_positives
        return list(zip(kinds, *batch.edge_label_index, links, strict=True))
    ends = zip(kinds, batch.src_index, batch.dst_pos_index, batch.dst_neg_index, strict=True)
    listed = [(kind, src, [dst, *others], i) for i, (kind, src, dst, others) in enumerate(ends)]
    return [(kind, src, dst[turn], i) for turn in range(3) for kind, src, dst, i in listed]


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 7]),
    st.sampled_from([["a"], ["a", "b"]]),
    st.sampled_from(["binary", "triplet"]),
    st.sampled_from([{}, {"disjoint": True}, {"time_attr": "t", "seed_time": 4}]),
)
def test_each_link_has_its_types_negatives_and_hiding(client, seed, relations, names, mode, more):
    rng = np.random.default_rng(seed)
    graph, edges = random_graph(client, rng, relations, names)
    graph = graph.set_edge_data([0], {"t": [0]}, edge_type="r0") if seed % 3 == 0 else graph
    given = {kind: rng.integers(0, EDGES, rng.integers(3)) for kind in edges}
    listed = [(kind, edge) for kind, ids in given.items() for edge in ids]
    options = {"negatives": 2, "mode": mode, "return_e_id": True} | more
    for batch in graph.link_loader(
        given, [-1], batch_size=8, shuffle=True, random_seed=0, **options
    ):
        links, pairs = [listed[i] for i in batch.input_id], pairs_in(batch)
        own = {"edge_type": list(edges), "random_seed": batch.random_seed} | options
        own["edge_label_type"] = [batch.edge_types.index(kind) for kind, _ in links]
        assert_same(batch, graph.sample_links([edge for _, edge in links], [-1], **own))

        hidden = set()
        for at, (kind, src_row, dst_row, link) in enumerate(pairs):
            src, dst = batch[kind[0]].n_id[src_row], batch[kind[2]].n_id[dst_row]
            assert kind == links[link][0]
            is_own = [src, dst] == edges[kind][:, links[link][1]].tolist()
            assert is_own == (at < len(links))
            if not is_own:
                assert (kind[0], src) != (kind[2], dst)
                assert "time_attr" in more or [src, dst] not in edges[kind].T.tolist()
            owner = batch[kind[0]].batch[src_row] if more else 0
            moment = links[link][1] // 2 if "time_attr" in more else None
            ends = frozenset([(kind[0], src), (kind[2], dst)])
            hidden.add((kind[1].removeprefix("rev_"), ends, owner, moment))
        for kind, (src, dst) in edges.items():
            nodes, expected = batch[kind[2]], []
            for row in range(nodes.num_sampled_nodes[0]):
                for edge in np.flatnonzero(dst == nodes.n_id[row]):
                    ends = frozenset([(kind[0], src[edge]), (kind[2], dst[edge])])
                    moment = edge // 2 if "time_attr" in more else None
                    key = (
                        kind[1].removeprefix("rev_"),
                        ends,
                        nodes.batch[row] if more else 0,
                        moment,
                    )
                    expected += [edge] if key not in hidden and (moment or 0) < 4 else []
            assert batch[kind].e_id.tolist() == expected
    client.delete_graph(graph.name)


@pytest.mark.parametrize(
    "options",
    [
        {"negatives": 1.5},
        {"negatives": 2, "mode": "triplet", "weight_attr": "t", "expand": "all"},
        {"negatives": 1, "time_attr": "t", "strategy": "last"},
        {"shared_negatives": 3, "strategy": "labor"},
    ],
)
@pytest.mark.parametrize("undirected", [False, True])
def test_links_of_one_type_among_many_give_that_types_batch(client, options, undirected):
    graph, _ = random_graph(client, np.random.default_rng(0), 6, ["a"], undirected=undirected)
    options = options | {"num_neighbors": [2, 1], "random_seed": 0}
    many = graph.sample_links({"r3": [5, 1, 8]}, edge_type="*", **options).to_dict()
    one = graph.sample_links([5, 1, 8], edge_type="r3", **options).to_dict()
    assert set(many.pop("edge_label_type")) == {3}
    assert one.pop("edge_type") == ("a", "r3", "a")
    np.testing.assert_equal(many, one)


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("seed", range(4))
def test_a_shared_negative_hides_only_in_the_type_of_its_link(client, seed, count):
    rng = np.random.default_rng(seed)
    graph, edges = random_graph(client, rng, 5, ["a"])
    options = {"edge_type": list(edges), "shared_negatives": count, "mode": "triplet"}
    options |= {"batch_size": 7, "shuffle": True, "return_e_id": True, "random_seed": seed}
    for batch in graph.link_loader(None, [-1], **options):
        nodes, hidden = batch["a"].n_id, set()
        others = nodes[np.append(batch.shared_neg_index, batch.dst_pos_index)]
        links = batch.edge_label_type, nodes[batch.src_index], nodes[batch.dst_pos_index]
        for number, src, dst, mask in zip(*links, batch.shared_neg_mask, strict=True):
            ends = edges[kind := batch.edge_types[number]]
            are_free = ~np.isin(others, [src, *ends[1, ends[0] == src]])
            np.testing.assert_equal(mask, are_free[:count])
            hidden |= {(kind[1][-2:], frozenset([src, end])) for end in [dst, *others[are_free]]}
        for kind, ends in edges.items():
            assert batch[kind].e_id.tolist() == [
                edge
                for node in nodes[: batch["a"].num_sampled_nodes[0]]
                for edge in np.flatnonzero(ends[1] == node)
                if (kind[1][-2:], frozenset(ends[:, edge])) not in hidden
            ]


def test_a_star_is_every_visible_edge_of_the_graphs_own_types(connect, cpu):
    graph, edges = random_graph(cpu, np.random.default_rng(0), 5, ["a"])
    seen = connect(cpu.url).graph(graph.name).view(exclude_edges={"r1": range(2, EDGES)})
    triples = [
        (batch.edge_types[number], *ends)
        for batch in seen.link_loader(None, [1], edge_type="*", batch_size=7)
        for number, *ends in zip(
            batch.edge_label_type, *batch["a"].n_id[batch.edge_label_index], strict=True
        )
    ]
    assert triples == [
        (kind, *ends)
        for kind in list(edges)[:5]
        for ends in edges[kind].T[: 2 if kind[1] == "r1" else None]
    ]


def test_negatives_are_even_among_the_free_pairs_of_their_own_type(client):
    edges = {("a", f"r{i}", "a"): ([0], [i]) for i in range(1, 6)}
    graph = create(client, edges=edges)
    options = {"pairs": [[0] * 5, [0] * 5], "edge_label_type": range(5), "edge_type": "*"}
    batch = graph.sample_links(negatives=1000, mode="triplet", random_seed=0, **options)
    for linked, drawn in enumerate(batch["a"].n_id[batch.dst_neg_index], 1):
        assert_follows(drawn[:, None], {(node,): 1 / 4 for node in {1, 2, 3, 4, 5} - {linked}})
    batch = graph.sample_links(shared_negatives=50, mode="triplet", random_seed=0, **options)
    members = batch["a"].n_id[batch.shared_neg_index]
    np.testing.assert_equal(batch.shared_neg_mask, (members > 0) & (members != np.c_[1:6]))


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_padding_keeps_each_end_among_its_own_node_type(cpu, mode):
    graph, _ = random_graph(cpu, np.random.default_rng(1), 5, ["a", "b"])
    options = {"edge_type": "*", "negatives": 2, "mode": mode, "batch_size": 16, "shuffle": True}
    loaders = [
        graph.link_loader(None, [2], random_seed=0, pad_to=sizes, **options)
        for sizes in (None, ([12, 12], [40]))
    ]
    for plain, padded in zip(*loaders, strict=True):
        plain_ends, padded_ends = (
            [
                (kind, batch[kind[0]].n_id[src], batch[kind[2]].n_id[dst])
                for kind, src, dst, link in pairs_in(batch)
                if not batch.is_padding[link]
            ]
            for batch in (plain, padded)
        )
        assert plain_ends == padded_ends
        for kind, src, dst, link in pairs_in(padded):
            assert padded[kind[0]].node_mask[src] == (not padded.is_padding[link])
            assert padded[kind[2]].node_mask[dst] == (not padded.is_padding[link])


def test_in_pyg_they_are_attributes_of_the_whole_batch(cpu):
    pytest.importorskip("torch_geometric")
    graph, _ = random_graph(cpu, np.random.default_rng(0), 5, ["a"])
    for more, names in (
        ({"negatives": 1}, ["edge_label_index", "edge_label"]),
        ({"shared_negatives": 3, "mode": "triplet"}, ["src_index", "shared_neg_mask"]),
    ):
        batch = next(iter(graph.link_loader(None, [2], edge_type="*", batch_size=30, **more)))
        data = batch.to_pyg()
        assert data.validate(raise_on_error=False)
        for name in [*names, "edge_label_type", "input_id"]:
            np.testing.assert_equal(data[name].numpy(), getattr(batch, name))
        assert data.edge_types == batch.edge_types


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([0], {"edge_type": "*"}, "need edge_label_type"),
        ([0], {"edge_type": "r", "edge_label_type": [0]}, "needs edge_type as a list"),
        ([0], {"edge_type": ["r"], "edge_label_type": [1]}, "a:s:b, which edge_type does not name"),
        ([0], {"edge_type": "*", "edge_label_type": [2]}, "there are 2 edge types"),
        ([0], {"edge_type": "*", "edge_label_type": [0, 1]}, "Lengths must be equal"),
        ({"r": [0], "s": [0, 2]}, {}, r"edges\['a:s:b'\]\[1\] is 2"),
        ({"r": [0.5]}, {}, "flat array of integers"),
        ({"r": [0]}, {"edge_type": "r"}, "give edge_type as a list"),
        ({"r": [0]}, {"edge_label_type": [0]}, "goes with one array"),
        ({"q": [0]}, {}, "Name one edge type"),
        (None, {"edge_type": []}, "at least one edge type"),
        (None, {"edge_type": "*", "shared_negatives": 2}, "all join the same node types"),
        (None, {"edge_type": "*", "negatives": 1, "negative_candidates": [0]}, "dict by node type"),
        (None, {"edge_type": "*", "pairs": [[0, 0], [2, 2]], "edge_label_type": [0, 1]}, "is 2"),
    ],
)
def test_bad_links_are_refused(cpu, edges, options, message):
    graph = create(cpu, edges={("a", "r", "a"): ([0], [2]), ("a", "s", "b"): ([0, 1], [0, 1])})
    with pytest.raises(graphtap.InvalidRequest, match=message):
        graph.sample_links(edges, **options)
