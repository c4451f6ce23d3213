"""Keys in and keys out, in one round trip."""

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create
from support.servers import fresh_name

CUSTOMERS = ["ann", "bø", 'c"', "dee", "eve"]
PRODUCTS = [70, -3, 2**40, 9]
BUYS = [0, 0, 1, 2, 3, 3, 4], [0, 1, 1, 2, 0, 3, 3]
KEYS = {"customer": CUSTOMERS, "product": PRODUCTS}


def make_shop(client):
    return client.create_graph(
        fresh_name(),
        edges={("customer", "buys", "product"): BUYS},
        keys=KEYS,
        edge_data={"buys": {"t": np.arange(7)}},
        node_data={"customer": {"y": np.arange(5)}},
        add_reverse=True,
    )


@pytest.fixture(scope="module")
def shop(server):
    return make_shop(server("cpu"))


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def assert_keys_follow_ids(batch, keys=KEYS):
    for node_type, own in keys.items():
        assert batch[node_type].keys.tolist() == [own[i] for i in batch[node_type].n_id]


def test_every_kind_of_batch_gives_keys(client):
    shop = make_shop(client)
    by_key = shop.sample(
        keys=("customer", ["dee", "ann"]), num_neighbors=[-1, -1], return_keys=True
    )
    assert by_key["customer"].keys.tolist() == ["dee", "ann", "eve", "bø"]
    links = shop.sample_links([0, 5], [2], edge_type="buys", negatives=1, return_keys=True)
    subgraphs = shop.subgraph(("product", [[3, 1], [2]]), return_keys=True)
    loaded = shop.loader("customer", [2, 2], batch_size=2, return_keys=True)
    for batch in (by_key, links, *subgraphs, *loaded):
        assert_keys_follow_ids(batch)
    assert [each["product"].keys.tolist() for each in subgraphs] == [[9, -3], [2**40]]


@given(
    keys=st.lists(st.sampled_from([*CUSTOMERS, "new", ""]), max_size=6),
    options=st.sampled_from([{}, {"disjoint": True}, {"time_attr": "t"}, {"max_nodes": 7}]),
)
def test_skipping_equals_asking_for_the_rest(shop, keys, options):
    found, times = np.array([key in CUSTOMERS for key in keys], bool), np.arange(len(keys)) + 2
    ids = [CUSTOMERS.index(key) for key in keys if key in CUSTOMERS]
    options = options | {"num_neighbors": [2, 2], "random_seed": 3, "seed_data": ["y"]}

    def at(when):
        return options | ({"seed_time": when} if "time_attr" in options else {})

    got = shop.sample(keys=("customer", keys), on_missing="skip", **at(times)).to_dict()
    assert got.pop("found").tolist() == found.tolist()
    assert plain(got) == plain(shop.sample(("customer", ids), **at(times[found])).to_dict())


def test_json_batches_are_cut_from_the_keys_as_given(shop):
    keys = ["ann", "x", "y", "z", "q", "eve", "dee"]
    body = {"keys": keys, "node_type": "customer", "num_neighbors": [-1], "batch_size": 2}
    body |= {
        "on_missing": "skip",
        "return_keys": True,
        "time_attr": "t",
        "seed_time": [*range(1, 8)],
    }
    got = httpx.post(f"{shop.client.url}/v1/graphs/{shop.name}/sample", json=body).json()["batches"]
    assert [each["found"] for each in got] == [[True, False], [False] * 2, [False, True], [True]]
    assert [each["seed_time"] for each in got] == [[1], [], [6], [7]]
    assert [each["nodes"]["customer"]["keys"] for each in got] == [["ann"], [], ["eve"], ["dee"]]
    assert [each["nodes"]["product"]["keys"] for each in got] == [[70], [], [], [70, 9]]


def test_a_loader_takes_keys_and_its_positions_cover_the_found(shop):
    keys, times = ["x", "dee", "y", "z", "ann", "eve"], np.arange(6) + 10
    options = {"batch_size": 2, "on_missing": "skip", "return_keys": True, "time_attr": "t"}
    loader = shop.loader(keys=("customer", keys), num_neighbors=[2], seed_time=times, **options)
    assert [batch.input_id.tolist() for batch in loader] == [[1], [], [4, 5]]
    for batch in loader:
        own = batch["customer"]
        assert own.keys[own.seed_index].tolist() == [keys[i] for i in batch.input_id]
        assert batch.seed_time.tolist() == times[batch.input_id].tolist()
    again = shop.loader(
        keys=("customer", list(keys)), num_neighbors=[2], seed_time=times, **options
    )
    assert again.state_dict()["inputs"] == loader.state_dict()["inputs"]


def test_two_keys_in_a_tuple_are_told_to_go_in_a_list(cpu):
    graph = cpu.create_graph(fresh_name(), [0], [1], keys=["007", "7"])
    with pytest.raises(graphtap.InvalidRequest, match=r"go in a list: \['007', '7'\]"):
        graph.sample(keys=("007", "7"), num_neighbors=[1])
    assert graph.sample(keys=["007", "7"], num_neighbors=[1]).n_id.tolist() == [0, 1]


def test_keys_follow_a_graph_that_changes(cpu):
    live = cpu.graph(make_shop(cpu).name, follow=True)
    ask = {"keys": ("customer", ["new", "ann"]), "num_neighbors": [-1], "on_missing": "skip"}
    assert live.sample(**ask).found.tolist() == [False, True]
    with live.changes() as change:
        change.add_nodes(keys=["new"], node_type="customer", node_data={"y": [0]})
        change.add_nodes(keys=[5], node_type="product")
        change.add_edges(
            ["new"] * 2, [5, 9], edge_type="buys", edge_data={"t": [8, 9]}, by_key=True
        )
        change.remove_nodes(["ann"], node_type="customer", by_key=True)
    batch = live.sample(**ask, return_keys=True)
    assert batch.found.tolist() == [True, False]
    assert batch["product"].keys.tolist() == [5, 9]
    by_id = live.sample(("customer", [0, 5, 6, -1]), [1], on_missing="skip")
    assert by_id.found.tolist() == [False, True, False, False]


def test_without_keys_a_key_is_an_id(cpu):
    graph = cpu.create_graph(fresh_name(), [1, 2], [0, 0])
    batch = graph.sample(keys=[7, 0], num_neighbors=[-1], on_missing="skip", return_keys=True)
    assert (batch.found.tolist(), batch.keys.tolist()) == ([False, True], [0, 1, 2])


def test_signed_and_unsigned_keys_are_not_confused(cpu):
    keys = np.array([2**64 - 1, 4], np.uint64)
    graph = cpu.create_graph(fresh_name(), [1], [0], keys=keys)
    ask = {"num_neighbors": [1], "on_missing": "skip", "return_keys": True}
    assert graph.sample(keys=[-1, 4], **ask).found.tolist() == [False, True]
    assert graph.sample(keys=[2**64 - 1], **ask).keys.tolist() == keys.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": ("customer", ["ann", "new"])}, "no customer key 'new'"),
        ({"keys": ("product", ["70"]), "on_missing": "skip"}, "Its keys are integers"),
        ({"keys": ("customer", [0]), "on_missing": "skip"}, "Its keys are text"),
        ({"keys": ("customer", ["ann", None])}, "all text or all integers"),
        ({"keys": ("customer", ["ann"]), "seeds": [0]}, "either seeds or keys"),
        ({}, "either seeds or keys"),
        ({"keys": ("customer", ["ann"]), "on_missing": "add"}, "on_missing"),
        (
            {"keys": ("customer", ["x", "ann"]), "on_missing": "skip"}
            | {"time_attr": "t", "seed_time": [3]},
            "1 times for 2 seeds",
        ),
    ],
)
def test_mistakes_are_named(shop, arguments, message):
    with pytest.raises(graphtap.InvalidRequest, match=message):
        shop.sample(num_neighbors=[1], **arguments)


def test_pyg_gets_keys_and_flags(shop):
    pytest.importorskip("torch_geometric")
    keys, options = ("customer", ["x", "eve"]), {"on_missing": "skip", "return_keys": True}
    (data,) = shop.loader(keys=keys, num_neighbors=[-1], batch_size=2, output="pyg", **options)
    assert (data["customer"].n_key, data["product"].n_key.tolist()) == (["eve"], [9])
    assert (data["customer"].found.tolist(), data["customer"].input_id.tolist()) == ([0, 1], [1])


def test_a_mask_keeps_its_places_when_a_node_that_it_selects_is_removed(cpu):
    graph = create(cpu, [1, 2, 3], [0, 0, 1], edge_data={"t": [1, 2, 3]}).remove_nodes([1])
    mask, timed = np.array([1, 1, 1, 0], bool), {"time_attr": "t", "seed_time": [5, 6, 7]}
    assert graph.sample(mask, [1], on_missing="skip").found.tolist() == [True, False, True]
    for options in (timed, timed | {"on_missing": "skip"}):
        assert graph.sample(mask, [1], **options).seed_time.tolist() == [5, 7]
        (batch,) = graph.loader(mask, [1], batch_size=3, **options)
        assert (batch.seed_time.tolist(), batch.input_id.tolist()) == ([5, 7], [0, 2])


def test_a_following_handle_outlives_its_graph_becoming_typed(cpu):
    live = cpu.graph(create(cpu, [0], [1]).name, follow=True)
    cpu.create_graph(live.name, edges={("u", "r", "v"): ([0], [0])}, keys={"u": ["p"], "v": ["q"]})
    batch = live.sample(keys=("v", ["q"]), num_neighbors=[1], return_keys=True)
    assert batch["u"].keys.tolist() == ["p"]


@pytest.mark.parametrize("key", [None, b"a", "\ud800"], ids=ascii)
def test_what_cannot_be_a_key_is_named(cpu, key):
    with pytest.raises(graphtap.InvalidRequest, match="all text or all integers"):
        create(cpu, [0], [1], keys=["a", "b"]).sample(keys=[key], num_neighbors=[1])
