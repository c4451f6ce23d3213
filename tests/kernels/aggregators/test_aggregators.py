import numpy as np
import pytest

import graphtap

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def heads(count, features, width):
    shapes = {"w": (width, features), "b_row": (1,), "b_col": (1,)}
    shapes |= dict.fromkeys(["a_row", "a_col", "b_out"], (width,))
    return {name: normal(count, *shape) for name, shape in shapes.items()}


def assert_gradients_match_differences(ops, op, arrays, **options):
    forward = getattr(ops, op)
    grad_y = normal(*forward(**arrays, **options).shape)
    gradients = getattr(ops, f"{op}_backward")(grad_y=grad_y, **arrays, **options)
    assert gradients.keys() == arrays.keys()
    for name, array in arrays.items():
        for _ in range(3):
            step = 1e-6 * normal(*array.shape)
            up, down = (forward(**arrays | {name: array + s}, **options) for s in (step, -step))
            expected = ((up - down) * grad_y).sum() / 2
            assert (gradients[name] * step).sum() == pytest.approx(expected, rel=1e-4, abs=1e-12)


@pytest.mark.parametrize("activation", ["none", "relu", "elu", "leakyrelu", "tanh", "sigmoid"])
def test_mean_gradients_with_dropout(client, activation):
    arrays = {"x": normal(4, 3, 5), "w": normal(2, 5), "b": normal(2)}
    options = {"activation": activation, "dropout": 0.3, "random_seed": 1}
    assert_gradients_match_differences(client.ops, "mean_aggregate", arrays, **options)


@pytest.mark.parametrize("form", ["dense", "edges"])
@pytest.mark.parametrize(("width", "transform"), [(3, "concat"), (4, "sum")])
@pytest.mark.parametrize("in_dropout", [0.0, 0.3])
def test_attention_gradients_with_dropout(client, form, width, transform, in_dropout):
    arrays = {"x": normal(6, 4), **heads(2, 4, width)}
    arrays |= {"w_res": normal(2, width, 4), "b_res": normal(2, width)} if width != 4 else {}
    options = {"in_dropout": in_dropout, "coef_dropout": 0.4, "random_seed": 2}
    options |= {"residual": True, "output_transform": transform}
    if form == "dense":
        arrays["bias_mat"] = normal(6, 6)
    else:
        options["edge_index"] = RNG.integers(0, 5, (2, 20))
    assert_gradients_match_differences(client.ops, "attention_aggregate", arrays, **options)


def test_an_edge_list_equals_its_mask_and_a_lonely_node_gets_its_bias(client):
    mask = RNG.random((300, 300)) < 0.9
    mask[7] = False
    x, parameters = normal(300, 5), heads(3, 5, 2) | {"activation": "none"}
    dense = client.ops.attention_aggregate(x, bias_mat=np.where(mask, 0, -np.inf), **parameters)
    edge_index = RNG.permutation(np.argwhere(mask)).T[::-1]
    np.testing.assert_allclose(
        client.ops.attention_aggregate(x, edge_index=edge_index, **parameters), dense
    )
    np.testing.assert_allclose(dense[7], parameters["b_out"].ravel())


def test_dropout_drops_its_share_and_scales_the_rest(client):
    ones = np.ones((200, 1, 100), np.float32)
    first, again, other = (
        client.ops.mean_aggregate(ones, dropout=0.2, random_seed=s) for s in (1, 1, 2)
    )
    assert set(first.flat) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.015)
    assert (first == again).all()
    assert ((first == 0) & (other == 0)).mean() == pytest.approx(0.04, abs=0.01)


def test_no_neighbours_give_zeros_and_relu_lets_nan_through(client):
    assert client.ops.mean_aggregate(np.ones((2, 0, 3)), w=np.ones((1, 3))).tolist() == [[0], [0]]
    assert np.isnan(client.ops.mean_aggregate([[[np.nan]]], activation="relu"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"a_row": normal(2, 2)}, r"a_row must be real with shape \[2, 3\]"),
        ({"x": normal(6, 5)}, "w must be real with shape"),
        ({"edge_index": [[0], [6]]}, r"edge_index\[1\]\[0\] is 6"),
        ({"bias_mat": normal(6, 6)}, "either bias_mat or edge_index"),
        ({"residual": True}, "w_res"),
        ({"in_dropout": 0.5}, "needs a random_seed"),
        ({"in_dropout": 1.0}, "in_dropout: Input should be less than 1"),
    ],
)
def test_bad_attention_names_its_cause(cpu, change, cause):
    fields = {"x": normal(6, 4), "edge_index": [[0], [1]], **heads(2, 4, 3)}
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        cpu.ops.attention_aggregate(**fields | change)
