"""Being merged with other requests changes nothing in a request's answer, refusals included."""

import json
import threading

import numpy as np
import pytest

import graphtap
from benchmarks.metrics import metric
from graphtap.protocol.wire import FRAME, JSON
from support import servers
from support.crowd import Asked, alone, answer_on, send_together, together
from support.effort import slow_but
from support.graphs import create, skewed_edges, stars
from support.servers import eventually

NODES, EDGES, CROWD = 60, 400, 7
TEXT_KEYS = [f'k"{i}é' for i in range(NODES)]


def merged(client):
    return metric(client.url, "merged_requests_total")


def node_columns(rng, count=NODES):
    x = rng.standard_normal((count, 3)).astype(np.float32)
    x[rng.random(x.shape) < 0.02] = np.nan
    return {"x": x, "y": rng.integers(0, 2**62, count), "z": rng.random(count, np.float32)}


def edge_columns(rng, count=EDGES):
    return {"w": rng.random(count), "t": rng.integers(0, 100, count)}


def random_graph(client, rng, relations):
    """Also its node types with their keys, and its edge types."""
    if not relations:
        keys = [TEXT_KEYS, list(range(500, 500 + NODES))][rng.integers(2)]
        graph = create(
            client,
            *skewed_edges(NODES, EDGES, rng.integers(99)),
            keys=keys,
            node_data=node_columns(rng),
            edge_data=edge_columns(rng),
            undirected=bool(rng.integers(2)),
        )
        return graph, {None: keys}, [None]
    kinds = [f"{'ab'[i % 3 == 1]}:r{i}:{'ab'[i % 4 == 0]}" for i in range(relations)]
    keys = {"a": TEXT_KEYS, "b": list(range(500, 500 + NODES))}
    graph = create(
        client,
        edges={kind: skewed_edges(NODES, EDGES, rng.integers(99)) for kind in kinds},
        keys=keys,
        node_data={name: node_columns(rng) for name in keys},
        edge_data={kind: edge_columns(rng) for kind in kinds},
        add_reverse=True,
    )
    return graph, keys, kinds


def change(graph, rng, edge_type):
    typed = {"edge_type": edge_type} if edge_type else {}
    graph = graph.add_edges(
        *rng.integers(0, NODES, (2, 9)), edge_data=edge_columns(rng, 9), **typed
    )
    return graph.remove_edges([graph.edges(**typed)[rng.integers(EDGES // 2)]], **typed)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_options(rng):
    options = {"num_neighbors": pick(rng, [3, 2], [2], [-1], [2, 0, 1], [])}
    options |= pick(
        rng,
        {},
        {"replace": True},
        {"disjoint": True, "expand": "all"},
        {"weight_attr": "w"},
        {"strategy": "labor"},
        {"max_nodes": int(rng.integers(3, 20))},
        {"time_attr": "t"},
        {"time_attr": "t", "strategy": "last", "time_window": pick(rng, 30, 20.5)},
        {"time_attr": "t", "time_from": "edge", "inclusive": True},
        {
            "subgraph_type": pick(rng, "induced", "bidirectional"),
            "disjoint": pick(rng, True, False),
        },
    )
    for extra in (
        {"node_data": ["x", "y"]},
        {"edge_data": ["t", "w"]},
        {"return_e_id": True},
        {"return_keys": True},
        {"packed": True},
        {"across_types": True},
        {"dtype": pick(rng, "float16", "bfloat16")},
        {"pre_aggregate": {"z": "mean"}} if options["num_neighbors"] else {},
    ):
        options |= extra if rng.random() < 0.4 else {}
    return options


def random_crowd(rng, name, keys, edge_types):
    """Requests with the same options. A few of them name what is not there."""
    options, is_links, is_by_name = random_options(rng), rng.random() < 0.4, rng.random() < 0.5
    headers = {"accept": pick(rng, JSON, FRAME), "content-type": pick(rng, JSON, FRAME)}
    if is_links:
        options |= {"edge_type": pick(rng, *edge_types), "negatives": int(rng.integers(3))}
        options |= {"mode": "triplet"} if options["negatives"] and rng.random() < 0.4 else {}
        if options["negatives"]:
            some = {name or "node": np.arange(0, NODES, 2) for name in keys}
            choices = [{"negative_weight_attr": "z"}, {"negatives": 0, "shared_negatives": 3}]
            choices += [{"negative_candidates": some}] * (len(keys) == 1)
            choices += [{"edge_type": "*"}] * (len(keys) > 1)
            options |= pick(rng, {}, {}, *choices)
        has_labels = "mode" not in options and rng.random() < 0.5
        if not is_by_name and "time_attr" in options:
            options["hide_targets"] = False
    else:
        options |= {"node_type": pick(rng, *keys), "on_missing": pick(rng, "error", "skip")}
        options |= {"seed_data": ["y"]} if rng.random() < 0.4 else {}

    def own_fields():
        count, is_bad = pick(rng, 1, 1, 1, 2, 4, 0), rng.random() < 0.06
        ids = rng.integers(0, NODES, count) + is_bad * 10**6
        if is_links:
            ends = {"src": ids, "dst": rng.integers(0, NODES, count)}
            own = {"edges": 3 * ids} if is_by_name else ends
            own |= {"labels": rng.integers(1, 5, count)} if has_labels else {}
            if options["edge_type"] == "*":
                own["edge_label_type"] = rng.integers(0, len(edge_types), count)
        elif is_by_name:
            known = keys[options["node_type"]]
            own = {"keys": [known[0] * 2 if is_bad else known[i] for i in ids]}
        else:
            own = {"seeds": ids}
        own |= {"seed_time": rng.integers(0, 120, count)} if "time_attr" in options else {}
        return own | {"random_seed": int(rng.integers(2**64, dtype=np.uint64))}

    path = f"/v1/graphs/{name}/{'sample_links' if is_links else 'sample'}"
    return [Asked(path, options | own_fields(), headers) for _ in range(CROWD)]


@pytest.mark.parametrize("relations", slow_but([0, 2, 9], 2))
def test_merged_answers_equal_lone_ones_byte_for_byte(client, device, relations):
    rng, answered, before = np.random.default_rng(relations), 0, merged(client)
    graph, keys, edge_types = random_graph(client, rng, relations)
    rounds = 80 if device == "cpu" else 12
    for turn in range(rounds):
        if turn > rounds // 2:
            graph = change(graph, rng, pick(rng, *edge_types))
        crowd = random_crowd(rng, graph.name, keys, edge_types)
        expected = [alone(client, asked) for asked in crowd]
        assert together(client, crowd) == expected, crowd
        assert {each.status for each in expected} <= {200, 422}
        answered += sum(each.status == 200 for each in expected)
    assert answered > 0.6 * rounds * CROWD
    # A slow machine may find a group too long, and answer its members one by one.
    assert merged(client) - before > (0.6 * answered if device == "cpu" else 0)


def sample(graph, seeds, headers=None, **options):
    body = {"seeds": seeds, "num_neighbors": [-1], "random_seed": 1} | options
    return Asked(f"/v1/graphs/{graph.name}/sample", body, headers or {})


def assert_as_alone(client, crowd, statuses):
    expected = [alone(client, asked) for asked in crowd]
    assert [each.status for each in expected] == statuses
    assert together(client, crowd) == expected


def test_good_requests_are_all_answered_by_one_call_and_get_random_seeds_of_their_own(cpu):
    graph = stars(cpu, 30, 40)
    crowd = [sample(graph, [0], num_neighbors=[3], random_seed=None)] * 30
    alone(cpu, crowd[0])
    before = merged(cpu), metric(cpu.url, "merged_calls_total")
    batches = [json.loads(each.content) for each in together(cpu, crowd)]
    assert (merged(cpu), metric(cpu.url, "merged_calls_total")) == (before[0] + 30, before[1] + 1)
    assert len({batch["random_seed"] for batch in batches}) == 30
    for batch in batches:
        assert (
            graph.sample([0], [3], random_seed=batch["random_seed"]).n_id.tolist() == batch["n_id"]
        )


def test_limits_hold_for_each_request_and_not_for_their_sum():
    with servers.start(max_sampled_edges=100, max_json_bytes=1500) as client:
        graph = stars(client, 8, 40)
        crowd = [sample(graph, seeds) for seeds in ([20], [21], [0], [1], [0, 1, 2], [4, 5], [6])]
        assert_as_alone(client, crowd, [200, 200, 200, 200, 413, 413, 200])
        capped = [sample(graph, seeds, max_nodes=2) for seeds in ([0], [0, 1, 2], [1, 2])]
        assert_as_alone(client, capped, [200, 422, 200])
        assert merged(client)


def test_what_is_wrong_with_one_request_is_not_made_up_for_by_another(cpu):
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": [1_700_000_000, 1_700_000_100]})

    def at(seeds, times):
        return sample(graph, seeds, time_attr="t", seed_time=times)

    assert_as_alone(cpu, [at([0, 1], [5]), at([0], [5, 6]), at([0], [5])], [422, 422, 200])
    milliseconds, never = 1_700_000_050_000, 2**63 - 1
    assert_as_alone(cpu, [at([0], [milliseconds]), at([0], [never])], [422, 200])
    assert_as_alone(
        cpu, [sample(graph, [0]), sample(graph, [True]), sample(graph, [1.0])], [200, 422, 422]
    )


def test_a_window_starts_at_the_same_time_beside_a_huge_seed_time(cpu):
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": [7.75, 8.5]})
    options = {"time_attr": "t", "time_window": 2.5}
    crowd = [sample(graph, [0], seed_time=[time], **options) for time in (10, 2**60)]
    assert_as_alone(cpu, crowd, [200, 200])


def test_large_replies_and_many_rows_are_the_same_too(cpu):
    x = np.random.default_rng(0).random((300_000, 8), np.float32)
    graph = create(cpu, *skewed_edges(len(x), 3_000_000), node_data={"x": x})
    crowd = [sample(graph, [seed], {"accept": FRAME}, node_data=["x"]) for seed in (9, 0, 999, 5)]
    assert_as_alone(cpu, crowd, [200] * 4)
    assert len(alone(cpu, crowd[1]).content) > 1 << 20


def test_each_request_needs_its_own_access():
    with servers.start(token="root") as client:
        graph = stars(client, 4, 2)
        secrets = [
            client.create_token(n, graphs=[g]) for n, g in (("a", graph.name), ("b", "other"))
        ]
        tokens = [*secrets, "wrong", *secrets]
        crowd = [sample(graph, [0], {"authorization": f"Bearer {token}"}) for token in tokens]
        assert_as_alone(client, crowd, [200, 401, 401, 200, 401])
        assert metric(client.url, "merged_requests_total", "root") == 2


def test_a_long_request_holds_nobody_up_and_is_stopped_by_its_own_deadline_or_hang_up():
    with servers.start(threads=2) as client:
        leaves = np.arange(1, 1_000_000)
        graph = create(client, leaves, 0 * leaves, edge_data={"t": leaves, "w": leaves})
        options = {"time_attr": "t", "weight_attr": "w", "num_neighbors": [50_000]}

        def ask(seeds, **headers):  # Only a seed at the hub has any edges to draw.
            return sample(graph, seeds, headers, seed_time=[10**6] * len(seeds), **options)

        short, long = ask([5]), [0] * 100
        expected = [alone(client, each) for each in (ask([0]), short)][1]
        crowd = [short, ask(long, **{"graphtap-timeout": "0.05"}), ask(long), short]
        first, late, abandoned, last = send_together(client, crowd)
        assert answer_on(first) == answer_on(last) == expected
        abandoned.close()
        assert json.loads(answer_on(late).content)["code"] == graphtap.DeadlineExceeded.code
        eventually(lambda: metric(client.url, "dropped_total") == 2)
        eventually(lambda: metric(client.url, "queued_requests") == 0)


def test_each_answer_is_that_of_its_own_version_while_changes_arrive(cpu):
    rng, is_over = np.random.default_rng(0), threading.Event()
    graph, before = create(cpu, *skewed_edges(NODES, EDGES), num_nodes=NODES), merged(cpu)

    def write(live=graph):
        while not is_over.is_set():
            live = live.add_edges(*rng.integers(0, 9, (2, 3)))

    crowd = [sample(graph, [seed]) for seed in range(9)]
    (writer := threading.Thread(target=write)).start()
    try:
        rounds = [together(cpu, crowd)]
        while len({answers[0].version for answers in rounds}) < 8:
            rounds.append(together(cpu, crowd))
    finally:
        is_over.set()
        writer.join()
    assert merged(cpu) > before
    for answers in rounds[-8:]:
        for asked, answer in zip(crowd, answers, strict=True):
            pinned = asked._replace(body=asked.body | {"version": answer.version})
            assert alone(cpu, pinned) == answer


def test_overload_is_refused_at_once_and_the_rest_are_answered():
    with servers.start(max_queued_requests=10) as client:
        asked = sample(stars(client, 2, 3), [0])
        expected, answers = alone(client, asked), together(client, [asked] * 100)
        refused = [each for each in answers if each != expected]
        assert len(refused) == 90
        assert {(each.status, json.loads(each.content)["code"]) for each in refused} == {
            (429, "overloaded")
        }
        assert alone(client, asked) == expected
