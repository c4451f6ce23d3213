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
    are_listed = ids is not None and ids.dtype != bool
    for_links = [graph.sample_links, graph.link_loader] if are_listed else []
    for call in (graph.sample, graph.loader, *for_links):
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


@pytest.mark.parametrize("index", [list("bdac"), [40, 10, 30, 20]])
def test_series_that_go_by_other_labels_than_ids_are_taken_by_position(graph, index):
    table = TABLE.set_axis(index)
    batch = graph.sample(~table.is_train, seed_time=table.t, **BY_TIME)
    assert batch.n_id[batch.seed_index].tolist() == [2, 3]
    assert batch.seed_time.tolist() == [7, 8]


def test_a_frame_that_was_sorted_before_it_was_loaded_selects_its_edges(cpu):
    edges = pd.DataFrame({"src": [0, 1, 2, 3], "dst": [1, 2, 3, 0], "t": [8, 5, 7, 6]})
    edges = edges.sort_values("t")
    graph, is_late = create(cpu, edges.src, edges.dst, edge_data={"t": edges.t}), edges.t > 6
    assert graph.take("t", is_late, on="edges").tolist() == [7, 8]
    whole = graph.view(exclude_edges=is_late).sample(None, [-1], edge_data=["t"])
    assert sorted(whole.edge_data["t"]) == [5, 6]
    for chosen, times in ((is_late, [7, 8]), (None, [5, 6, 7, 8])):
        batch = graph.sample_links(chosen, seed_time=edges.t, **BY_TIME)
        assert batch.edge_label_time[: batch.num_positives].tolist() == times


def test_a_change_refuses_a_reordered_mask_of_edges(graph):
    with pytest.raises(graphtap.InvalidRequest, match="mask has an index"):
        graph.remove_edges(SHUFFLED.is_train)
