"""Induced and bidirectional batches, against the graph's own edge lists."""

from functools import partial

import numpy as np
import pytest

import graphtap
from graphtap_kernels.sampling.induced import MIN_SEARCHED
from support import servers
from support.graphs import create, from_pairs, skewed_edges
from support.oracle import ORDINARY, assert_same, candidates
from support.typed_worlds import NODES, SHAPES, edges_in, keys_of, part, world

SEEDS, TIMES = [0, 3, 0, 7, 1, 9], np.array([8, 5, 3, 6, 0, 7])
TIMED = {"time_attr": "t", "seed_time": TIMES}
OPTIONS = {
    "plain": {},
    "disjoint": {"disjoint": True, "replace": True},
    "capped": {"max_nodes": 6, "expand": "all", "weight_attr": "w"},
    "no hops": {"num_neighbors": []},
    "time": TIMED,
    "window": TIMED | {"time_window": 3, "strategy": "last", "across_types": True},
}
COMMON = {"num_neighbors": [2, 1], "return_e_id": True, "edge_data": ["t"], "random_seed": 1}


def assert_induced(batch, edges, allowed=lambda *_: True, direction="in"):
    """`allowed(edge type, edge id, neighbour, node, owner)` narrows the edges."""
    for kind, ends in edges.items():
        rows = {key: row for row, key in enumerate(keys_of(batch, kind[0]))}
        expected = [
            (edge, rows[owner, other], row)
            for row, (owner, node) in enumerate(keys_of(batch, kind[2]))
            for edge, other in candidates(ends, node, direction)
            if (owner, other) in rows and allowed(kind, edge, other, node, owner)
        ]
        assert sorted(edges_in(batch, kind)) == sorted(expected)
        assert part(batch, kind).num_sampled_edges == [len(expected)]


def pairs_of(graph, seeds, kind, **options):
    """Each batch, with the directional one that it comes from."""
    loaders = (
        graph.loader(seeds, batch_size=4, **COMMON | options, subgraph_type=each)
        for each in (kind, "directional")
    )
    for batch, drawn in zip(*loaders, strict=True):
        for node_type in batch.node_types or [None]:
            assert keys_of(batch, node_type) == keys_of(drawn, node_type)
            assert part(batch, node_type).hop.tolist() == part(drawn, node_type).hop.tolist()
        yield batch, drawn


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_an_induced_batch_has_every_visible_edge_among_its_nodes(client, shape, options):
    for seed in range(3):
        graph, edges, columns = made = world(client, shape, seed)
        for batch, _ in pairs_of(graph, made.seeds(SEEDS), "induced", **options):

            def is_past(kind, edge, other, node, owner, batch=batch, columns=columns):
                age = TIMES[batch.input_id[owner]] - columns[kind]["t"][edge]
                return "time_attr" not in options or 0 < age <= options.get("time_window", 99)

            assert_induced(batch, edges, is_past)
            for kind in edges:
                own = part(batch, kind)
                assert own.edge_data["t"].tolist() == columns[kind]["t"][own.e_id].tolist()


@pytest.mark.parametrize("direction", ["out", "both"])
def test_induced_edges_run_as_the_drawn_ones_do(client, direction):
    graph, edges, _ = world(client, "ordinary")
    for batch, _ in pairs_of(graph, SEEDS, "induced", direction=direction):
        assert_induced(batch, edges, direction=direction)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("disjoint", [False, True])
def test_no_induced_edge_is_a_target_held_out_or_removed(client, shape, disjoint):
    graph, edges, _ = made = world(client, shape)
    target = made.target
    graph = graph.remove_edges([10, 11], edge_type=target).view(exclude_edges={target: [12, 13]})
    options = COMMON | {"edge_type": target, "negatives": 1, "disjoint": disjoint}
    for batch in graph.link_loader(range(9), batch_size=5, subgraph_type="induced", **options):
        ends = part(batch, target[0]).n_id[batch.edge_label_index].T.tolist()
        hidden = {(link * disjoint, frozenset(pair)) for link, pair in enumerate(ends)}

        def is_shown(kind, edge, other, node, owner, hidden=hidden):
            is_gone = 10 <= edge < 14 or (owner, frozenset([other, node])) in hidden
            return kind != target or not is_gone

        assert_induced(batch, edges, is_shown)


def test_zeros_leave_a_type_out_and_a_type_with_no_time_is_refused(cpu):
    edges = {("a", "r", "b"): ([0], [0]), ("b", "s", "a"): ([0], [0])}
    graph = create(cpu, edges=edges, edge_data={"r": {"t": [1]}}, reverse_of={"s": None})
    options = {"subgraph_type": "induced", "time_attr": "t", "seed_time": 5}
    batch = graph.sample(("b", [0]), {"r": [1], "s": [0]}, **options)
    assert (batch["r"].num_sampled_edges, batch["s"].num_sampled_edges) == ([1], [0])
    with pytest.raises(graphtap.InvalidRequest, match="b:s:a have no time"):
        graph.sample(("b", [0]), [1], **options)  # No hop draws from it.


def hub_edges(relations):
    """Nodes 0 and 1 have rows so long that they are searched, with many parallel edges."""
    rng, count = np.random.default_rng(0), 5 * MIN_SEARCHED
    kinds = [("a", f"r{i}", "a") for i in range(relations)]
    ends = {k: (rng.integers(0, 500, count), rng.choice([0, 0, 1, 1, 2], count)) for k in kinds}
    for _, dst in ends.values():
        dst[::2][dst[::2] == 2] = 3
    return ends, {kind: {"t": rng.integers(0, 9, count)} for kind in kinds}


@pytest.mark.parametrize("relations", [1, 4])
def test_a_hubs_row_is_searched_with_the_same_result(client, relations):
    edges, columns = hub_edges(relations)
    graph = create(client, edges=edges, edge_data=columns)
    (target, (src, dst)), *_ = edges.items()
    for _ in range(2):
        chosen = [7, 1, 2, 0, 400, 3]
        for nodes, batch in zip(sets := [chosen, [0], []], graph.subgraph(sets), strict=True):
            for kind, (sources, targets) in edges.items():
                ids = [np.flatnonzero(np.isin(sources, nodes) & (targets == n)) for n in nodes]
                assert batch[kind].e_id.tolist() == [edge for own in ids for edge in own]
                assert batch["a"].n_id[batch[kind].edge_index[0]].tolist() == [
                    *sources[batch[kind].e_id]
                ]
        link = int(np.flatnonzero(dst == 0)[0])
        options = {"time_attr": "t", "seed_time": 8, "time_window": 6, "edge_type": target}
        batch = graph.sample_links([link], subgraph_type="induced", **COMMON | options)

        def is_shown(kind, edge, other, node, _, link=link, src=src):
            when = columns[kind]["t"][edge]
            is_own = (kind, other, node, when) == (target, src[link], 0, columns[target]["t"][link])
            return 2 <= when < 8 and not is_own

        assert_induced(batch, edges, is_shown)
        graph = graph.add_edges([7, 1], [0, 0], edge_data={"t": [3, 4]}, edge_type=target)
        edges[target] = src, dst = np.append(src, [7, 1]), np.append(dst, [0, 0])
        columns[target]["t"] = np.append(columns[target]["t"], [3, 4])


@pytest.mark.parametrize("stride", [1, 63, 64, 4096])
def test_nodes_whose_ids_wrap_round_to_one_bit_are_told_apart(client, stride):
    src, dst = np.random.default_rng(0).integers(0, 200, (2, 4000)) * stride
    graph, chosen = create(client, src, dst), np.arange(199, 0, -7) * stride
    batch = graph.subgraph(chosen)
    assert sorted(batch.e_id) == np.flatnonzero(np.isin([src, dst], chosen).all(0)).tolist()
    assert batch.n_id[batch.edge_index].tolist() == [[*src[batch.e_id]], [*dst[batch.e_id]]]


def test_links_of_many_types_are_each_hidden_in_their_own(client):
    graph, edges, _ = world(client, "one")
    links = {kind: [0, 1] for kind in edges}
    options = COMMON | {"subgraph_type": "induced", "disjoint": True, "across_types": True}
    batch = graph.sample_links(links, edge_type=list(links), **options)

    def is_shown(kind, edge, other, node, owner):
        own, (src, dst) = list(links)[owner // 2], edges[kind]
        return kind != own or {other, node} != {src[owner % 2], dst[owner % 2]}

    assert_induced(batch, edges, is_shown)


def test_the_limit_on_edges_counts_those_found_and_not_those_passed_over():
    src, dst = skewed_edges(3000, 2_500_000)  # More than a slab.
    with servers.start(max_sampled_edges=300_000) as client:
        graph, chosen = create(client, src, dst), np.arange(0, 300, 3)
        inside = np.flatnonzero(np.isin(src, chosen) & np.isin(dst, chosen))
        for batch in graph.subgraph([chosen] * 8):
            assert sorted(batch.e_id) == inside.tolist()
        with pytest.raises(graphtap.TooLarge, match="max_sampled_edges"):
            graph.subgraph(range(3000))


def assert_both_ways(batch, drawn, back):
    """`back` has the type that each type's edges run back in."""
    for kind in back:
        expected = {}
        turned = [(e, b, a) for t in back if back[t] == kind for e, a, b in edges_in(drawn, t)]
        for edge, src, dst in edges_in(drawn, kind) + turned:
            expected.setdefault((dst, src), edge)
        assert edges_in(batch, kind) == [(e, s, d) for (d, s), e in sorted(expected.items())]
        assert part(batch, kind).num_sampled_edges == [len(expected)]


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_a_bidirectional_batch_has_each_drawn_pair_once_each_way(client, options):
    graph, _, columns = world(client, "ordinary")
    for batch, drawn in pairs_of(graph, SEEDS, "bidirectional", **options):
        assert_both_ways(batch, drawn, {ORDINARY: ORDINARY})
        assert batch.edge_data["t"].tolist() == columns[ORDINARY]["t"][batch.e_id].tolist()

    _, edges, columns = world(client, "many types")
    sizes = dict.fromkeys("ab", NODES)
    graph = create(client, edges=edges, edge_data=columns, num_nodes=sizes, add_reverse=True)
    back = {kind: (kind[2], f"rev_{kind[1]}", kind[0]) for kind in edges}
    for batch, drawn in pairs_of(graph, ("a", SEEDS), "bidirectional", **options):
        assert_both_ways(batch, drawn, back | {turned: kind for kind, turned in back.items()})
        for kind, turned in back.items():
            own = batch[turned]
            assert own.edge_data["t"].tolist() == columns[kind]["t"][own.e_id].tolist()


def test_bidirectional_batches_equal_pygs(cpu):
    sampler = pytest.importorskip("torch_geometric.sampler")
    ends = skewed_edges(NODES, 40)
    edges = {("a", "r", "b"): ends, ("b", "rev_r", "a"): ends[::-1], ("a", "s", "a"): ends}
    graph, options = create(cpu, edges=edges), {"output": "pyg", "batch_size": 3, "random_seed": 0}
    (drawn,), (batch,) = (
        graph.loader(("a", [0, 1, 2]), [2, 2], subgraph_type=kind, **options)
        for kind in ("directional", "bidirectional")
    )
    rows, columns = ({t: drawn[t].edge_index[side] for t in edges} for side in range(2))
    theirs = sampler.HeteroSamplerOutput({}, rows, columns, None).to_bidirectional()
    for kind in edges:
        expected = zip(theirs.row[kind].tolist(), theirs.col[kind].tolist(), strict=True)
        assert sorted(map(tuple, batch[kind].edge_index.T.tolist())) == sorted(expected)
        assert "num_sampled_edges" not in batch[kind]


def test_no_target_comes_back_the_other_way(client):
    graph, _, _ = world(client, "ordinary")
    for batch in graph.link_loader(
        None, [-1, -1], batch_size=7, negatives=1, subgraph_type="bidirectional", random_seed=0
    ):
        shown = set(map(tuple, batch.edge_index.T.tolist()))
        assert shown
        assert shown.isdisjoint(map(tuple, batch.edge_label_index.T.tolist()))


@pytest.mark.parametrize("kind", ["induced", "bidirectional"])
def test_such_batches_pad_to_totals_and_have_no_layers(cpu, kind):
    graph, _, _ = world(cpu, "ordinary")
    options = {"subgraph_type": kind, "batch_size": 6, "random_seed": 0}
    (batch,), (padded,) = (graph.loader(SEEDS, [2], **options, pad_to=p) for p in (None, (20, 99)))
    assert padded.edge_index[:, padded.edge_mask].tolist() == batch.edge_index.tolist()
    assert_same(batch, graph.sample(SEEDS, [2], subgraph_type=kind, random_seed=batch.random_seed))
    for refused in (
        batch.layers,
        padded.layers,
        lambda: batch.blocks,
        lambda: graph.loader(SEEDS, [2], layers="csr", **options),
        lambda: list(graph.loader(SEEDS, [2], pad_to=([9, 20], [99]), **options)),
    ):
        with pytest.raises(graphtap.InvalidRequest, match=f"{kind}' adds edges"):
            refused()


def test_in_pyg_each_induced_link_and_negative_has_its_own_number(cpu):
    pytest.importorskip("torch_geometric")
    options = {"subgraph_type": "induced", "disjoint": True, "negatives": 2}
    data = world(cpu, "ordinary").graph.sample_links([0, 1], [2], **options).to_pyg()
    assert data.batch[data.edge_label_index].tolist() == [list(range(6))] * 2


def test_what_has_no_meaning_is_refused(cpu):
    def refused(cause, call, *arguments, **options):
        with pytest.raises(graphtap.InvalidRequest, match=cause):
            call(*arguments, [1], **{"subgraph_type": "bidirectional"} | options)

    plain = from_pairs(cpu, [(1, 0)], node_data={"x": [1.0, 2.0]})
    refused("subgraph_type", plain.sample, [0], subgraph_type="all")
    refused("pre_aggregate", plain.sample, [0], subgraph_type="induced", pre_aggregate=["x"])
    edges = {("a", "r", "b"): ([0, 1], [0, 1])}
    refused("no type for the edges of a:r:b", create(cpu, edges=edges).sample, ("b", [0]))
    own = create(cpu, edges=edges | {("b", "rev_r", "a"): ([0, 1], [0, 1])})
    refused("no id or row", own.sample, ("b", [0]), return_e_id=True)


@pytest.mark.parametrize("kind", ["induced", "bidirectional"])
@pytest.mark.parametrize("add_reverse", [False, True])
def test_no_added_edge_shows_a_negatives_foreign_key(cpu, kind, add_reverse):
    edges = {("staff", "reports_to", "staff"): ([1, 2, 3, 4], [0, 0, 1, 1])}
    graph = create(cpu, edges=edges, foreign_keys=["reports_to"], add_reverse=add_reverse)
    options = {"edge_type": "reports_to", "subgraph_type": kind, "disjoint": True}
    with pytest.raises(graphtap.InvalidRequest, match=f"{kind}' cannot hide .* foreign key"):
        graph.sample_links([0], [-1, -1], negatives=1, **options)
    shown = graph.sample_links([0], [-1], hide_targets=False, return_e_id=True, **options)
    assert 0 in shown["reports_to"].e_id


@pytest.mark.parametrize("shape", ["ordinary", "one"])
@pytest.mark.parametrize("kind", ["induced", "bidirectional"])
def test_pygs_own_loader_gets_no_count_that_would_trim_every_edge(cpu, shape, kind):
    loader = pytest.importorskip("torch_geometric.loader")
    from graphtap.pyg.remote import FeatureStore, GraphStore, Sampler
    from graphtap.tensors import tensor

    graph, seeds = world(cpu, shape).graph, tensor(np.arange(3))
    stores, sampler = (
        (FeatureStore(graph), GraphStore(graph)),
        Sampler(graph, [2, 2], subgraph_type=kind),
    )
    (data,) = loader.NodeLoader(
        stores, sampler, ("a", seeds) if shape == "one" else seeds, batch_size=3
    )
    assert data.num_edges
    assert not any("num_sampled_edges" in store for store in data.edge_stores)


@pytest.mark.parametrize("negatives", ["negatives", "shared_negatives"])
@pytest.mark.parametrize("kind", ["directional", "induced", "bidirectional"])
def test_max_nodes_never_cuts_a_batch_that_has_negatives(cpu, kind, negatives):
    graph, options = world(cpu, "ordinary").graph, {"subgraph_type": kind, "random_seed": 0}
    draw = partial(graph.sample_links, [0], [-1, -1], **options, **{negatives: 1})
    nodes = len(draw().n_id)
    assert not draw(max_nodes=nodes).truncated
    with pytest.raises(graphtap.InvalidRequest, match="give the negatives away"):
        draw(max_nodes=nodes - 1)
