import ml_dtypes
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create

sizes_around_a_chunk = st.lists(st.sampled_from([0, 1, 2, 30, 97, 256, 257, 700]), max_size=5)
seeds = st.integers(0, 2**32)


def split(values, sizes):
    return np.split(values, np.cumsum(sizes))[:-1] if sizes else []


@given(sizes_around_a_chunk, st.sampled_from([(), (1,), (37,), (2, 3)]), seeds)
def test_reductions_and_softmax_match_numpy(client, sizes, shape, seed):
    rng = np.random.default_rng(seed)
    values = 9 * rng.standard_normal((sum(sizes), *shape), np.float32)
    weights, parts = rng.random(len(values)) + 0.1, split(values.astype(float), sizes)

    def expect(got, reduce, *more):
        rows = [
            reduce(*args) if len(args[0]) else np.zeros(shape)
            for args in zip(parts, *more, strict=True)
        ]
        np.testing.assert_allclose(
            got, np.reshape(rows, (len(sizes), *shape)), rtol=1e-4, atol=1e-3
        )

    for name in ("sum", "mean", "max", "min"):
        expect(
            client.ops.segment_reduce(values, sizes, name), lambda p, name=name: getattr(p, name)(0)
        )
    weighted = client.ops.segment_reduce(values, sizes, "mean", weights)
    expect(weighted, lambda p, w: np.average(p, 0, w), split(weights, sizes))
    expected = [values[:0], *(scipy.special.softmax(part, 0) for part in parts if len(part))]
    softmax = client.ops.segment_softmax(values, sizes)
    np.testing.assert_allclose(softmax, np.concatenate(expected), rtol=2e-5, atol=1e-37)


@given(
    st.lists(st.sampled_from([0, 3, 96, 97, 500, 8193, 20_000]), max_size=3),
    st.sampled_from([1, 5, 200, 1500]),
    st.sampled_from([None, 0, -1]),
    st.booleans(),
    st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i8", "u8"]),
)
def test_topk_matches_a_stable_sort(client, sizes, k, by, descending, dtype):
    values = np.random.default_rng(k).integers(-100, 100, (sum(sizes), 2)).astype(dtype)
    got, indices = client.ops.segment_topk(values, sizes, k, by, descending)
    for part, best, places in zip(split(values, sizes), got, indices, strict=True):
        keys = np.unique(part, return_inverse=True)[1].reshape(part.shape)
        order = np.argsort(-keys if descending else keys, 0, kind="stable")[:k]
        expected = np.take_along_axis(part, order, 0) if by is None else part[order[:, by]]
        np.testing.assert_array_equal(places[: len(order)], order if by is None else order[:, by])
        np.testing.assert_array_equal(best[: len(order)], expected, strict=True)
        assert (places[len(order) :] == -1).all()
        assert not best[len(order) :].any()


@pytest.mark.parametrize("kind", ["constant", "positive", "mixed"])
def test_a_sum_of_a_million_rows_keeps_its_precision(client, kind):
    noise = np.random.default_rng(0).standard_normal((1_000_000, 4), np.float32)
    constant = np.broadcast_to(np.float32([0.1, 1 / 3, 0.7, 1.001]), noise.shape)
    values = {"constant": constant, "positive": np.exp(3 * noise), "mixed": noise}[kind]
    error = client.ops.segment_reduce(values, [len(values)], "sum")[0] - values.sum(0, float)
    assert (np.abs(error) <= 1e-5 * np.abs(values).sum(0, float)).all()


def test_empty_members_give_zero(client):
    assert client.ops.segment_reduce([1.0, 1.0], [0, 2, 0], "sum").tolist() == [0, 2, 0]
    assert client.ops.segment_reduce([-3.0, -1.0], [0, 2], "max").tolist() == [0, -1]
    assert client.ops.segment_reduce([3.0], [0, 1], "mean", [2.0]).tolist() == [0, 3]


def test_integer_sums_are_exact_and_do_not_wrap(client):
    assert client.ops.segment_reduce(np.full(300, 127, "i1"), [300], "sum").tolist() == [38100]
    assert client.ops.segment_reduce([2**60, 1], [2], "sum").tolist() == [2**60 + 1]
    assert client.ops.segment_reduce([True, True], [2], "sum").tolist() == [2]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_summed_as_float32(client, half):
    ones = np.ones((5000, 300), half)
    total = client.ops.sparse_segment_reduce(ones, range(5000), np.arange(5000) // 4096, "sum")
    assert total.dtype == half
    assert total[:, -1].tolist() == [4096, 904]
    assert client.ops.segment_softmax(ones[:4], [4])[0, 0] == 0.25


def test_non_finite_values_in_long_segments(client):
    values = np.zeros((600, 4), np.float32)
    values[:300, 0], values[:, 1], values[599, 2], values[0, 3] = -np.inf, -np.inf, np.inf, np.nan
    softmax = client.ops.segment_softmax(values, [600])
    np.testing.assert_allclose(softmax[:, 0], np.repeat([0, 1 / 300], 300), rtol=1e-6)
    assert np.isnan(softmax[:, 1:]).all()
    np.testing.assert_equal(
        client.ops.segment_reduce(values, [600], "max"), [[0, -np.inf, np.inf, np.nan]]
    )


def test_readouts_of_chosen_members_with_edges_in_any_order(client):
    edge_data = {"w": [1.0, 10.0, 2.0, 20.0], "k": [1, 1, 3, 1]}
    graph = create(
        client, [0, 2, 1, 3], [1, 3, 0, 2], edge_data=edge_data, member_offsets=[0, 2, 2, 4]
    )
    options = {"on": "edges", "members": [2, 1, 0]}
    assert graph.readout("w", "sum", weight_attr="k", **options).tolist() == [30, 0, 7]
    values, indices = graph.readout("w", "topk", k=1, **options)
    assert (values.tolist(), indices.tolist()) == ([[20], [0], [2]], [[1], [-1], [1]])
    np.testing.assert_allclose(
        graph.readout("w", "softmax", **options)[2:], scipy.special.softmax([1, 2])
    )


def test_a_lone_graph_is_one_member(client):
    assert create(client, [], [], node_data={"x": [4.0, 2.0]}).readout("x", "min").tolist() == [2]


@pytest.mark.parametrize(
    ("op", "arguments", "cause"),
    [
        ("segment_reduce", ([1.0], [2], "sum"), "sizes adds up to 2, but there are 1 rows"),
        ("segment_reduce", ([1.0], [2, -1], "sum"), r"sizes\[1\] is -1"),
        ("segment_reduce", ([1.0], [2**62] * 4 + [1], "sum"), "more than 64 bits"),
        ("segment_reduce", ([1], [1], "mean"), "not defined for int64"),
        ("segment_reduce", ([1.0], [1], "max", [1.0]), "Weights go with"),
        ("segment_reduce", ([1.0], [1], "sum", [1.0, 2.0]), "values has 1, weights has 2"),
        ("segment_softmax", ([1], [1]), "not defined for int64"),
        ("broadcast", ([1, 2], [1]), "values has 2, sizes has 1"),
        ("sparse_segment_reduce", ([1.0], [0, 0], [1, 0], "sum"), "must be sorted"),
        ("sparse_segment_reduce", ([1.0], [1], [0], "sum"), r"indices\[0\] is 1"),
        ("sparse_segment_reduce", ([1.0], [0], [5], "sum", 5), "num_segments is 5"),
        ("reindex", ([1, 1], [], [0, 0]), "holds 1 more than once"),
        ("reindex", ([1], [2], [1, 0]), "count has 2 entries, but x has 1"),
        ("compact", ([0, 1], [7], [3]), "holds 7, which is not among"),
    ],
)
def test_bad_input_names_its_cause(cpu, op, arguments, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        getattr(cpu.ops, op)(*arguments)


def test_huge_results_are_refused_before_they_are_made(cpu):
    for call in (
        lambda: cpu.ops.segment_topk([1.0], [1], 2**38),
        lambda: cpu.ops.broadcast([1.0], [2**50]),
        lambda: cpu.ops.sparse_segment_reduce([1.0], [0], [2**50], "sum"),
    ):
        with pytest.raises(graphtap.TooLarge, match="reply_pool_bytes"):
            call()
