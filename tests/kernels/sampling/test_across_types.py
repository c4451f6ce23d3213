"""One fan-out for all of a node's edge types, and one `edge_index` for them all."""

from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest

import graphtap
from support.graphs import create
from support.oracle import assert_follows, assert_same, candidates
from support.typed_worlds import NODES, SHAPES, edges_in, keys_of, part, world

TIMED = {"time_attr": "t", "seed_time": 6}
OPTIONS = {
    "uniform": {},
    "replace": {"replace": True},
    "weights": {"weight_attr": "w", "disjoint": True},
    "labor": {"strategy": "labor"},
    "time": TIMED,
    "last": TIMED | {"strategy": "last", "time_window": 4},
    "weights in time": TIMED | {"weight_attr": "w", "replace": True},
}
COMMON = {"across_types": True, "return_e_id": True, "random_seed": 2}


def check_shared(batch, made, fanouts, options, is_hidden=lambda *_: False):
    def is_visible(kind, edge):
        age, weight = 6 - made.columns[kind]["t"][edge], made.columns[kind]["w"][edge]
        is_past = "time_attr" not in options or 0 < age <= options.get("time_window", 99)
        return is_past and (weight > 0 or "weight_attr" not in options)

    for node_type in batch.node_types or ["node"]:
        kinds = [kind for kind in made.edges if kind[2] == node_type]
        drawn = [(kind, *edge) for kind in kinds for edge in edges_in(batch, kind)]
        for row, (owner, node) in enumerate(keys_of(batch, node_type)):
            choices = {
                (kind, edge): (owner, other)
                for kind in kinds
                for edge, other in candidates(made.edges[kind], node, "in")
                if is_visible(kind, edge) and not is_hidden(kind, edge, other, node, owner)
            }
            own = [(kind, edge, src) for kind, edge, src, dst in drawn if dst == row]
            assert all(choices[kind, e] == keys_of(batch, kind[0])[src] for kind, e, src in own)
            fanout = [*fanouts, 0][part(batch, node_type).hop[row]]
            if options.get("replace"):
                assert len(own) == fanout * bool(choices)
            else:
                assert len(own) == len(set(own)) == min(fanout, len(choices))
            if options.get("strategy") == "last":
                times, every = (
                    sorted(-made.columns[kind]["t"][edge] for kind, edge, *_ in each)
                    for each in (own, choices)
                )
                assert times == every[:fanout]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_a_node_draws_one_fan_out_from_all_its_visible_edges(client, shape, options):
    made = world(client, shape)
    graph, target, (src, dst) = made.graph, made.target, made.edges[made.target]
    for batch in graph.loader(
        made.seeds([0, 5, 11, 0, 2]), [4, 2], batch_size=3, **COMMON | options
    ):
        check_shared(batch, made, [4, 2], options)

    links, times = [0, 1, 2], made.columns[target]["t"]
    batch = graph.sample_links(links, [4, 2], edge_type=target, **COMMON | options)

    def is_hidden(kind, edge, other, node, owner):
        return kind == target and any(
            {other, node} == {src[link], dst[link]}
            and ("time_attr" not in options or times[edge] == times[link])
            for link in (links if part(batch, kind[2]).batch is None else [links[owner]])
        )

    check_shared(batch, made, [4, 2], options, is_hidden)


def test_a_batch_does_not_depend_on_those_beside_it_and_every_device_agrees(cpu, client):
    seeds = np.arange(12).reshape(4, 3)
    graphs = [world(each, "many types").graph for each in (client, cpu)]
    for options in OPTIONS.values():
        loader = graphs[0].loader(("a", seeds.ravel()), [3, 3], batch_size=3, **COMMON | options)
        for own, batch in zip(seeds, loader, strict=True):
            again = COMMON | options | {"random_seed": batch.random_seed}
            assert_same(batch, graphs[1].sample(("a", own), [3, 3], **again))


@pytest.mark.parametrize("shape", ["few types", "many types"])
def test_a_changed_graph_draws_as_a_fresh_one(cpu, shape):
    fresh, edges, columns = world(cpu, shape)

    def piece(rows):
        ends = {kind: [each[rows] for each in own] for kind, own in edges.items()}
        return ends, {kind: {n: c[rows] for n, c in own.items()} for kind, own in columns.items()}

    def batches(graph):
        further = [TIMED | {"time_from": "edge"}, TIMED | {"subgraph_type": "induced"}]
        calls = (COMMON | options for options in [*OPTIONS.values(), *further])
        return [graph.sample(("a", None), [3, 2], **options) for options in calls]

    (ends, data), (later, rows) = piece(slice(5)), piece(slice(5, None))
    graph = create(cpu, edges=ends, edge_data=data, num_nodes=dict.fromkeys("ab", NODES))
    batches(graph)  # So that its indexes are brought up to date, and not built.
    for kind in edges:
        graph = graph.add_edges(*later[kind], edge_data=rows[kind], edge_type=kind)
    for one, other in zip(batches(graph), batches(fresh), strict=True):
        assert_same(one, other)


def chance_of(order, weights, replace):
    left = weights.sum() - (not replace) * np.append(0, weights[list(order)].cumsum()[:-1])
    return np.prod(weights[list(order)] / left)


@pytest.mark.parametrize("sizes", [[1, 4], [1, 0, 2, 1, 1]])
@pytest.mark.parametrize("name", ["uniform", "replace", "weights", "labor"])
def test_draws_follow_the_edges_and_not_the_types(cpu, sizes, name):
    """Node 0 has the neighbours 1 to 5, and 6, which is the hidden link's."""
    ids, kinds = np.arange(1, 6), [("a", f"r{i}", "a") for i in range(len(sizes))]
    sources = np.split(ids, np.cumsum(sizes)[:-1])
    sources[-1] = np.append(6, sources[-1])
    edges = {kind: (src, 0 * src) for kind, src in zip(kinds, sources, strict=True)}
    graph = create(cpu, edges=edges, edge_data={k: {"w": src**2} for k, (src, _) in edges.items()})
    options = OPTIONS[name] | {"edge_type": kinds[-1], "homogeneous": True, "batch_size": 1}
    loader = graph.link_loader(np.zeros(3000, np.int64).tolist(), [2], **COMMON | options)
    drawn = [sorted(batch.n_id[batch.edge_index[0]] - 1) for batch in loader]

    weights, chances = (ids**2.0 if name == "weights" else np.ones(5)), Counter()
    for order in product(range(5), repeat=2) if name == "replace" else permutations(range(5), 2):
        chances[tuple(sorted(order))] += chance_of(order, weights, name == "replace")
    assert_follows(drawn, chances)


@pytest.mark.parametrize(
    ("fanouts", "options", "cause"),
    [
        ({"r": [1], "s": [2]}, {}, "their fan-outs are 1 and 2"),
        ([1], {"weight_attr": "t"}, "only one of them has weights"),
        ([1], TIMED | {"static": ["s"], "strategy": "last"}, "only one of them has times"),
    ],
)
def test_types_that_cannot_be_compared_are_refused(cpu, fanouts, options, cause):
    edges = {("a", "r", "a"): ([1], [0]), ("a", "s", "a"): ([2], [0])}
    graph = create(cpu, edges=edges, edge_data={"r": {"t": [1]}})
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        graph.sample(("a", [0]), fanouts, across_types=True, **options)
    batch = graph.sample(("a", [0]), {"r": [1], "s": [0]}, across_types=True, **options)
    assert batch["a"].n_id.tolist() == [0, 1]


@pytest.mark.parametrize("options", [{}, {"expand": "all"}, {"subgraph_type": "induced"}])
def test_a_homogeneous_batch_has_each_edge_with_its_type(cpu, options):
    graph, edges, columns = world(cpu, "one")
    options = COMMON | options | {"batch_size": 2, "edge_data": ["t"]}
    loaders = (graph.loader([0, 1, 5], [3, 3], homogeneous=h, **options) for h in (True, False))
    for batch, typed in zip(*loaders, strict=True):
        assert batch.n_id.tolist() == typed["a"].n_id.tolist()
        for number, kind in enumerate(edges):
            own = batch.edge_data["edge_type"] == number
            assert batch.edge_index[:, own].tolist() == typed[kind].edge_index.tolist()
            assert batch.e_id[own].tolist() == typed[kind].e_id.tolist()
            assert (batch.edge_data["t"][own] == columns[kind]["t"][batch.e_id[own]]).all()
        if "subgraph_type" not in options:
            for layer, blocks in zip(batch.layers(), typed.layers(), strict=True):
                counts = np.bincount(layer.edge_data["edge_type"], minlength=len(edges))
                assert counts.tolist() == [blocks[kind].edge_index.shape[1] for kind in edges]


def test_an_rgcn_on_homogeneous_layers_gives_the_whole_graphs_output(cpu):
    torch = pytest.importorskip("torch")
    conv = pytest.importorskip("torch_geometric.nn").RGCNConv(3, 3, 9)
    graph, edges, _ = world(cpu, "one")
    whole = torch.from_numpy(np.hstack(list(edges.values())))
    types = torch.arange(9).repeat_interleave(torch.tensor([len(s) for s, _ in edges.values()]))
    x = theirs = torch.rand(12, 3)
    (data,) = graph.loader([4, 0], [-1, -1], batch_size=2, homogeneous=True, output="pyg")
    ours = x[data.n_id]
    for layer in data.layers():
        ours = conv(layer.pair(ours), layer.edge_index, layer.edge_data["edge_type"])
        theirs = conv(theirs, whole, types)
    assert len(data.edge_type) == data.num_edges
    torch.testing.assert_close(ours, theirs[[4, 0]], atol=1e-4, rtol=1e-4)


def test_what_cannot_be_homogeneous_is_refused(cpu):
    edges = {("a", "r", "a"): ([1], [0]), ("a", "s", "a"): ([0], [1])}
    data = {"r": {"t": [1], "edge_type": [1]}, "s": {"edge_type": [2]}}
    graph = create(cpu, edges=edges, edge_data=data, node_data={"a": {"x": [1.0, 2.0]}})
    for own, options, cause in [
        (world(cpu, "few types").graph, {}, "one node type"),
        (graph, {"edge_data": ["t"]}, "'t' on every edge type"),
        (graph, {"edge_data": ["edge_type"]}, "'edge_type' of its own"),
        (graph, {"pre_aggregate": ["x"]}, "pre_aggregate"),
    ]:
        with pytest.raises(graphtap.InvalidRequest, match=cause):
            own.sample(("a", [0]), [1], homogeneous=True, **options)
