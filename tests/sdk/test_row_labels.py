"""Rows go by position, so a pandas index that shows another order is refused."""

import pandas as pd
import pytest

import graphtap
from support.graphs import create

TABLE = pd.DataFrame({"id": range(4), "t": [5, 6, 7, 8], "is_train": [True, True, False, False]})
SHUFFLED = TABLE.iloc[[2, 0, 3, 1]]
BY_TIME = {"num_neighbors": [1], "time_attr": "t"}


@pytest.fixture
def graph(cpu):
    columns = {"t": TABLE.t}
    return create(cpu, [0, 1, 2, 3], [1, 2, 3, 0], node_data={"x": TABLE.t}, edge_data=columns)


MASKED = {
    "sample": lambda g, mask: g.sample(mask, [1]),
    "skipping": lambda g, mask: g.sample(mask, [1], on_missing="skip"),
    "loader": lambda g, mask: g.loader(mask, [1]),
    "links": lambda g, mask: g.link_loader(mask, [1]),
    "view": lambda g, mask: g.view(exclude_edges=mask),
    "take": lambda g, mask: g.take("x", mask),
    "subgraph": lambda g, mask: g.subgraph(mask),
    "walk": lambda g, mask: g.random_walk(mask, 1),
    "candidates": lambda g, mask: g.negatives([2], negative_candidates=mask),
}


@pytest.mark.parametrize("call", MASKED.values(), ids=MASKED)
def test_a_reordered_mask_is_refused(graph, call):
    call(graph, TABLE.is_train)
    with pytest.raises(graphtap.InvalidRequest, match=r"mask has an index that starts \[2, 0, 3\]"):
        call(graph, SHUFFLED.is_train)


@pytest.mark.parametrize(
    ("ids", "times"),
    [
        (None, SHUFFLED.t),
        (TABLE.is_train, SHUFFLED.t),
        (TABLE.id, SHUFFLED.t),
        (SHUFFLED.id, TABLE.t),
    ],
)
def test_values_in_another_order_than_their_ids_are_refused(graph, ids, times):
    for call in (graph.sample, graph.loader, graph.sample_links, graph.link_loader):
        with pytest.raises(graphtap.InvalidRequest, match="seed_time has an index"):
            call(ids, seed_time=times, **BY_TIME)
    with pytest.raises(graphtap.InvalidRequest, match="seed_time has an index"):
        graph.negatives(ids, seed_time=times, time_attr="t")


@pytest.mark.parametrize(
    ("ids", "times", "expected"),
    [
        (SHUFFLED.id, SHUFFLED.t, [2, 0, 3, 1]),
        (SHUFFLED.id.to_numpy(), SHUFFLED.t, [2, 0, 3, 1]),
        (pd.Series([3, 1]), TABLE.t.loc[[3, 1]], [3, 1]),
        (TABLE.id[2:], TABLE.t[2:].reset_index(drop=True), [2, 3]),
        (~TABLE.is_train, TABLE.t, [2, 3]),
        (~TABLE.is_train, TABLE.t[2:], [2, 3]),
    ],
)
def test_series_that_line_up_are_taken(graph, ids, times, expected):
    batch = graph.sample(ids, seed_time=times, **BY_TIME)
    assert batch.n_id[batch.seed_index].tolist() == expected
    assert batch.seed_time.tolist() == TABLE.t[expected].tolist()
