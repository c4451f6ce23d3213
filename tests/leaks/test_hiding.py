"""Exactly a target and its reverse are hidden, and the order of its ends says nothing."""

from functools import partial

import numpy as np
import pytest

import graphtap
from support import servers
from support.cli import run
from support.graphs import create, from_pairs

BUYS, CLICKS = ("user", "buys", "item"), ("user", "clicks", "item")
CITES, CITED_BY = ("paper", "cites", "paper"), ("paper", "cited_by", "paper")
REV_BUYS, BOUGHT_BY = ("item", "rev_buys", "user"), ("item", "bought_by", "user")


def edge_ids(batch):
    return {kind[1]: sorted(batch[kind].e_id.tolist()) for kind in batch.edge_types}


def around(graph, link, relation, **options):
    return edge_ids(
        graph.sample_links([link], [-1], edge_type=relation, return_e_id=True, **options)
    )


def left_in(view):
    return {name.split(":")[1]: view.edges(edge_type=name).tolist() for name in view.schema.edges}


def test_other_relations_keep_the_pair_both_ways(client):
    graph = create(client, edges={BUYS: ([0], [0]), CLICKS: ([0, 0], [0, 1])}, add_reverse=True)
    assert around(graph, 0, "buys") == {
        "buys": [],
        "rev_buys": [],
        "clicks": [0],
        "rev_clicks": [0, 1],
    }
    seen = graph.view(exclude_edges={"buys": [0]})
    assert left_in(seen) == {"buys": [], "rev_buys": [], "clicks": [0, 1], "rev_clicks": [0, 1]}
    assert seen.sample(("user", [0]), [-1], return_e_id=True)["rev_clicks"].e_id.tolist() == [0, 1]


@pytest.mark.parametrize("add_reverse", [False, True])
def test_an_exact_mirror_is_a_reverse_whatever_its_name_and_order(client, add_reverse):
    edges = {CITES: ([0, 0, 2], [1, 2, 1]), CITED_BY: ([1, 2, 1], [2, 0, 0])}
    graph = create(client, edges=edges, add_reverse=add_reverse)
    assert graph.schema.edges["paper:cited_by:paper"].reverse_of == "paper:cites:paper"
    made = {"rev_cites": [1], "rev_cited_by": [0]} if add_reverse else {}
    assert around(graph, 0, "cites") == {"cites": [2], "cited_by": [1]} | made
    made = {"rev_cites": [1, 2], "rev_cited_by": [0, 1]} if add_reverse else {}
    for held in ({"cites": [0]}, {"cited_by": [2]}):
        assert (
            left_in(graph.view(exclude_edges=held)) == {"cites": [1, 2], "cited_by": [0, 1]} | made
        )


NEARLY = {BUYS: ([0, 0, 1], [0, 1, 1]), BOUGHT_BY: ([0, 1], [0, 0])}


def test_a_near_mirror_is_refused_until_it_is_declared(client):
    graph = create(client, edges=NEARLY)
    assert graph.sample(("user", [0]), [-1])["item"].n_id.tolist() == [0, 1]
    for call in (lambda: around(graph, 0, "buys"), lambda: graph.view(exclude_edges={"buys": [0]})):
        with pytest.raises(
            graphtap.InvalidRequest, match=r"67%.*reverse_of=\{'item:bought_by:user"
        ):
            call()
    for of, kept in (("buys", [1]), (BUYS, [1]), (None, [0, 1])):
        graph = create(client, edges=NEARLY, reverse_of={"bought_by": of})
        assert around(graph, 0, "buys")["bought_by"] == kept
        assert left_in(graph.view(exclude_edges={"buys": [0]}))["bought_by"] == kept


def test_a_near_mirror_is_found_among_many_edges(cpu):
    src, dst = np.random.default_rng(0).integers(0, 5000, (2, 300_000))
    for mirrored, is_refused in ((170_000, True), (130_000, False)):
        graph = create(cpu, edges={BUYS: (src, dst), BOUGHT_BY: (dst[-mirrored:], src[-mirrored:])})
        if is_refused:
            with pytest.raises(graphtap.InvalidRequest, match="not exactly its reverse"):
                around(graph, 0, "buys")
        else:
            assert (
                len(around(graph, 299_999, "buys")["bought_by"])
                == (src[-mirrored:] == src[-1]).sum()
            )


def test_a_symmetric_type_is_in_doubt_only_beside_a_directed_one(cpu):
    edges = {CITES: ([0], [1]), ("paper", "near", "paper"): ([0, 1, 1, 2], [1, 0, 2, 1])}
    with pytest.raises(graphtap.InvalidRequest, match="not exactly its reverse"):
        around(create(cpu, edges=edges), 0, "cites")
    assert around(create(cpu, edges=edges, undirected=True), 0, "cites")["cites"] == []


def test_a_declaration_overrules_names_and_is_checked(cpu):
    edges = {BUYS: ([0], [0]), REV_BUYS: ([0], [0]), CLICKS: ([0], [1])}
    graph = create(cpu, edges=edges, reverse_of={"rev_buys": None})
    assert around(graph, 0, "buys")["rev_buys"] == [0]
    with pytest.raises(graphtap.InvalidRequest, match="cannot be the reverse of user:buys:item"):
        create(cpu, edges=edges, reverse_of={"clicks": "buys"})
    with pytest.raises(graphtap.InvalidRequest, match="no edge type 'sold'"):
        create(cpu, edges=edges, reverse_of={"rev_buys": "sold"})


def test_declarations_and_dates_outlive_a_restart(tmp_path):
    (tmp_path / "a.csv").write_text("src,dst,t\n0,0,2020-01-01\n0,1,2020-01-02\n1,1,2020-01-03\n")
    (tmp_path / "b.csv").write_text("src,dst\n0,0\n1,0\n")
    with servers.start(data_dir=tmp_path / "data") as client:
        types = ["--edge-type=user:buys:item", "--edge-type=item:bought_by:user"]
        files = [tmp_path / "a.csv", tmp_path / "b.csv", "--url", client.url]
        told = run("load", "g", *files, *types, "--reverse-of=bought_by=buys")
        assert "the reverse of user:buys:item" in told
        schema = client.graph("g").with_node_data({"h": [1, 2]}, type="user").schema
    with servers.start(data_dir=tmp_path / "data") as client:
        assert client.graph("g").schema == schema
        assert schema.edges["user:buys:item"].columns["t"].datetime
        assert around(client.graph("g"), 0, "buys")["bought_by"] == [1]


@pytest.mark.parametrize(
    ("forward", "backward", "kept"),
    [
        ({"t": [1, 9, 5]}, {"t": [9, 5, 1]}, [1, 2]),
        ({}, {}, [0, 2]),
        ({"x": [[1, 1], [9, 9], [5, 5]]}, {"x": [[9, 9], [5, 5], [1, 1]]}, [1, 2]),
        ({"a": [1, 2, 3], "t": [1, 9, 5]}, {"a": [7, 8, 9], "t": [9, 5, 1]}, [1, 2]),
    ],
)
def test_a_view_takes_only_its_own_of_parallel_edges_from_a_reverse(
    client, forward, backward, kept
):
    edges = dict.fromkeys([BUYS, REV_BUYS], ([0] * 3, [0] * 3))
    graph = create(client, edges=edges, edge_data={BUYS: forward, REV_BUYS: backward})
    assert left_in(graph.view(exclude_edges={"buys": [1]}))["rev_buys"] == kept


def test_parallel_edges_that_nothing_tells_apart_are_refused(cpu):
    edges = dict.fromkeys([BUYS, REV_BUYS], ([0, 0], [0, 0]))
    graph = create(cpu, edges=edges, edge_data={BUYS: {"t": [1, 9]}, REV_BUYS: {"when": [9, 1]}})
    with pytest.raises(graphtap.InvalidRequest, match="a held-out 'when' could show"):
        graph.view(exclude_edges={"buys": [1]})
    assert left_in(graph.view(exclude_edges={"buys": [0, 1]}))["rev_buys"] == []


def test_a_graph_that_lists_its_edges_both_ways_holds_them_out_both_ways(client):
    ends = [*range(10), *range(1, 11)], [*range(1, 11), *range(10)]
    for reverse_of, gone in ((None, {3, 13}), ({"edge": None}, {3})):
        seen = create(client, *ends, reverse_of=reverse_of).view(exclude_edges=[3])
        assert set(range(20)) - set(seen.edges()) == gone


def test_a_coalesced_reverse_stays_while_any_of_its_edges_does(cpu):
    graph = create(cpu, edges={BUYS: ([0, 0], [0, 0]), REV_BUYS: ([0], [0])})
    assert left_in(graph.view(exclude_edges={"buys": [0]}))["rev_buys"] == [0]
    assert left_in(graph.view(exclude_edges={"buys": [0, 1]}))["rev_buys"] == []


@pytest.mark.parametrize("static", [[], ["rev_buys"], ["item"]])
def test_a_reverse_with_no_time_is_refused(cpu, static):
    edges = {BUYS: ([0, 0], [0, 1]), REV_BUYS: ([0, 1], [0, 0])}
    graph = create(cpu, edges=edges, edge_data={"buys": {"t": [5, 1]}})
    for call in (partial(around, graph, 0, "buys"), partial(graph.view, before=3)):
        with pytest.raises(graphtap.InvalidRequest, match="the future of their reverse"):
            call(time_attr="t", static=static)


@pytest.mark.parametrize(
    ("copy", "options", "is_refused"),
    [
        (np.float64, {}, False),
        (np.float64, {"inclusive": True}, False),
        (np.int64, {}, True),
        (np.float32, {}, False),
        (np.float32, {"seed_time": 9}, True),
        (np.ceil, {}, False),
        (np.ceil, {"seed_time": 9}, True),
    ],
)
def test_no_link_sees_a_reverse_that_has_another_time(cpu, copy, options, is_refused):
    edges, times = {BUYS: ([0, 0], [0, 0]), REV_BUYS: ([0, 0], [0, 0])}, np.array([5.1, 1.1])
    data = {"buys": {"t": times}, "rev_buys": {"t": copy(times[::-1])}}
    draw = partial(around, create(cpu, edges=edges, edge_data=data), 0, "buys", time_attr="t")
    if is_refused:
        with pytest.raises(graphtap.InvalidRequest, match="would see themselves"):
            draw(**options)
    else:
        assert draw(**options) == {"buys": [1], "rev_buys": [0]}


@pytest.mark.parametrize("node_data", [{}, {"t": [0, 2]}])
def test_at_a_later_time_a_link_is_hidden_both_ways_and_its_history_stays(client, node_data):
    edges, later = [(0, 1), (1, 0), (0, 1), (1, 0)], {"time_attr": "t", "seed_time": [6]}
    graph = from_pairs(client, edges, edge_data={"t": [5, 5, 3, 4]}, node_data=node_data)
    assert sorted(graph.sample_links([0], [-1], return_e_id=True, **later).e_id) == [2, 3]
    edges = dict.fromkeys([BUYS, REV_BUYS], ([0, 0], [0, 0]))
    graph = create(client, edges=edges, edge_data={BUYS: {"t": [5, 3]}, REV_BUYS: {"t": [3, 5]}})
    assert around(graph, 0, "buys", **later) == {"buys": [1], "rev_buys": [0]}


def test_pairs_are_hidden_by_their_own_time_or_refused(client):
    graph = from_pairs(client, [(0, 1), (0, 1)], edge_data={"t": [5, 3]})
    options = {"pairs": [[0], [1]], "time_attr": "t", "return_e_id": True}
    with pytest.raises(graphtap.InvalidRequest, match=r"as edge ids.*own time"):
        graph.sample_links(None, [-1], seed_time=[6], hide_targets=True, **options)
    assert graph.sample_links(None, [-1], seed_time=[5], **options).e_id.tolist() == [1]


def test_the_order_of_an_undirected_links_ends_says_nothing(client):
    ends = np.sort(np.random.default_rng(0).integers(0, 3000, (2, 4000)), 0)
    graph, options = create(client, *ends, undirected=True), {"negatives": 1, "random_seed": 0}
    batch = graph.sample_links(None, [1], **options)
    src, dst = batch.n_id[batch.edge_label_index].reshape(2, 2, -1)
    np.testing.assert_array_equal(np.sort([src[0], dst[0]], 0), ends)
    assert (src < dst).mean(1) == pytest.approx([0.5, 0.5], abs=0.03)

    batch = graph.sample_links(None, [1], mode="triplet", **options)
    higher = batch.n_id[batch.dst_pos_index] > batch.n_id[batch.dst_neg_index]
    assert higher.mean() == pytest.approx(0.5, abs=0.03)

    batch = graph.sample_links(None, [1], pairs=ends, **options)
    src, dst = batch.n_id[batch.edge_label_index].reshape(2, 2, -1)
    np.testing.assert_array_equal([src[0], dst[0]], ends)
    np.testing.assert_array_equal(*(src < dst))
