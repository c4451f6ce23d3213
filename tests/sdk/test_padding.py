"""A padded batch, with its masks applied, is the batch without `pad_to`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphtap import InvalidRequest, TooLarge
from support import layered
from support.graphs import create
from support.layered import COLUMNS, DRAWS, SEEDS, edge_parts

SIZES = {"totals": (900, 800), "by hop": ([40, 200, 700], [200, 600])}


def shapes(value):
    if isinstance(value, dict):
        return {name: shapes(item) for name, item in value.items()}
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else None


def both(make, pad_to, **options):
    plain, padded = (list(make(random_seed=0, pad_to=each, **options)) for each in (None, pad_to))
    assert len(padded) > 1
    assert all(shapes(each.to_dict()) == shapes(padded[0].to_dict()) for each in padded)
    return zip(plain, padded, strict=True)


def unpadded(nodes, rows):
    assert nodes.node_mask[rows].all()
    return (nodes.node_mask.cumsum() - 1)[rows]


def assert_is_the_same_graph(plain, padded):
    for (_, _, edges, nodes), (_, src, own, dst) in zip(
        *map(edge_parts, (plain, padded)), strict=True
    ):
        assert_array_equal(dst.n_id[dst.node_mask], nodes.n_id)
        assert_array_equal(dst.node_data["x"][dst.node_mask], nodes.node_data["x"])
        assert not dst.node_data["x"][~dst.node_mask].any()
        assert len(dst.hop) == len(dst.n_id)
        for side, ends in enumerate((src, dst)):
            real = own.edge_index[side, own.edge_mask]
            assert_array_equal(unpadded(ends, real), edges.edge_index[side])
            assert not ends.node_mask[own.edge_index[side, ~own.edge_mask]].any()
        assert_array_equal(own.e_id[own.edge_mask], edges.e_id)
        assert_array_equal(own.edge_data["w"][own.edge_mask], edges.edge_data["w"])
        if hasattr(edges, "neighbor_data"):
            assert_array_equal(own.neighbor_data["x"][dst.node_mask], edges.neighbor_data["x"])
    real = ~padded.is_padding
    assert_array_equal(padded.input_id[real], plain.input_id)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("draw", ["plain", "all", "temporal", "capped", "pre_aggregate"])
def test_node_batches(cpu, draw, is_typed, sizes):
    graph = layered.typed(cpu) if is_typed else layered.ordinary(cpu)
    options = COLUMNS | DRAWS[draw] | {"batch_size": 4, "seed_data": ["y"]}
    options |= {"seeds": ("a", SEEDS) if is_typed else SEEDS}
    options |= {"num_neighbors": [2] * (3 if draw == "pre_aggregate" else 2)}
    for plain, padded in both(graph.loader, SIZES[sizes], **options):
        assert_is_the_same_graph(plain, pickle.loads(pickle.dumps(padded)))
        seeds, own = (each["a"] if is_typed else each for each in (plain, padded))
        assert own.batch_size == len(own.seed_mask) == 4 + (draw == "temporal")
        assert_array_equal(own.seed_data["y"][own.seed_mask], seeds.seed_data["y"])
        assert_array_equal(own.seed_index[~padded.is_padding], seeds.seed_index)
        assert_array_equal(own.seed_mask[own.seed_index], ~padded.is_padding)
        if draw == "temporal":
            assert_array_equal(own.batch[own.node_mask], seeds.batch)
            assert padded.is_padding[own.batch[~own.node_mask]].all()


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(
    ("mode", "negatives"), [("binary", 0), ("binary", 1.5), ("binary", 2), ("triplet", 2)]
)
@pytest.mark.parametrize("draw", ["plain", "temporal"])
def test_link_batches(cpu, draw, mode, negatives, is_typed, sizes):
    graph = layered.typed(cpu) if is_typed else layered.ordinary(cpu)
    options = COLUMNS | DRAWS[draw] | {"batch_size": 4, "mode": mode, "negatives": negatives}
    options |= {"edges": range(7), "num_neighbors": [2, 2], "edge_type": "r1" if is_typed else None}
    for plain, padded in both(graph.link_loader, SIZES[sizes], **options):
        assert_is_the_same_graph(plain, padded)
        src, dst = (padded["a"], padded["b"]) if is_typed else (padded, padded)
        if mode == "triplet":
            for name, nodes in (("src_index", src), ("dst_pos_index", dst), ("dst_neg_index", dst)):
                rows = getattr(padded, name)[~padded.is_padding]
                assert_array_equal(unpadded(nodes, rows), getattr(plain, name))
            continue
        places = np.flatnonzero(padded.edge_label_mask)
        for side, nodes in enumerate((src, dst)):
            rows = padded.edge_label_index[side, places]
            assert_array_equal(unpadded(nodes, rows), plain.edge_label_index[side])
            if draw == "temporal":
                assert_array_equal(nodes.batch[rows], places)
        goes_with = np.arange(len(places)) % plain.num_positives
        assert_array_equal(places % padded.num_positives, goes_with)
        if negatives:
            assert_array_equal(padded.edge_label[places], plain.edge_label)


def test_a_spare_member_owns_the_padding(cpu):
    graph = create(
        cpu,
        [0, 2, 3, 5],
        [1, 3, 4, 6],
        node_data={"x": layered.X[:7]},
        edge_data={"w": np.ones(4)},
        member_offsets=[0, 2, 5, 7],
        member_data={"y": [7, 8, 9]},
    )
    options = COLUMNS | {"batch_size": 2, "member_data": ["y"]}
    for plain, padded in (pairs := list(both(graph.member_loader, (8, 3), **options))):
        assert_is_the_same_graph(plain, padded)
    last = pairs[-1][1]
    assert (last.ptr.tolist(), last.batch.tolist()) == ([0, 2, 2, 8], [0, 0, 2, 2, 2, 2, 2, 2])
    assert last.member_data["y"].tolist() == [9, 0, 0]
    with pytest.raises(InvalidRequest, match="Members have no hops"):
        list(graph.member_loader(pad_to=([8, 1], [3])))


def test_keys_and_skipped_seeds(cpu):
    graph = create(cpu, [1], [0], keys=["ann", "bob"])
    options = {"on_missing": "skip", "return_keys": True, "batch_size": 3, "pad_to": (4, 2)}
    (batch,) = graph.loader(keys=["nobody", "ann"], num_neighbors=[1], **options)
    assert batch.keys.tolist() == ["ann", "bob", "", ""]
    assert batch.found.tolist() == [False, True, False]
    assert batch.is_padding.tolist() == [False, True, True]


def test_a_loader_that_follows_its_graph_pads(cpu):
    graph = cpu.graph(layered.ordinary(cpu).name, follow=True)
    (batch,) = graph.link_loader(range(3), [1], batch_size=4, negatives=2, pad_to=(60, 30))
    assert (batch.n_id.shape, batch.edge_label_index.shape) == ((60,), (2, 12))


def test_sizes_by_type(cpu):
    pad_to = {"a": 30, "*": 20}, {"r0": 11, ("a", "r1", "b"): 0, "*": 9}
    (batch,) = layered.typed(cpu).loader(("a", [0]), [2], pad_to=pad_to)
    assert [len(batch[t].n_id) for t in ("a", "b", "far")] == [30, 20, 20]
    assert [batch[f"r{n}"].edge_index.shape[1] for n in range(4)] == [11, 0, 9, 9]


def test_a_batch_that_does_not_fit_gives_its_size(cpu):
    graph = create(cpu, [1, 2, 3], [0, 0, 0])
    assert len(list(graph.loader([0], [-1], pad_to=(5, 3)))) == 1
    with pytest.raises(TooLarge, match=r"4 nodes and needs room for 5, not 4; it has 3 edges"):
        list(graph.loader([0], [-1], pad_to=(4, 2)))
    with pytest.raises(TooLarge, match=r"\[1, 3\] nodes and needs room for \[8, 4\], not \[2, 9\]"):
        list(graph.loader([0], [-1], batch_size=8, pad_to=([2, 9], [3])))
    with pytest.raises(TooLarge, match="2 edges of 'a:r0:a'"):
        list(layered.typed(cpu).loader(("a", [0]), [2], pad_to=(99, {"r0": 1, "*": 9})))


@pytest.mark.parametrize(
    ("pad_to", "message"),
    [
        (50, r"must be \(nodes, edges\)"),
        ((50, -1), "got -1"),
        ((50.5, 9), "got 50.5"),
        (([9, 9], 9), "not a mixture"),
        (([9], [9]), "1 sizes for the nodes of 'a', but needs 2"),
        (({"c": 9, "*": 9}, 9), "'c' does not name exactly one node type"),
        ((9, {"r0": 9}), "no size for the edge types a:r1:b"),
    ],
)
def test_bad_sizes(cpu, pad_to, message):
    with pytest.raises(InvalidRequest, match=message):
        list(layered.typed(cpu).loader(("a", [0]), [1], pad_to=pad_to))


def test_the_masks_count_each_seed_and_link_once_over_the_ranks(cpu):
    graph, seeds, links = create(cpu, range(9), range(1, 10)), [], []
    for rank in range(2):
        options = {"batch_size": 4, "rank": rank, "world_size": 2, "pad_to": (60, 60)}
        for batch in graph.loader([5, 6, 5, 7, 8], [1], **options):
            seeds += batch.n_id[: batch.batch_size][batch.seed_mask].tolist()
        for batch in graph.link_loader(range(5), [1], negatives=2, **options):
            links += batch.edge_label[batch.edge_label_mask].tolist()
    assert (sorted(seeds), sorted(links)) == ([5, 6, 7, 8], [0] * 10 + [1] * 5)
